"""Work is really shared, and sharing it changes no answer."""

import os
import signal
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
from optimality import optimality
from sklearn import model_selection as ms
from sklearn.datasets import make_blobs, make_classification
from sklearn.metrics import make_scorer
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmcache import SVC, SVR, GridSearchCV, NuSVC, NuSVR, OneClassSVM
from svmcache._engine import fitting

X, y = make_classification(900, 5, flip_y=0.1, random_state=0)
CS = {"C": [4, 0.25, 1]}
NUS = {"nu": [0.5, 0.6]}
MEAN_DECISION = make_scorer(lambda _, found: abs(found).mean(), response_method="decision_function")


def scores(search):
    return np.array([search.cv_results_[f"split{k}_test_score"] for k in range(search.n_splits_)])


@pytest.fixture
def solves(monkeypatch):
    """The data and the settings of each solve."""
    seen, solve = [], fitting.solve

    def spy(data, settings, *more):
        seen.append((data, settings))
        return solve(data, settings, *more)

    monkeypatch.setattr(fitting, "solve", spy)
    return seen


@pytest.mark.parametrize(
    ("estimator", "grid", "warm"),
    [
        (SVC(class_weight="balanced"), CS, 6),
        (SVR(), CS, 6),
        (NuSVR(), CS, 6),
        (NuSVC(), NUS, 0),
        (OneClassSVM(), NUS, 0),
    ],
)
def test_each_fold_reaches_its_own_optimum(estimator, grid, warm):
    def violation(model, held_out, _):
        train = ~np.isin(X[:, 0], held_out[:, 0])
        found = optimality(model, X[train], y[train])
        assert found.infeasibility < 1e-9
        return found.violation

    search = GridSearchCV(estimator, grid, cv=3, scoring=violation, error_score="raise").fit(X, y)
    assert scores(search).max() <= 1e-3
    assert search.fit_report_.warm_starts == warm


@pytest.mark.parametrize(
    "estimator", [SVC(max_iter=10**6), SVC(max_time=100), SVC(kernel="sigmoid")]
)
def test_no_warm_start_where_it_could_shape_the_answer(estimator):
    options = {"cv": 3, "scoring": MEAN_DECISION}
    search = GridSearchCV(estimator, CS, **options).fit(X, y)
    assert search.fit_report_.warm_starts == 0
    np.testing.assert_array_equal(
        scores(search), scores(ms.GridSearchCV(estimator, CS, **options).fit(X, y))
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_noise_scores_as_in_the_plain_search(kernel):
    """The optimum is nearly flat here, so whatever a start knew would show in the ranking."""
    noise = np.random.RandomState(0).rand(900) < 0.3
    grid = [{"C": [C], "degree": [at]} for at, C in enumerate([1e-4, 1e-2, 1])]
    ours, plain = (
        search(SVC(kernel=kernel), grid, scoring="roc_auc").fit(X, noise)
        for search in (GridSearchCV, ms.GridSearchCV)
    )
    np.testing.assert_allclose(scores(ours), scores(plain), atol=0.005)


def test_no_steps_once_no_coefficient_is_at_its_bound():
    rows, labels = make_blobs(90, centers=[[0, 0], [9, 9], [0, 9]], random_state=0)
    grid, options = {"C": [1e2, 1e3, 1e4]}, {"cv": 3, "scoring": MEAN_DECISION}
    search = GridSearchCV(SVC(), grid, **options).fit(rows, labels)
    first = GridSearchCV(SVC(), {"C": [1e2]}, **options).fit(rows, labels)
    assert search.fit_report_.n_iter == first.fit_report_.n_iter
    plain = ms.GridSearchCV(SVC(), grid, **options).fit(rows, labels)
    np.testing.assert_allclose(scores(search), scores(plain), atol=1e-3)


def test_earlier_steps_are_fitted_once_a_fold(monkeypatch):
    sizes, fit = [], StandardScaler.fit
    monkeypatch.setattr(
        StandardScaler, "fit", lambda self, X, y: sizes.append(len(X)) or fit(self, X)
    )
    grid = {"svc__C": [1, 2], "svc__gamma": [0.1, 1], "standardscaler__with_std": [True, False]}
    GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3).fit(X, y)
    assert sizes == [600] * 6 + [900]


def test_only_a_scorer_of_probabilities_pays_for_them(monkeypatch):
    calls, calibrate = [], fitting.calibrate
    monkeypatch.setattr(fitting, "calibrate", lambda *a: calls.append(1) or calibrate(*a))
    search = GridSearchCV(SVC(probability=True), CS, cv=3, scoring="roc_auc").fit(X, y)
    assert len(calls) == 1
    assert search.predict_proba(X).shape == (900, 2)


@pytest.mark.parametrize("n_jobs", [2, 5])
def test_threads_change_nothing_and_share_one_cache(n_jobs, solves):
    grid, options = CS | {"gamma": [0.1, 1]}, {"cv": 3, "scoring": MEAN_DECISION}
    one = GridSearchCV(SVC(n_jobs=1), grid, **options).fit(X, y)
    solves.clear()
    many = GridSearchCV(SVC(n_jobs=n_jobs), grid, refit=False, **options).fit(X, y)
    np.testing.assert_array_equal(scores(many), scores(one))
    assert (
        max(settings.cache_bytes * settings.cache_share for _, settings in solves)
        <= 200 * 2**20 / n_jobs
    )


WIDE, CLASSES = make_classification(150, 400, n_informative=30, n_classes=5, random_state=0)


@pytest.mark.parametrize(
    ("svm", "rows", "tabled"),
    [
        (SVC(), WIDE, True),
        (SVC(gamma=0.002), WIDE.astype(np.float32), True),
        (SVC(kernel="linear"), WIDE, True),
        (SVC(kernel="poly", coef0=1, gamma="auto"), WIDE, True),
        (SVC(gamma=0.002), sp.hstack([sp.csr_array(WIDE), sp.eye_array(150, 2**20)], "csr"), True),
        (SVC(gamma=0.002), WIDE + 1e7, True),
        (SVC(kernel="linear"), WIDE + 1e4, False),
        (SVC(gamma=0.002, cache_size=0.1), WIDE, False),
        (SVC(kernel="poly", degree=0), WIDE, False),
    ],
)
def test_wide_rows_share_a_table_of_kernel_values(svm, rows, tabled, solves):
    svm.set_params(tol=1e-7, decision_function_shape="ovo")
    options = {
        "cv": 3,
        "scoring": MEAN_DECISION,
        "return_train_score": True,
        "error_score": "raise",
    }
    ours = GridSearchCV(svm, CS, **options).fit(rows, CLASSES)
    assert {data.kernel.name == "precomputed" for data, _ in solves[:-1]} == {tabled}
    plain = ms.GridSearchCV(svm, CS, **options).fit(rows, CLASSES)
    for name in ("mean_test_score", "mean_train_score"):
        np.testing.assert_allclose(ours.cv_results_[name], plain.cv_results_[name], atol=1e-5)
    assert ours.best_estimator_.kernel == svm.kernel


@pytest.mark.parametrize(("piped", "most"), [(False, 1), (True, 2)])
def test_a_callable_is_asked_once_for_all_values_of_C(piped, most):
    blocks = []

    def kernel(A, B):
        blocks.append(len(A) * len(B))
        assert threading.current_thread() is threading.main_thread()
        return laplacian_kernel(A, B)

    estimator, grid = SVC(kernel=kernel), CS
    if piped:
        estimator, grid = make_pipeline(StandardScaler(), estimator), {"svc__C": CS["C"]}
    GridSearchCV(estimator, grid, cv=3, refit=False, error_score="raise").fit(X, y)
    probes = 3 * 100  # of whether the kernel depends on its batch
    assert sum(blocks) <= most * 900**2 + probes


def test_a_callable_s_exception_comes_back_intact():
    error = KeyError("mine")

    def kernel(A, B):
        raise error

    with pytest.raises(KeyError) as caught:
        GridSearchCV(SVC(kernel=kernel), CS, error_score="raise").fit(X, y)
    assert caught.value is error


def test_ctrl_c_stops_every_thread():
    rows, noise = np.random.RandomState(0).randn(30_000, 4), np.arange(30_000) % 2
    search = GridSearchCV(SVC(n_jobs=2, gamma=3), {"C": [1e5, 1e6]})
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    began = time.perf_counter()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        search.fit(rows, noise)
    assert time.perf_counter() - began < 2
    assert not [thread for thread in threading.enumerate() if "svmcache" in thread.name]
    assert not hasattr(search, "cv_results_")
