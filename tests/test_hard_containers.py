"""Any container gives the same model and comes back untouched; bad input leaves the last model."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, assert_optimal, curved, dense, problem_for, values

from svmcache import SVC, SVR, NuSVR
from svmcache._engine.threads import thread_count

X, SCORE, Y = curved(200, 30, density=0.2)


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def scrambled(X):
    """Each value stored as two halves, the columns backwards, with int64 indices, read-only."""
    X = sp.csr_array(X)
    order = np.concatenate(
        [np.arange(a, b)[::-1] for a, b in zip(X.indptr, X.indptr[1:], strict=False)]
    )
    made = sp.csr_array(
        (X.data[order].repeat(2) / 2, X.indices[order].repeat(2), 2 * X.indptr), X.shape
    )
    made.data = frozen(made.data)
    made.indices, made.indptr = (frozen(a.astype(np.int64)) for a in (made.indices, made.indptr))
    return made


def with_stored_zeros(X):
    made = sp.csr_array(np.where(X == 0, np.pi, X))
    made.data[made.data == np.pi] = 0
    return made


CONTAINERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": frozen,
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": lambda X: np.frombuffer(b"_" + X.tobytes(), offset=1).reshape(X.shape),
    "list": np.ndarray.tolist,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "csc": sp.csc_matrix,
    "coo": sp.coo_array,
    "scrambled": scrambled,
    "stored zeros": with_stored_zeros,
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_containers(cls, name):
    X, y = problem_for(cls, 200, 30, density=0.2)
    rows, weights = CONTAINERS[name](X), np.linspace(-0.1, 2, 200)
    before = pickle.dumps((rows, y, weights))
    model, plain = cls().fit(rows, frozen(y), weights), cls().fit(X, y, weights)
    assert_array_equal(dense(model.dual_coef_), plain.dual_coef_)
    assert_array_equal(values(model, rows), values(plain, X))
    assert pickle.dumps((rows, y, weights)) == before


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32, object])
def test_dtypes(dtype):
    rows = (X > 0).astype(float)
    model = SVC().fit(rows.astype(dtype), Y)
    assert_array_equal(
        model.decision_function(rows.astype(dtype)), SVC().fit(rows, Y).decision_function(rows)
    )
    assert model.support_vectors_.dtype == np.float64


@pytest.mark.parametrize(
    "wrap", [np.array, list, pd.Series, pd.Categorical, lambda y: y.astype(object)]
)
def test_string_labels(wrap):
    names = np.array(["no", "yes"])
    model = SVC(class_weight={"yes": 2}).fit(X, wrap(names[Y]))
    assert_array_equal(model.predict(X), names[SVC(class_weight={1: 2}).fit(X, Y).predict(X)])


def test_feature_names_are_checked_and_forgotten():
    frame = CONTAINERS["frame"](X)
    model = SVC().fit(frame, Y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_the_model_keeps_nothing_of_the_callers():
    rows = X.copy()
    model = SVC().fit(rows, Y)
    rows[:] = 0
    assert_array_equal(model.predict(X), SVC().fit(X, Y).predict(X))


@pytest.mark.parametrize("index", [-1, 30, 2**32 + 1])
def test_sparse_index_out_of_range(index):
    rows = sp.csr_array(X)
    rows.indices = rows.indices.astype(np.int64)
    rows.indices[rows.indptr[1] - 1] = index
    with pytest.raises(ValueError, match="malformed"):
        SVC().fit(rows, Y)


@pytest.mark.parametrize("cache_size", [1e-6, 4000, 1e12])
@pytest.mark.parametrize("working_set_size", ["auto", 2, 3, 10**9])
def test_any_cache_and_working_set(cache_size, working_set_size):
    X, _, y = curved(300, 100)
    assert_optimal(SVC(cache_size=cache_size, working_set_size=working_set_size).fit(X, y), X, y)


def test_prediction_uses_fitted_state_only():
    model = SVC(kernel="linear").fit(X, Y)
    expected = copy.deepcopy(model).decision_function(X)
    model.set_params(kernel="precomputed", gamma=9, degree=1, coef0=3)
    assert_array_equal(model.decision_function(X), expected)
    assert model.coef_.shape == (1, 30)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_memory_mapped_model(tmp_path, container):
    model = SVC(probability=True).fit(container(X), Y + (X[:, 0] > 0))
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize(
    "name", ["support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "classes_"]
)
def test_arrays_that_disagree(name, used):
    model = SVC().fit(X, Y + (X[:, 0] > 0))
    if used:
        model.predict(X)
    setattr(model, name, getattr(model, name)[..., :-1])
    with pytest.raises(ValueError, match="internal representation of SVC was altered"):
        model.predict(X)


def test_replaced_arrays_are_used():
    model = SVR().fit(X, SCORE)
    before = model.predict(X)
    model.dual_coef_ = 2 * model.dual_coef_
    model.intercept_ *= 2
    assert_allclose(model.predict(X), 2 * before)


@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        (np.where(X > 2, np.nan, X), Y, "NaN"),
        (sp.csr_array(np.where(X > 2, -np.inf, X)), Y, "infinity"),
        (X[:, 0], Y, "2D array"),
        (X[:0], Y[:0], "0 sample"),
        (X[:, :5], Y[1:], "inconsistent numbers"),
        (X[:, :5], 0 * Y, "greater than one"),
        (X, np.where(Y, np.nan, 0), "NaN"),
        (X, None, "requires y"),
        (X * 1j, Y, "Complex"),
    ],
)
def test_bad_data_keeps_the_last_model(rows, y, message):
    model = SVC().fit(X, Y + 5)
    before = model.predict(X)
    with sklearn.config_context(assume_finite=True), pytest.raises(ValueError, match=message):
        model.fit(rows, y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "params",
    [
        {"C": 0}, {"C": np.nan}, {"nu": 1.5}, {"gamma": -1}, {"gamma": np.inf}, {"kernel": "gauss"},
        {"degree": 2.0}, {"tol": 0}, {"n_jobs": 0}, {"precision": "float32"}, {"max_time": 0},
        {"working_set_size": 1}, {"cache_size": -1}, {"max_iter": -2}, {"C": np.inf},
    ],
)  # fmt: skip
def test_bad_parameters(params):
    NuSVR(degree=2).fit(X, SCORE)  # an accepted 2 must not let 2.0 through
    with pytest.raises(ValueError, match=next(iter(params))):
        NuSVR(**params).fit(X, SCORE)


def large_fit(_=None):
    X, _, y = curved(3000)
    return SVC(n_jobs=2).fit(X, y).decision_function(X)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_after_fork_and_in_threads():
    alone = large_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_fit).get(60), alone)
    model = SVC().fit(X, Y)
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(large_fit, range(4))), [alone] * 4)
        assert_array_equal(
            list(threads.map(model.predict, [X] * 8)), [SVC().fit(X, Y).predict(X)] * 8
        )


def test_thread_count(monkeypatch):
    cores = joblib.cpu_count()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [thread_count(n) for n in (None, -1, -999, 7)] == [cores, cores, 1, 7]
    assert joblib.Parallel(2)([joblib.delayed(thread_count)(None)]) == [max(cores // 2, 1)]
