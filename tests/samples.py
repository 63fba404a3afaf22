"""Small generated problems, and the check that a fitted model keeps the accuracy promise."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from optimality import optimality

import svmcache
from svmcache import SVC, SVR, NuSVC, NuSVR, OneClassSVM

TESTS = Path(__file__).parent
ESTIMATORS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def curved(n=200, d=4, seed=0, noise=0.3, density=1.0):
    """Standard normal rows, a curved score of them, and the labels `score > 1`."""
    rng = np.random.RandomState(seed)
    X = rng.randn(n, d) * (rng.rand(n, d) < density)
    half = max(d // 2, 1)
    score = (X[:, :half].sum(1) + (X[:, -half:] ** 2).sum(1)) / np.sqrt(half * density)
    score = score - np.median(score) + 1 + noise * rng.randn(n)
    return X, score, (score > 1).astype(int)


def problem_for(cls, n=200, d=4, seed=0, **options):
    X, score, labels = curved(n, d, seed, **options)
    return X, score if cls in (SVR, NuSVR) else labels


def values(model, X):
    """Decision values, or a regressor's predictions."""
    return getattr(model, "decision_function", model.predict)(X)


def dense(X):
    return X.toarray() if sp.issparse(X) else X


def assert_optimal(model, X, y=None, weights=None):
    found = optimality(model, X, y, weights)
    assert model.fit_report_.status == "converged"
    assert found.violation <= 1.5 * model.tol
    assert found.infeasibility < 1e-9
    return found


_PEAK = """
import numpy as np
from svmcache import *
def bytes_of(name):
    return 1024 * int(open("/proc/self/status").read().split(name)[1].split()[0])
X = np.random.default_rng(0).normal(size={shape})
y, model = {y}, {model}
open("/proc/self/clear_refs", "w").write("5")
before = bytes_of("VmRSS:")
model.fit(X, y).predict(X[:128])
print(bytes_of("VmHWM:") - before - ({allowed}))
"""


def bytes_beyond(allowed, shape, y, model):
    """The peak growth of a fit and a prediction, less what is allowed. All but `shape` is code."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    return int(run_python("-c", _PEAK.format(allowed=allowed, shape=shape, y=y, model=model)))


def run_python(*arguments, **environment):
    """Run a new interpreter on the svmcache under test, and return what it printed."""
    paths = [Path(svmcache.__file__).parents[1], TESTS, TESTS.parent / "benchmarks"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths)), **environment}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=240,
        )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


HUGE_COLUMNS = ["code", "codes in one row", "two codes", "timestamps", "amounts and their total"]


def with_huge_columns(kind, size, n_rows=1000):
    """Return rows and scores. What predicts the scores is `size` times smaller than its columns."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 5))
    scores = X @ [2, -1, -1, 0.5, 1] + 0.5 * random.normal(size=n_rows)
    if kind == "code":  # for "missing", and only in rows with a high score
        X[::20, 0], scores[::20] = size, 3
    elif kind == "codes in one row":
        X[::3, :3] = -size
    elif kind == "two codes":
        X[::20, 0], X[::21, 1], scores[::20], scores[::21] = size, size, 3, -3
    elif kind == "timestamps":
        X[:, 1] = 1.7e9 + size * random.random(n_rows)
        X[:, 0] += X[:, 1]
    else:
        X[:, 1:3] = size * np.exp(X[:, 1:3])
        X[:, 0] += X[:, 1] + X[:, 2]
    return X, scores


def raw_numbers_and_one_hot_columns(n_rows=2000, levels=2000):
    """Two timestamps, an id, a year and an amount; then two one-hot groups. Three classes."""
    random = np.random.default_rng(0)
    plain = random.normal(size=(5, n_rows))
    start = 1.7e9 + np.round(1e6 * plain[0])
    numbers = [start, start + np.round(600 * np.exp(plain[1] / 2)), 1e6 + np.arange(n_rows)]
    numbers += [2000 + np.round(8 * plain[3]), np.round(np.exp(6 + 2 * plain[4]), 2)]
    scores, parts = plain.sum(axis=0), [sp.csr_array(np.transpose(numbers))]
    for count in levels, 50:
        codes = (count * random.random(n_rows) ** 2).astype(int)
        scores += random.normal(size=count)[codes]
        parts.append(sp.csr_array((np.ones(n_rows), codes, np.arange(n_rows + 1)), (n_rows, count)))
    return sp.hstack(parts, format="csr"), np.digitize(scores, [-1, 1])
