import pickle
import signal
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from linear_svm_reference import FORMS, objective, sample
from numpy.testing import assert_allclose, assert_array_equal
from samples import bytes_beyond
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import svmcache
from svmcache import LinearSVC
from svmcache._engine import bridge, linear_core

each_form = pytest.mark.parametrize("form", FORMS)
X, Y = sample(120, 6)
TEXT, TOPICS = sample(1500, 1200, density=0.02)
TEXT = normalize(sp.csr_array(TEXT))


def with_indices(matrix, dtype):
    matrix = matrix.copy()
    matrix.indices, matrix.indptr = matrix.indices.astype(dtype), matrix.indptr.astype(dtype)
    return matrix


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_it_is_scikit_learns_class_with_its_defaults(name):
    ours, theirs = getattr(svmcache, name)(), getattr(sklearn.svm, name)()
    assert isinstance(ours, type(theirs))
    assert theirs.get_params().items() <= ours.get_params().items()
    for fit_intercept in (True, False):
        for model in (ours, theirs):
            model.set_params(fit_intercept=fit_intercept, tol=0.01).fit(X, Y)
        for attribute in ("coef_", "intercept_", "n_iter_"):
            assert type(getattr(ours, attribute)) is type(getattr(theirs, attribute))
            assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))


@each_form
@pytest.mark.parametrize(
    ("rows", "y"),
    [sample(6000, 40), (TEXT, TOPICS), sample(3000, 300, 2)],
    ids=["tall", "text", "broad"],
)
def test_any_thread_count_gives_the_same_bits(form, rows, y):
    one, three = (FORMS[form](n_jobs=n_jobs, C=0.3, tol=1e-2).fit(rows, y) for n_jobs in (1, 3))
    assert_array_equal(one.coef_, three.coef_)
    assert_array_equal(one.intercept_, three.intercept_)


@each_form
def test_every_container_gives_the_same_optimum(form):
    dense = (X * (abs(X) > 0.5)).astype(np.float32)
    csr, expected = sp.csr_array(dense), FORMS[form](tol=1e-10).fit(dense.astype(float), Y)
    flipped = sp.csr_array(dense[:, ::-1])
    unsorted = sp.csr_array((flipped.data, 5 - flipped.indices, flipped.indptr))
    halves = sp.csr_array((csr.data.repeat(2) / 2, csr.indices.repeat(2), 2 * csr.indptr))
    wide = with_indices(unsorted, np.int64).astype(float)
    for rows in (dense, np.asfortranarray(dense), csr, csr.tocsc(), unsorted, halves, wide):
        before = pickle.dumps(rows)
        model = FORMS[form](tol=1e-10).fit(rows, Y)
        assert_allclose(model.coef_, expected.coef_, atol=1e-3)
        assert_allclose(model._scores(rows), model._scores(dense), atol=1e-12)
        assert pickle.dumps(rows) == before


@pytest.mark.parametrize(
    ("shape", "y", "options", "bytes_a_row"),
    [
        ((4_000_000, 2), "X[:, 0] > np.sin(99 * X[:, 1])", "", 35),
        (
            (200_000, 8),
            "X.argmax(1) + 8 * X.argmin(1)",
            "multi_class='crammer_singer', tol=0.1",
            8 * 56 + 30,
        ),
    ],
)
def test_the_stated_memory_for_each_row(shape, y, options, bytes_a_row):
    assert bytes_beyond(24 * 2**20, shape, y, f"LinearSVC({options})") < bytes_a_row * shape[0]


@each_form
def test_weights_of_one_change_nothing(form):
    plain, weighted = FORMS[form](C=3).fit(X, Y), FORMS[form](C=3).fit(X, Y, np.ones(len(Y)))
    assert_array_equal(plain.coef_, weighted.coef_)


@pytest.mark.parametrize("container", ["float32", "int32", "int64"])
def test_rows_are_read_in_place(container):
    rows, y = sample(2000, 200, 2)
    rows = rows.astype(np.float32)
    rows = rows if container == "float32" else with_indices(sp.csr_array(rows), container)
    model = LinearSVC().fit(X, Y)
    tracemalloc.start()
    try:
        model.fit(rows, y)
        assert tracemalloc.get_traced_memory()[1] < 2000 * 200
    finally:
        tracemalloc.stop()


def test_hashed_columns():
    wide = sp.csr_array((TEXT.data, TEXT.indices * 512, TEXT.indptr), (1500, 2**20))
    model, narrow = LinearSVC(warm_start=True).fit(wide, TOPICS), LinearSVC().fit(TEXT, TOPICS)
    assert_allclose(model.decision_function(wide), narrow.decision_function(TEXT), atol=1e-9)
    assert_allclose(
        objective(model.fit(wide, TOPICS), wide, TOPICS), narrow.fit_report_.objective, rtol=1e-4
    )


@each_form
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("data", [(X, Y), (TEXT, TOPICS)], ids=["dense", "text"])
def test_bad_values_are_refused_and_the_last_model_stays(form, value, data):
    rows, y = data[0].copy(), data[1]
    model = FORMS[form](tol=0.1).fit(rows, y)
    coef = model.coef_
    (rows.data if sp.issparse(rows) else rows.reshape(-1))[-1] = value
    with pytest.raises(ValueError, match="overflows" if value == 1e200 else "NaN|infinity"):
        model.fit(rows, y)
    assert model.coef_ is coef
    if value != 1e200:
        model.coef_ = 0 * coef
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.predict(rows)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_malformed_sparse_rows_are_refused(dtype):
    model = LinearSVC().fit(X, Y)
    for name, value in [("indices", -1), ("indices", 6), ("indptr", 10**6), ("indices", 2**32)]:
        if value <= np.iinfo(dtype).max:
            rows = with_indices(sp.csr_array(X), dtype)
            getattr(rows, name)[7] = value
            with pytest.raises(ValueError, match="malformed"):
                model.fit(rows, Y)
            with pytest.raises(ValueError, match="malformed"):
                model.predict(rows)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_order_of_indices_is_judged_within_each_row(dtype):
    rng = np.random.default_rng(0)
    for _ in range(300):
        rows = [rng.integers(6, size=size) for size in rng.integers(3, size=5)]
        indices, indptr = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        matrix = with_indices(sp.csr_array((np.ones(len(indices)), indices, indptr), (5, 6)), dtype)
        repeats = any(len(set(row)) < len(row) for row in rows)
        assert linear_core.repeats_an_index(matrix, 1) == repeats
        assert_array_equal(bridge.canonical(matrix).indices, np.hstack(list(map(np.unique, rows))))


@pytest.mark.parametrize(
    ("options", "y", "weights", "message"),
    [
        ({}, 0 * Y, None, "greater than one"),
        ({}, Y + 0.5, None, "Unknown label type"),
        ({}, Y[1:], None, "inconsistent numbers"),
        ({}, Y, 0 * Y, "zero or negative"),
        ({}, Y, np.nan * Y, "NaN"),
        ({}, np.c_[Y, Y], None, "only 0 and 1"),
        ({"class_weight": "balanced"}, np.eye(3)[Y], None, "label matrix"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, Y, None, "zero or negative"),
        ({"penalty": "l1", "loss": "hinge"}, Y, None, "Unsupported set"),
    ],
)
def test_bad_labels_weights_and_parameters(options, y, weights, message):
    with pytest.raises(ValueError, match=message):
        LinearSVC(**options).fit(X, y, weights)


@pytest.mark.parametrize("form", ["squared_hinge", "hinge", "l1", "joint"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{}, {"penalize_intercept": False}, {"class_weight": "balanced"}], ids=str
)
def test_a_class_without_weight_is_never_predicted(form, classes, options):
    y = Y % classes
    model = FORMS[form](**options).fit(X, y, y != 0)
    assert len(model.classes_) == classes and model.predict(np.r_[X, 100 * X]).min() == 1


@pytest.mark.parametrize("container", [np.array, sp.csr_array, pd.DataFrame])
def test_a_label_matrix_is_a_model_for_each_column(container):
    labels = np.c_[Y > 0, Y == 1].astype(int)
    model = LinearSVC(tol=1e-10).fit(X, container(labels))
    alone = [LinearSVC(tol=1e-10).fit(X, column) for column in labels.T]
    assert_allclose(model.coef_, np.vstack([each.coef_ for each in alone]), atol=1e-5)
    again = pickle.loads(pickle.dumps(model))
    assert_array_equal(again.predict(X), np.transpose([each.predict(X) for each in alone]))
    with pytest.raises(TypeError, match="label matrix"):
        svmcache.to_sklearn(model)
    assert model.fit(X, Y).predict(X).shape == Y.shape


@each_form
@pytest.mark.parametrize("data", [(X, Y), (TEXT, TOPICS)], ids=["dense", "text"])
def test_a_warm_start_reaches_the_same_optimum(form, data):
    warm = FORMS[form](C=0.5, warm_start=True).fit(*data)
    kept, before = warm.coef_, warm.coef_.copy()
    warm.set_params(C=0.6).fit(*data)
    cold = FORMS[form](C=0.6).fit(*data)
    assert_allclose(objective(warm, *data), objective(cold, *data), rtol=1e-4)
    assert_array_equal(kept, before)
    assert warm.fit(data[0][:, :3] * 1e3, data[1]).fit_report_.status == "converged"


def test_a_warm_start_with_hardly_any_loss_converges():
    for seed in range(40):
        random = np.random.default_rng(seed)
        rows = (random.random((500, 3)) < 0.2) * 1.0
        data = rows, rows @ [2, -1, 3], random.lognormal(0, 3, 500)
        warm = svmcache.LinearSVR(C=100, epsilon=0.3, warm_start=True).fit(*data)
        assert warm.set_params(C=1).fit(*data).fit_report_.status == "converged"


def test_a_warm_start_at_the_optimum_takes_no_step():
    assert LinearSVC(warm_start=True).fit(X, Y).fit(X, Y).n_iter_ == 0


@each_form
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_iter": 0}, {"max_time": 1e-9}], ids=str)
@pytest.mark.parametrize("data", [(X, Y), (TEXT, TOPICS)], ids=["dense", "text"])
def test_limits_warn_and_report_the_true_objective(form, limit, data):
    (name,) = limit
    with pytest.warns(ConvergenceWarning, match=name):
        model = FORMS[form](tol=1e-12, **limit).fit(*data)
    assert model.fit_report_.status == name and model.n_iter_ == limit.get("max_iter", 0)
    assert_allclose(model.fit_report_.objective, objective(model, *data))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("form", ["hinge", "l1", "joint"])
def test_ctrl_c_keeps_the_last_model(form):
    model, (rows, y) = FORMS[form](C=100).fit(X, Y), sample(4000, 600, 20)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            model.fit(rows, y)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert model.coef_.shape == (3, 6)


def test_the_progress_bar(capsys):
    LinearSVC(verbose=1).fit(X, Y)
    assert "100/100" in capsys.readouterr().err


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", ["l1", "sparsified", "tube"])
def test_saving_and_export(tmp_path, form, fit_intercept):
    model = FORMS.get(form, FORMS["l1"])(C=0.05, fit_intercept=fit_intercept).fit(X, Y)
    expected = model.predict(X)
    model = model.sparsify() if form == "sparsified" else model
    svmcache.save(model, tmp_path / "model")
    theirs = svmcache.to_sklearn(model)
    assert type(theirs).__module__.startswith("sklearn.")
    assert theirs.get_params().items() <= model.get_params().items()
    for other in (model, svmcache.load(tmp_path / "model"), theirs):
        assert_allclose(other.predict(X), expected, atol=1e-12)
        assert_allclose(other.predict(sp.csr_array(X)), expected, atol=1e-12)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_a_model_that_scikit_learn_fitted(tmp_path, name, fit_intercept):
    theirs = getattr(sklearn.svm, name)(C=0.05, fit_intercept=fit_intercept).fit(X, Y)
    svmcache.save(svmcache.from_sklearn(theirs), tmp_path / "model")
    ours = svmcache.load(tmp_path / "model")
    assert type(ours) is getattr(svmcache, name) and ours.C == 0.05
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(ConvergenceWarning) as caught:
        LinearSVC(max_iter=0).fit(X, Y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("wrap", "method"),
    [
        (lambda svc: SelectFromModel(svc.set_params(penalty="l1", C=0.02)), "transform"),
        (lambda svc: RFE(svc, n_features_to_select=2), "transform"),
        (CalibratedClassifierCV, "predict_proba"),
    ],
)
def test_inside_scikit_learns_tools(wrap, method):
    ours, theirs = (wrap(kind(tol=1e-9)).fit(X, Y) for kind in (LinearSVC, sklearn.svm.LinearSVC))
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


@pytest.mark.parametrize("scaled", [False, True])
def test_the_search_is_warm_along_c(scaled):
    model, prefix = LinearSVC(tol=1e-9), "linearsvc__" * scaled
    model = make_pipeline(StandardScaler(), model) if scaled else model
    grid = {prefix + "C": [1, 0.01, 0.1], prefix + "penalty": ["l1", "l2"]}
    ours, theirs = (
        kind(model, grid, cv=3).fit(X, Y, **{prefix + "sample_weight": 1.0 + Y})
        for kind in (svmcache.GridSearchCV, GridSearchCV)
    )
    assert ours.fit_report_.warm_starts == 12
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(ours.decision_function(X), theirs.decision_function(X))
