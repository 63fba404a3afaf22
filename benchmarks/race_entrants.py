"""The libraries in the race, and how each is measured inside its own process."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import scipy.sparse as sp
import sklearn.svm
from harness import median_seconds, seconds_of
from optimality import gamma_of
from workloads import PREDICTED_ROWS

WARM_UP_ROWS = 500
PROBE_ROWS = 200


class Entrant(NamedTuple):
    module: str
    dtype: type = np.float64
    n_jobs: int | None = None
    isa: str | None = None


OURS = {
    "svmcache": Entrant("svmcache"),
    "one-thread": Entrant("svmcache", n_jobs=1),
    "avx2": Entrant("svmcache", isa="avx2"),
}
# The likely winners go first, since they set the time limit of the rest.
PEERS = {
    "liblinear": Entrant("sklearn.svm"),
    "intelex32": Entrant("sklearnex.svm", np.float32),
    "intelex64": Entrant("sklearnex.svm"),
    "libsvm": Entrant("libsvm.svmutil"),
    "sklearn": Entrant("sklearn.svm"),
}
ENTRANTS = OURS | PEERS


class Solution(NamedTuple):
    """A fitted model's attributes, in scikit-learn's layout and with its signs."""

    coefficients: Any
    support: Any
    classes: Any
    intercept: Any = None


class Libsvm:
    """libsvm-official behind `fit` and `predict`, on CSR rows: the input that it converts fastest.

    `predict` calls the C function on each row, which is quicker than the package's `svm_predict`.
    """

    TYPES = ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR")
    KERNELS = ("linear", "poly", "rbf", "sigmoid")

    def __init__(self, kind: str, params: dict[str, Any]) -> None:
        self.kind, self.package = kind, import_module("libsvm.svmutil")
        flags = {"C": "c", "nu": "n", "epsilon": "p", "gamma": "g", "degree": "d", "coef0": "r"}
        flags |= {"tol": "e", "cache_size": "m"}
        self.options = f"-q -s {self.TYPES.index(kind)} -t {self.KERNELS.index(params['kernel'])}"
        self.options += "".join(f" -{flags[name]} {params[name]}" for name in flags.keys() & params)

    def fit(self, X: Any, y: Any) -> None:
        self.model = self.package.svm_train(y, X, self.options)

    def predict(self, X: Any) -> Any:
        rows = self.package.svm_problem(np.zeros(X.shape[0]), X)
        predict = self.package.libsvm.svm_predict
        return np.array([predict(self.model, rows.x[row]) for row in range(rows.l)])

    def solution(self) -> Solution:
        lines = [self.model.sv_coef[at][: self.model.l] for at in range(self.model.nr_class - 1)]
        classes = self.model.get_labels() if self.kind.endswith("SVC") else None
        rho = np.array(self.model.rho[: math.comb(self.model.nr_class, 2)])
        sign = -1 if classes is not None and len(classes) == 2 else 1
        support = np.array(self.model.get_sv_indices()) - 1
        return Solution(sign * np.array(lines), support, classes, -sign * rho)


def full_parameters(kind: str, params: dict[str, Any], X: Any) -> dict[str, Any]:
    """With scikit-learn's defaults filled in, and gamma as a number."""
    model = getattr(sklearn.svm, kind)(**params)
    return model.get_params() | {"gamma": float(gamma_of(model, X))}


def borrow_model(model: Any, folder: Path) -> Any:
    """Give a peer the support vectors that svmcache found, so that its prediction can be timed."""
    import svmcache

    ours = joblib.load(folder / "model")
    if not isinstance(model, Libsvm):
        return svmcache.to_sklearn(ours)
    svmcache.write_libsvm_model(ours, folder / "model.txt")
    model.model = model.package.svm_load_model(str(folder / "model.txt"))
    return model


def peak_megabytes(reset: bool = False) -> float | None:
    """The high-water mark of resident memory. Only Linux lets a process reset it."""
    with suppress(OSError):
        if reset:
            Path("/proc/self/clear_refs").write_text("5")
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return None


def time_prediction(model: Any, X: Any, budget: float, limit: float) -> dict[str, Any]:
    """A batch that a sample of its rows shows to need over `limit` seconds is only estimated."""
    batch, probe = X[:PREDICTED_ROWS], X[:PROBE_ROWS]
    # scikit-learn-intelex fails on a sparse row with no values.
    rows = cycle([probe[row : row + 1] for row in np.unique(probe.nonzero()[0])])
    model.predict(next(rows))
    one_row = median_seconds(lambda: model.predict(next(rows)), budget / 4)
    # The cost of a call as such is paid once, however long the batch.
    seconds = (seconds_of(lambda: model.predict(probe)) - one_row) * batch.shape[0] / probe.shape[0]
    estimated = seconds > limit
    if not estimated:
        seconds = median_seconds(lambda: model.predict(batch), budget / 2)
    return {"predict": seconds, "one_row": one_row, "predict_estimated": estimated}


def measure(
    name: str, folder: Path, budget: float, predict_limit: float, borrow: bool
) -> Iterator[Any]:
    """Yield whether the library has this estimator, then when its first fit ends, then results.

    With `borrow`, it fits nothing and yields only the times of prediction.
    """
    entrant = ENTRANTS[name]
    if entrant.isa:
        os.environ["SVMCACHE_ISA"] = entrant.isa
    kind, params, X, y = joblib.load(folder / "problem")
    X = X.astype(entrant.dtype, copy=False)
    if name == "libsvm":
        model: Any = Libsvm(kind, full_parameters(kind, params, X))
        X = sp.csr_matrix(X)
    elif name == "liblinear" and (kind, params.get("kernel")) == ("SVC", "linear"):
        model = sklearn.svm.LinearSVC(loss="hinge", C=params.get("C", 1))
    elif name != "liblinear" and (estimator := getattr(import_module(entrant.module), kind, None)):
        model = estimator(**params, **({"n_jobs": entrant.n_jobs} if entrant.n_jobs else {}))
    else:
        yield False
        return
    if borrow:
        model = borrow_model(model, folder)
        yield time_prediction(model, X, budget, predict_limit)
        return

    model.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    model.predict(X[:PROBE_ROWS])
    before = peak_megabytes(reset=True)
    yield True
    first = seconds_of(lambda: model.fit(X, y))
    yield first
    # Prediction comes before the repeats, during which two models are alive.
    result = time_prediction(model, X, budget, predict_limit)
    if before and (peak := peak_megabytes()):
        result["extra_mb"] = peak - before
    result["fit"] = median_seconds(lambda: model.fit(X, y), budget, first)
    if name == "svmcache":
        joblib.dump(model, folder / "model")
    if isinstance(model, Libsvm):
        yield result, model.solution()
    elif name == "liblinear":  # which keeps no dual solution, so its primal objective stands in
        margins = np.where(y == model.classes_[1], 1, -1) * model.decision_function(X)
        primal = np.square(model.coef_).sum() / 2 + model.C * np.maximum(1 - margins, 0).sum()
        yield result | {"objective": -float(primal), "violation": math.nan}, None
    else:
        classes = getattr(model, "classes_", None)
        yield result, Solution(model.dual_coef_, model.support_, classes, model.intercept_)


def tile_rates(budget: float) -> Iterator[dict[str, float]]:
    """GFLOP/s in the dot products of `predict`, and in NumPy's float32 matrix product.

    The time of `predict` also holds its validation, packing, exponentials and sums.
    """
    from svmcache import OneClassSVM

    def rate(call: Any, operations: float) -> float:
        return operations / median_seconds(call, budget) / 1e9

    random = np.random.default_rng(0)
    rates = {}
    for features in (200, 784, 2000):
        X = random.standard_normal((8192, features), np.float32)
        model = OneClassSVM(nu=0.95).fit(X[:4096])
        model.predict(X[:PROBE_ROWS])
        operations = 2 * X.size * len(model.support_)
        rates[f"{features} features"] = rate(lambda X=X, model=model: model.predict(X), operations)
    # OpenBLAS goes last, since its threads spin for a while after a call.
    square = random.standard_normal((3072, 3072), np.float32)
    other, product = square.copy(), square @ square
    rates["matrix product"] = rate(lambda: np.matmul(square, other, product), 2 * len(square) ** 3)
    yield rates
