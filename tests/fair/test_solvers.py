import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_reference import assert_stops_on_ctrl_c, stored_copies
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import config_context
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

from svmcache.fair import FairSVC, uniformity
from svmcache.fair._sites import Header, Replies, Request, Summary
from svmcache.fair._solvers import Coordinator, FairObjective

SOLVERS = ["lbfgs", "q-fedsgd", "q-fedavg"]
SHORT_RUNS = pytest.mark.filterwarnings("ignore:q-fed")


def unlike_groups(seed=0, n_groups=5, features=9, classes=2, rows=300):
    rng = np.random.default_rng(seed)
    groups = np.append(np.arange(n_groups), rng.binomial(n_groups - 1, 0.4, rows - n_groups))
    X = rng.normal(size=(rows, features)) + rng.normal(0, 0.5, (n_groups, features))[groups]
    rules = rng.normal(size=(features, classes)) + rng.normal(size=(n_groups, features, classes))
    return X, np.einsum("ij,ijk->ik", X, rules[groups]).argmax(axis=1), groups


def parameters(model):
    return np.column_stack([model.coef_, model.intercept_])


def group_losses(theta, X, y, groups, alpha, power=2):
    signs = np.where(y[:, None] == np.unique(y)[-len(theta) :], 1, -1)
    losses = np.maximum(1 - signs * (X @ theta[:, :-1].T + theta[:, -1]), 0) ** power
    means = np.bincount(groups, losses.sum(axis=1)) / np.bincount(groups)
    return means + alpha / 2 * np.sum(theta[:, :-1] ** 2)


@SHORT_RUNS
@pytest.mark.filterwarnings("ignore:FairSVC got no groups")
@parametrize_with_checks(
    [FairSVC(), FairSVC(solver="q-fedavg", rounds=20)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "It asks for more digits than tol gives."
        for form in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("q", "expected"), [(0, [1.05, -0.95]), (1, [1.1, -1.02857143]), (5, [1.08861472, -1.04424242])]
)
def test_one_round(q, expected):
    class Answering:
        def ask(self, request, chosen):
            penalty = 0.3 / 2
            return Replies(chosen, np.array([0.5, 2]) - penalty, np.array([0.9, -0.8, 1.2, -1.1]))

    summaries = [Summary(Header(7, 1, None, np.arange(2), None, np.ones(2)), np.ones((2, 1)))] * 2
    coordinator = Coordinator(
        Answering(), summaries, np.ones(2), FairObjective(q, 0.3, True, True, (1, 2)), None
    )
    request = Request(np.array([[1.0, -1.0]]), True, epochs=1, eta=0.1, alpha=0.3)
    assert_allclose(coordinator.federate(request, 1, None, False)[0][0], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("q", "objective", "variance", "worst", "accuracy"),
    [
        (0, 0.302198, 0.02752, 0.6650, 0.765),
        (1, 0.334418, 0.01639, 0.5425, 0.765),
        (5, 0.381649, 0.00964, 0.4690, 0.857),
    ],
)
def test_vehicle_optima(q, objective, variance, worst, accuracy, public_data):
    data = np.load(public_data / "vehicle_sensor_subsample.npz")
    X, y, device = data["X"], data["y"], data["device"]
    model = FairSVC(q, alpha=0.1, group_weight="uniform").fit(X, y, device)
    assert model.fit_report_.objective == pytest.approx(objective, abs=5e-7)
    assert model.group_losses_.var() == pytest.approx(variance, abs=5e-6)
    assert model.group_losses_.max() == pytest.approx(worst, abs=5e-5)
    scores = [model.score(X[device == k], y[device == k]) for k in model.groups_]
    assert min(scores) == pytest.approx(accuracy, abs=5e-4)


@pytest.mark.parametrize("group_weight", ["size", "uniform"])
@pytest.mark.parametrize(("q", "classes"), [(0.5, 2), (3, 3)])
def test_reaches_the_minimum_of_the_objective_as_written(q, classes, group_weight):
    X, y, groups = unlike_groups(features=3, classes=classes)
    model = FairSVC(q, alpha=0.05, group_weight=group_weight).fit(X, y, groups)
    theta, p = parameters(model), np.bincount(groups) if group_weight == "size" else None

    def objective(flat):
        losses = group_losses(flat.reshape(theta.shape), X, y, groups, 0.05)
        return np.average(losses ** (q + 1), weights=p) ** (1 / (q + 1))

    assert_allclose(theta.ravel(), minimize(objective, np.zeros(theta.size), tol=1e-9).x, atol=1e-4)
    assert_allclose(model.group_losses_, group_losses(theta, X, y, groups, 0.05))
    assert model.fit_report_.objective == pytest.approx(objective(theta))
    assert model.history_.objective[-1] == pytest.approx(objective(theta))
    assert (np.diff(model.history_.objective) <= 0).all()
    assert_array_equal(model.history_.n_groups, [5] * model.n_iter_)


def test_q_zero_is_the_plain_svm():
    X, y, groups = unlike_groups(classes=3)
    C = 1 / (0.01 * len(y))
    model = FairSVC(0, alpha=0.01, fit_intercept=False).fit(X, y, groups)
    assert_allclose(
        model.coef_, LinearSVC(C=C, fit_intercept=False, tol=1e-10).fit(X, y).coef_, atol=1e-5
    )
    assert not model.intercept_.any()
    hinge = FairSVC(0, alpha=0.01, loss="hinge").fit(X, y > 0, groups)
    exact = parameters(SVC(C=C, kernel="linear", tol=1e-8).fit(X, y > 0))
    least = group_losses(exact, X, y > 0, 0 * groups, 0.01, power=1)[0]
    assert hinge.fit_report_.objective == pytest.approx(least, rel=1e-5)


def test_raw_features_reach_the_optimum():
    X, y = load_breast_cancer(return_X_y=True)
    raw = FairSVC(0).fit(X, y).fit_report_.objective
    # Newton's method, whose steps are exact for a fixed set of rows inside the margin.
    rows, signs, theta = np.column_stack([X, np.ones(len(y))]), 2 * y - 1, np.zeros(31)
    for _ in range(60):
        inside = signs * (rows @ theta) < 1
        system = rows[inside].T @ rows[inside] + np.diag([1e-4 * len(y) / 2] * 30 + [0])
        theta = np.linalg.solve(system, rows[inside].T @ signs[inside])
    assert raw == pytest.approx(group_losses(theta[None], X, y, 0 * y, 1e-4)[0], rel=1e-7)
    assert FairSVC(0).fit(X + 1e4, y).fit_report_.objective == pytest.approx(raw, rel=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("q", [0, 1, 5])
def test_q_fedsgd_converges_to_the_optimum(q, fit_intercept):
    data = unlike_groups(features=4)
    exact = FairSVC(q, alpha=0.1, fit_intercept=fit_intercept, tol=1e-9).fit(*data)
    federated = FairSVC(q, alpha=0.1, fit_intercept=fit_intercept, solver="q-fedsgd", rounds=600)
    assert_allclose(parameters(federated.fit(*data)), parameters(exact), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"groups_per_round": 4, "local_epochs": 1, "rounds": 300}])
def test_q_fedavg_comes_close(options):
    data = unlike_groups(n_groups=8, rows=1000)
    least = FairSVC(alpha=0.1).fit(*data).fit_report_.objective
    model = FairSVC(alpha=0.1, solver="q-fedavg", random_state=0, **options).fit(*data)
    assert least < model.fit_report_.objective < 1.05 * least
    assert model.history_.n_groups.max() == options.get("groups_per_round", 8)


@SHORT_RUNS
def test_q_zero_is_fedavg():
    """A site's rows are copies of one, so the order of its steps does not matter."""
    rng = np.random.default_rng(0)
    sizes, rows, labels = [3, 8, 5, 4], rng.normal(size=(4, 3)), [0, 1, 1, 0]
    shards = [(np.tile(x, (n, 1)), [y] * n) for n, x, y in zip(sizes, rows, labels, strict=True)]
    model = FairSVC(0, alpha=0.1, solver="q-fedavg", eta=0.05, rounds=3, local_epochs=2)
    theta = np.zeros(4)
    for _ in range(3):
        local = []
        for n, x, y in zip(sizes, rows, labels, strict=True):
            w = theta.copy()
            for _ in range(2 * n):
                row = (2 * y - 1) * np.append(x, 1)
                w -= 0.05 / n * (0.1 * np.append(w[:-1], 0) - 2 * max(0, 1 - row @ w) * row)
            local.append(w)
        theta = np.average(local, axis=0, weights=sizes)
    assert_allclose(parameters(model.fit_shards(shards))[0], theta, atol=1e-14)


@SHORT_RUNS
def test_sampled_groups_are_weighted_once():
    """At q = 0, the mean of a first step over seeds is the step that all groups would take."""
    X, y, groups = np.ones((10, 1)), np.arange(10) < 8, np.arange(10) < 8
    X, y, groups = np.append(X, [[1]], 0), np.append(y, False), np.append(groups, 2)
    model = FairSVC(0, solver="q-fedsgd", rounds=1, eta=0.1)
    full = model.fit(X, y, groups).intercept_[0]
    model.set_params(groups_per_round=2)
    steps = [
        model.set_params(random_state=seed).fit(X, y, groups).intercept_[0] for seed in range(300)
    ]
    assert abs(np.mean(steps) - full) < 3 * np.std(steps) / math.sqrt(len(steps))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 7), st.floats(0.2, 6))
def test_uniformity_lemmas(seed, n_groups, q):
    data = unlike_groups(seed, n_groups, features=4, rows=120)

    def losses(exponent):
        return (
            FairSVC(exponent, alpha=0.05, group_weight="uniform", tol=1e-9).fit(*data).group_losses_
        )

    plain, fair = uniformity(losses(0)), uniformity(losses(1))
    assert fair.variance <= plain.variance + 1e-9
    assert fair.cosine >= plain.cosine - 1e-9
    below, above = losses(q - 0.05), losses(q + 0.05)
    assert uniformity(above ** (q + 1)).entropy >= uniformity(below ** (q + 1)).entropy - 1e-7
    if n_groups == 2:
        assert uniformity(losses(2 * q)).entropy >= uniformity(below).entropy - 1e-7


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("q", [50, 5000])
@SHORT_RUNS
def test_large_q_does_not_overflow(solver, q):
    data = unlike_groups(classes=4)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        model = FairSVC(q, solver=solver, rounds=100, random_state=0).fit(*data)
    assert model.group_losses_.max() < 4
    if solver == "lbfgs":
        assert model.group_losses_.max() < FairSVC(5).fit(*data).group_losses_.max()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("density", [0.5, 0.005], ids=["all columns", "own columns"])
@SHORT_RUNS
def test_sparse_equals_dense(solver, density):
    X, y, groups = unlike_groups(features=60, classes=3)
    X = (X * (np.random.default_rng(1).random(X.shape) < density)).astype(np.float32)
    model = FairSVC(2, alpha=0.1, solver=solver, eta=0.02, rounds=10, tol=1e-9, random_state=0)
    dense = parameters(model.fit(X.astype(float), y, groups))
    for rows in X, sp.csr_array(X):
        assert_allclose(parameters(model.fit(rows, y, groups)), dense, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@SHORT_RUNS
def test_shards_groups_and_threads_give_the_same_bits(solver):
    X, y, groups = unlike_groups(classes=3, rows=6000)
    y = np.array(["a", "bb", "c"])[np.where(groups == 1, 2, y)]
    model = FairSVC(solver=solver, rounds=5, groups_per_round=3, random_state=3, n_jobs=1)
    expected = parameters(model.fit(X, y, groups))
    model.set_params(n_jobs=3).fit_shards((X[groups == k], y[groups == k]) for k in range(5))
    assert_array_equal(parameters(model), expected)
    assert_array_equal(model.classes_, ["a", "bb", "c"])


def wide_fit():
    """Wide enough for BLAS to share a product among threads."""
    X = sp.random(300, 20_000, density=0.01, format="csr", random_state=0)
    return parameters(FairSVC(tol=1e-3).fit(X, np.arange(300) % 2, np.arange(300) % 5))


def test_fits_in_threads_neither_change_nor_feel_blas_s_threads():
    with threadpool_limits(1):
        expected = wide_fit()
    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        fits = [pool.submit(wide_fit) for _ in range(6)]
        while not fits[-1].done():
            assert threadpool_info() == before
        assert_array_equal([fit.result() for fit in fits], [expected] * 6)
        assert threadpool_info() == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_a_search_in_joblib_s_workers(backend):
    X, y, groups = unlike_groups()
    search = GridSearchCV(FairSVC(), {"q": [0, 2]}, cv=2, n_jobs=2)
    with config_context(enable_metadata_routing=True):
        with joblib.parallel_config(backend):
            found = search.fit(X, y, groups=groups).best_score_
        assert found == search.set_params(n_jobs=1).fit(X, y, groups=groups).best_score_


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("shape", "labels"), [((4, 0), 4), ((0, 2), 0), ((4, 2), 3), ((4, 2), 0)])
def test_empty_and_mis_sized_arrays_are_refused(shape, labels, solver, form):
    X, y, model = form(np.ones(shape)), np.arange(labels) % 2, FairSVC(solver=solver)
    with pytest.raises(ValueError):
        model.fit(X, y, y)
    with pytest.raises(ValueError):
        model.fit_shards([(np.eye(2), [0, 1]), (X, y)])


def test_groups_arrive_by_metadata_routing():
    X, y, groups = unlike_groups()
    names = np.array(list("edcba"), object)[groups]
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(make_pipeline(StandardScaler(), FairSVC()), {"fairsvc__q": [2]}, cv=2)
        routed = search.fit(X, y, groups=names).best_estimator_[-1]
    assert_array_equal(routed.groups_, list("abcde"))
    assert_allclose(
        routed.group_losses_[::-1], FairSVC(2).fit(scale(X), y, groups).group_losses_, 1e-5
    )
    with pytest.warns(UserWarning, match="no groups"):
        FairSVC().fit(X, y)


def test_bad_groups_and_shards():
    X, y, groups = unlike_groups()
    for bad in groups[1:], np.where(y, np.nan, 1), np.where(y, None, "a"):
        with pytest.raises(ValueError, match="groups"):
            FairSVC().fit(X, y, bad)
    for shards, message in [
        ([], "at least one"),
        ([X], "pair"),
        ([(X, y), (X[:, 1:], y)], "Shard 1 has 8 features"),
        ([(X, y), (X, y.astype(str))], "mix text and numbers"),
        ([(X, 0 * y), (X, 0 * y)], "greater than one"),
        ([(X, y), (X * np.nan, y)], "NaN"),
        ([(X * 1e200, y)], "overflow"),
    ]:
        for solver in SOLVERS[:2]:
            with pytest.raises(ValueError, match=message):
                FairSVC(solver=solver).fit_shards(shards)


def test_shards_must_agree_on_feature_names():
    X, y, _ = unlike_groups(features=2)
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["a", "b"])
    assert_array_equal(FairSVC().fit_shards([(frame, y)] * 2).feature_names_in_, ["a", "b"])
    with pytest.raises(ValueError, match="names or order"):
        FairSVC().fit_shards([(frame, y), (frame[["b", "a"]], y)])


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_divergence_names_the_step_and_keeps_the_last_model(solver):
    data = unlike_groups()
    model = FairSVC().fit(*data).set_params(q=0, solver=solver, eta=500)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="diverged at a step size of eta=500"):
        model.fit(*data)
    assert pickle.dumps(model) == before


def test_an_unfinished_fit_warns(capsys):
    with pytest.warns(ConvergenceWarning):
        model = FairSVC(max_iter=2, verbose=True).fit(*unlike_groups())
    assert (model.n_iter_, model.fit_report_.converged) == (2, False)
    assert "worst" in capsys.readouterr().err


def test_save_and_load(tmp_path):
    X, y, groups = unlike_groups(classes=3)
    model = FairSVC().fit(X, y, np.array(list("edcba"), object)[groups])
    for copy in stored_copies(model, tmp_path):
        assert_array_equal(copy.decision_function(X), model.decision_function(X))
        assert_array_equal(copy.groups_, model.groups_)
        assert_array_equal(copy.history_.worst_loss, model.history_.worst_loss)
        assert copy.fit_report_ == model.fit_report_


def test_ctrl_c():
    model = FairSVC(solver="q-fedavg", local_epochs=10**8)
    assert_stops_on_ctrl_c(lambda: model.fit(*unlike_groups()))
