"""Limits on steps, time and memory, and Ctrl-C."""

import ctypes
import platform
import signal
import sys
import time

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import sklearn.svm
from optimality import optimality
from samples import ESTIMATORS, bytes_beyond, curved, problem_for, run_python
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from svmcache import SVC, NuSVC, OneClassSVM


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("max_iter", [0, 2, 77])
def test_max_iter_counts_pair_steps(cls, kernel, max_iter):
    X, y = problem_for(cls, 1000)
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}") as caught:
        model = cls(kernel=kernel, max_iter=max_iter).fit(X + 1, y)
    assert caught[0].filename == __file__
    assert (np.sum(model.n_iter_), model.fit_status_, model.fit_report_.status) == (
        max_iter,
        1,
        "max_iter",
    )
    found = optimality(model, X + 1, y)
    assert found.infeasibility < 1e-12
    if cls.__name__ != "NuSVR":  # its two variables for a row cannot be told from their sum
        assert model.fit_report_.violation == pytest.approx(found.violation, rel=1e-3)


@pytest.mark.parametrize("cls", [SVC, NuSVC, OneClassSVM])
def test_max_time_keeps_a_feasible_model(cls):
    X, _, y = curved(300_000, 10)
    with pytest.warns(ConvergenceWarning, match="max_time=0.1"):
        model = cls(max_time=0.1, **({"nu": 0.1} if cls is not SVC else {})).fit(X, y)
    assert (model.fit_status_, model.fit_report_.status) == (1, "max_time")
    assert model.dual_coef_.sum() == pytest.approx(30_000 if cls is OneClassSVM else 0, abs=1e-6)
    assert np.isfinite(model.decision_function(X[:100])).all()


def test_max_time_is_kept_and_every_pair_gets_a_share():
    X, score, _ = curved(120_000, 10)
    y, began = score.argsort().argsort() // 20_000, time.process_time()
    with pytest.warns(ConvergenceWarning, match="max_time=0.3"):
        model = SVC(max_time=0.3, n_jobs=1).fit(X, y)
    assert time.process_time() - began < 1  # a whole fit takes over ten seconds
    assert model.n_iter_.min() > 0


def test_max_iter_gives_about_scikit_learn_s_model():
    X, y = make_classification(5000, 30, n_informative=10, flip_y=0.1, random_state=0)
    with pytest.warns(ConvergenceWarning):
        models = [kind(max_iter=400).fit(X[:4000], y[:4000]) for kind in (SVC, sklearn.svm.SVC)]
    ours, theirs = (model.score(X[4000:], y[4000:]) for model in models)
    assert ours > theirs - 0.03


def test_a_hopeless_problem_ends_and_says_why():
    X, _, y = curved(60, 2, noise=2)
    with pytest.warns(ConvergenceWarning, match="poly kernel .degree=3.*StandardScaler"):
        model = SVC(kernel="poly").fit(X + 1e4, y)
    assert model.fit_report_.status in ("stalled", "precision_limit")


def test_a_tolerance_below_rounding_ends_and_says_why():
    X, _, y = curved()
    with pytest.warns(ConvergenceWarning, match="float64 cannot resolve tol=1e-20"):
        model = SVC(tol=1e-20).fit(X, y)
    assert optimality(model, X, y).violation < 1e-11


def interrupted(call, after):
    """Seconds from a Ctrl-C to its KeyboardInterrupt."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            began = time.perf_counter()
            signal.setitimer(signal.ITIMER_REAL, after)
            call()
        return time.perf_counter() - began - after
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    "case", ["rounds", "first sweep", "pairs", "newton", "textbook", "predict", "wide", "classes"]
)
def test_ctrl_c(case, n_jobs):
    shapes = {"newton": (6000, 1000), "wide": (300, 60_000), "classes": (6000, 10)}
    X, score, y = curved(*shapes.get(case, (200_000, 10)), noise=2)
    model = {
        "first sweep": NuSVC(),
        "newton": SVC(kernel="linear", C=1000),
        "textbook": SVC(working_set_size=2),
    }.get(case, SVC()).set_params(n_jobs=n_jobs)
    y = score.argsort() % {"pairs": 6, "classes": 1500}[case] if case in ("pairs", "classes") else y
    if case == "predict":
        many = np.tile(X, (10, 1))
        model.fit(X[:10_000], y[:10_000])
    call = (
        (lambda: model.decision_function(many)) if case == "predict" else (lambda: model.fit(X, y))
    )
    # The best of three, since a busy machine can hold any process up.
    assert any(interrupted(call, 0.05 if case == "wide" else 0.3) < 0.2 for _ in range(3))
    assert hasattr(model, "support_") == (case == "predict")


def test_memory_stays_flat():
    X, _, y = curved(150, 40)
    large, _, labels = curved(20_000, 40)

    def work(fits):
        for turn in range(fits):
            SVC(kernel=("rbf", "linear")[turn % 50 == 0]).fit(X, y).predict(X)
            if turn % 100 == 0:
                interrupted(lambda: SVC(C=100).fit(large, labels), 0.01)
        if platform.libc_ver()[0] == "glibc":  # which may keep tens of MB that have been freed
            ctypes.CDLL(None).malloc_trim(0)
        return psutil.Process().memory_info().rss

    settled = work(500)
    assert work(2000) - settled < 8e6


CAPPED = """
import resource, numpy as np, psutil
from svmcache import SVC
X = np.random.RandomState(0).rand(2_000_000, 10)
y = X[:, 0] > 0.5
room = psutil.Process().memory_info().vms + 150 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (room, room))
try:
    SVC(n_jobs=1).fit(X, y)
except MemoryError as error:
    print(error)
print(SVC(cache_size=4000, n_jobs=1).fit(np.tile(X[:900], 20), y[:900]).fit_report_.status)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced RLIMIT_AS")
def test_under_a_memory_cap():
    refusal, status = run_python("-c", CAPPED).splitlines()
    assert "ran out of memory" in refusal
    assert status == "converged"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("shape", "y", "model", "bytes_a_row"),
    [
        ((1200, 4), "np.arange(1200) % 600", "SVC()", 100),
        ((10, 500_000), "np.arange(10) % 2", "SVC()", 100),
        ((500_000, 2), "X[:, 0] + np.sin(99 * X[:, 1])", "SVR(kernel='linear')", 200),
    ],
)
def test_the_stated_memory_bound(shape, y, model, bytes_a_row):
    kept = "model.dual_coef_.nbytes + model.support_vectors_.nbytes + 16 * model.intercept_.size"
    allowed, model = (
        f"{kept} + 2 * X.nbytes + 65 * 2**20",
        f"{model}.set_params(cache_size=1, n_jobs=1)",
    )
    assert bytes_beyond(allowed, shape, y, model) < bytes_a_row * shape[0]


def test_past_the_limits():
    with pytest.raises(ValueError, match="rows; the limit is"):
        OneClassSVM().fit(np.broadcast_to(1.0, (2**30, 2)))
    with pytest.raises(ValueError, match="features; the limit is"):
        SVC().fit(sp.csr_array((2, 2**31)), [0, 1])
