import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from linear_reference import assert_stops_on_ctrl_c, least_objective, stored_copies
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from workloads import WORKLOADS

from svmcache.momentum import MomentumSVC, MomentumSVR

X, Y = make_classification(2000, 12, n_informative=6, flip_y=0.1, random_state=0)
SIGNS = 2 * Y - 1
TARGETS = X @ np.linspace(-1, 1, 12) / 3 + np.random.default_rng(0).standard_t(3, len(X)) / 3
REASON = "A weight scales one step, where a repeated row takes several."


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [MomentumSVC(max_iter=300), MomentumSVR(max_iter=300)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": REASON for form in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def estimator_for(loss, **options):
    return (MomentumSVC if "hinge" in loss else MomentumSVR)(loss, random_state=0, **options)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("alpha", [1e-4, 1])
@pytest.mark.parametrize(
    "loss", ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]
)
def test_defaults_end_near_the_optimum(loss, alpha, weighted):
    y = SIGNS if "hinge" in loss else TARGETS
    weights = np.random.default_rng(1).exponential(50, len(y)) if weighted else np.ones(len(y))
    report = estimator_for(loss, alpha=alpha).fit(X, y, weights).fit_report_
    assert report.converged
    assert 0.999 < report.objective / least_objective(X, y, loss, alpha, weights) < 1.03


@pytest.mark.parametrize("name", ["a9a", "cod-rna", "cadata"])
def test_defaults_end_near_the_optimum_on_public_data(name, public_data):
    rows, y = WORKLOADS[name].load(public_data)
    loss = "epsilon_insensitive" if name == "cadata" else "hinge"
    y = y if name == "cadata" else np.where(y == y.max(), 1.0, -1.0)
    objective = estimator_for(loss).fit(rows, y).fit_report_.objective
    assert 0.999 < objective / least_objective(rows, y, loss, 1e-4) < 1.03


@pytest.mark.parametrize("learning_rate", ["auto", "inverse", "invscaling", "constant"])
@pytest.mark.parametrize(("momentum", "s"), [(0, 0), (0.9, 1), (0.99, 0), (0.5, 40)])
def test_the_automatic_step_suits_every_schedule_and_momentum(learning_rate, momentum, s):
    model = estimator_for("squared_hinge", learning_rate=learning_rate, momentum=momentum, s=s)
    assert model.fit(X, SIGNS).fit_report_.objective < 1.05 * least_objective(
        X, SIGNS, "squared_hinge", 1e-4
    )


def test_the_report_gives_the_objective_of_the_returned_model():
    model = MomentumSVC(random_state=0).fit(X, Y)
    hinge = np.maximum(1 - SIGNS * model.decision_function(X), 0).mean()
    assert model.fit_report_.objective == pytest.approx(hinge + 5e-5 * np.sum(model.coef_**2))
    assert model.t_ == model.n_iter_ * len(X)


def test_units_and_offsets_do_not_matter():
    fixed = {"max_iter": 5, "tol": None, "random_state": 0}
    scores = MomentumSVC(**fixed).fit(X, Y).decision_function(X)
    moved = 1024 * (X + 1e4)
    model = MomentumSVC(alpha=1e-4 * 1024**2, **fixed).fit(moved, Y)
    assert_allclose(model.decision_function(moved), scores, atol=1e-4)
    values = MomentumSVR(**fixed).fit(X, TARGETS).predict(X)
    model = MomentumSVR(alpha=1e-9, epsilon=1e4, **fixed).fit(X, 1e5 * TARGETS + 1e8)
    assert_allclose((model.predict(X) - 1e8) / 1e5, values, atol=1e-8)


def test_wild_targets_do_not_move_the_regressor():
    wild = np.where(np.arange(len(X)) % 200 == 0, 1e9, TARGETS)
    assert MomentumSVR(random_state=0).fit(X, wild).score(X, TARGETS) > 0.95 * (
        MomentumSVR(random_state=0).fit(X, TARGETS).score(X, TARGETS)
    )


def test_constant_rows_and_targets():
    assert_allclose(MomentumSVR().fit(X, np.full(len(X), 7.0)).predict(X), 7)
    for rows in np.zeros((9, 2)), np.ones((9, 2)), sp.csr_array((9, 2)):
        model = MomentumSVC(alpha=0, random_state=0).fit(rows, [0, 1, 1] * 3)
        assert_array_equal(model.predict(rows), 1)


def test_an_unfinished_fit_warns():
    with pytest.warns(ConvergenceWarning, match="after 1 epochs") as caught:
        assert not MomentumSVC(max_iter=1).fit(X, Y).fit_report_.converged
    assert caught[0].filename == __file__


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{"loss": "squared_hinge"}, {"alpha": 10}])
def test_divergence_names_the_step_and_keeps_the_last_model(form, options):
    model = MomentumSVC(random_state=0).fit(X, Y)
    model.set_params(eta0=3.5, learning_rate="constant", **options)
    before = pickle.dumps(model)
    for train in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match=r"diverged at a step size of eta0=3\.5"):
            train(form(X), Y)
        assert pickle.dumps(model) == before


def test_bad_input():
    with pytest.raises(ValueError, match="overflow"):
        MomentumSVC().fit(X * 1e200, Y)
    with pytest.raises(ValueError, match="coef_init has shape"):
        MomentumSVC().fit(X, Y, coef_init=[1, 2])
    with pytest.raises(ValueError, match="zero weight"):
        MomentumSVC(class_weight={0: 0, 1: 0}).fit(X, Y)
    holed = X.copy()
    holed[1001, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        MomentumSVC().fit(holed, Y, np.arange(len(Y)) != 1001)
    for width in 2, 50:
        outside = sp.csr_array((np.ones(2), [0, 99], [0, 1, 2]), shape=(2, width))
        model = MomentumSVC().fit(np.eye(2, width), [0, 1])
        for call, arguments in (model.fit, ([0, 1],)), (model.predict, ()):
            with pytest.raises(ValueError, match="indices"):
                call(outside, *arguments)


def test_class_weights_are_row_weights():
    model = MomentumSVC(random_state=0, class_weight={1: 5}).fit(X, Y)
    assert_array_equal(model.coef_, MomentumSVC(random_state=0).fit(X, Y, 1 + 4 * Y).coef_)


def test_a_class_without_weight_is_never_predicted():
    rows, y = load_iris(return_X_y=True)
    model = MomentumSVC(alpha=0.01, random_state=0).fit(rows, y, y > 0)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert set(model.predict(np.random.default_rng(0).normal(0, 50, (500, 4)))) == {1, 2}


def test_chunks_equal_one_pass():
    options = {"eta0": 0.01, "learning_rate": "constant", "shuffle": False, "average": "uniform"}
    stream = MomentumSVC(**options)
    for rows in np.array_split(np.arange(len(X)), 7):
        stream.partial_fit(X[rows], Y[rows], classes=[0, 1])
    whole = MomentumSVC(max_iter=1, tol=None, **options).fit(X, Y)
    assert_allclose(stream.decision_function(X), whole.decision_function(X), atol=1e-10)


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "epsilon_insensitive"])
def test_one_streamed_pass_needs_no_tuning(loss, size):
    y, classes = (Y, {"classes": [0, 1]}) if "hinge" in loss else (50 * TARGETS + 900, {})
    stream = estimator_for(loss)
    for start in range(0, len(X), size):
        stream.partial_fit(X[start : start + size] + 30, y[start : start + size], **classes)
    assert stream.score(X + 30, y) > estimator_for(loss).fit(X, y).score(X, y) - 0.03


@pytest.mark.parametrize("loss", ["hinge", "epsilon_insensitive"])
@pytest.mark.parametrize("sizes", [[5, 1, 30, 2, 8], [5, 5, 300, 5], [20] * 14])
def test_a_wide_sparse_stream_gives_the_model_of_a_dense_one(loss, sizes, tmp_path):
    rng, options = np.random.default_rng(0), {"classes": [0, 1, 2]} if loss == "hinge" else {}
    sparse, dense = estimator_for(loss), estimator_for(loss)
    for size in sizes:
        rows = rng.normal(size=(size, 600)) * (rng.random((size, 600)) < 0.005 * (size > 1))
        y = rng.integers(3, size=size)
        sparse = stored_copies(sparse.partial_fit(sp.csr_array(rows), y, **options), tmp_path)[-1]
        assert_allclose(sparse.coef_, dense.partial_fit(rows, y, **options).coef_, atol=1e-10)
    assert_allclose(sparse.partial_fit(rows, y).coef_, dense.partial_fit(rows, y).coef_, atol=1e-10)
    assert_allclose(sparse.intercept_, dense.intercept_, atol=1e-10)


def test_a_wide_model_stores_only_the_columns_that_it_has_met():
    model = MomentumSVC(max_iter=2, tol=None).fit(sp.eye_array(2, 10**5, format="csr"), [0, 1])
    assert len(pickle.dumps(model)) < 1.01 * model.coef_.nbytes
    for columns in [1, 0], [-1, 0], [0, 10**5], [0.0, 1.0], [0]:
        state = model.__getstate__()
        state["fitted"]["columns"] = np.array(columns)
        with pytest.raises(ValueError, match="shape"):
            MomentumSVC().__setstate__(state)


def test_streamed_labels():
    model = MomentumSVC()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X[:2], ["a", "b"])
    model.partial_fit(X, ["c"] * len(X), classes=["c", "a", "b"])
    assert_array_equal(model.predict(X[:2]), "c")
    with pytest.raises(ValueError, match=r"not in classes: \['d'\]"):
        model.partial_fit(X[:2], ["a", "d"])
    with pytest.raises(ValueError, match="before"):
        model.partial_fit(X[:2], ["a", "b"], classes=["a", "b"])
    with pytest.raises(ValueError, match="balanced"):
        model.set_params(class_weight="balanced").partial_fit(X[:2], ["a", "b"])


@pytest.mark.parametrize("kind", [MomentumSVC, MomentumSVR])
def test_a_stored_model_goes_on_training(kind, tmp_path):
    model = kind().fit(X, Y)
    copies = stored_copies(model, tmp_path)
    model.partial_fit(X, Y)
    for copy in copies:
        assert_array_equal(copy.partial_fit(X, Y).coef_, model.coef_)
    for name in "coef_", "iterates":
        state = model.__getstate__()
        state["fitted"][name] = state["fitted"][name][..., 1:]
        with pytest.raises(ValueError, match="shape"):
            kind().__setstate__(state)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_ctrl_c(form):
    model = MomentumSVC(max_iter=10**7, tol=None, n_jobs=2)
    assert_stops_on_ctrl_c(lambda: model.fit(form(X), np.arange(len(X)) % 9))
    assert not hasattr(model, "coef_")


def test_the_progress_bar_does_not_change_the_model(capsys):
    shown = MomentumSVC(verbose=True, random_state=0).fit(X, Y)
    assert "objective" in capsys.readouterr().err
    assert_array_equal(shown.coef_, MomentumSVC(random_state=0).fit(X, Y).coef_)
