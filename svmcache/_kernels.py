"""Training rows together with their kernel: named, precomputed or callable."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch, _safe_indexing, indexable
from sklearn.utils.validation import _num_samples

from svmcache import _core
from svmcache._bridge import Matrix
from svmcache._columns import narrow, used_columns
from svmcache._validation import Floats, Indices, check_finite, check_rows

# Of the largest value. A matrix computed in float32 is this far from symmetric at worst.
_ASYMMETRY_ALLOWED = 1e-5
NOT_FINITE = "The dual coefficients or intercepts are not finite"


class KernelData(NamedTuple):
    X: Any
    kernel: Bunch  # name, gamma, degree, coef0, function
    n_rows: int
    matrix: Matrix | None  # None for a callable kernel
    nonzeros: int = 0

    def vectors(self, support: Indices) -> Any:
        """What a model keeps of its support rows."""
        return np.empty((0, 0)) if self.kernel["name"] == "precomputed" else take(self.X, support)

    def blocks(self, rows: Indices, columns: Indices) -> Floats:
        block = call_kernel(self.kernel.function, take(self.X, rows), take(self.X, columns))
        if len(rows) == len(columns) and (rows == columns).all():
            _check_symmetry(block, Matrix(block), 1, rows)
        return block


def take(samples: Any, indices: Indices) -> Any:
    """Some of the samples, in the kind of container that they came in."""
    if type(samples) is np.ndarray:
        return samples.take(indices, axis=0)
    return _safe_indexing(samples, indices)


def check_samples(X: Any) -> tuple[Any, int]:
    """A callable kernel's input may be any sequence. Returns it, and its length."""
    if isinstance(X, str) or not _num_samples(X):
        raise ValueError("X must be a sequence with at least one sample.")
    return indexable(X)[0], _num_samples(X)


def call_kernel(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Floats:
    block = function(left, right)
    block = np.ascontiguousarray(block.toarray() if sp.issparse(block) else block, dtype=np.float64)
    expected = (_num_samples(left), _num_samples(right))
    if block.shape != expected:
        raise ValueError(
            f"The kernel returned shape {block.shape} for {expected[0]} and {expected[1]} samples. "
            "It must return one row for each sample of its first argument, and one column for "
            "each of its second."
        )
    if not np.isfinite(block).all():
        raise ValueError("The kernel returned NaN or infinity.")
    return block


def _check_symmetry(K: Floats, matrix: Matrix, threads: int, rows: Indices | None = None) -> bool:
    """Raise if K is not symmetric; return whether it is finite."""
    largest, asymmetry = _core.symmetry(matrix, threads)
    if asymmetry > _ASYMMETRY_ALLOWED * largest:
        i = next(i for i in range(len(K)) if abs(K[i] - K[:, i]).max() >= 0.99 * asymmetry)
        j = abs(K[i] - K[:, i]).argmax()
        a, b = (i, j) if rows is None else rows[[i, j]]
        raise ValueError(
            f"The kernel matrix is asymmetric: K[{a}, {b}] is {K[i, j]:.6g} but K[{b}, {a}] is "
            f"{K[j, i]:.6g}. A kernel must be symmetric; (K + K.T) / 2 is."
        )
    return math.isfinite(largest)


def _scale_gamma(shape: tuple[int, int], profile: tuple[int, float, float, float]) -> float:
    nonzeros, shift, total, squares = profile
    cells = shape[0] * shape[1]
    # The zeros are merged in as a group of their own, which cancels nothing.
    offset = total / max(nonzeros, 1)
    mean, share = shift + offset, nonzeros / cells
    variance = max(squares - total * offset, 0) / cells + share * (1 - share) * mean * mean
    gamma = 1 / (shape[1] * variance) if variance else 1.0
    if not 0 < gamma < math.inf:
        raise ValueError(
            f"{NOT_FINITE}: the variance of X is out of float64's range, so gamma='scale' has no "
            "value. Rescale X, for example with MaxAbsScaler."
        )
    return gamma


def prepare(estimator: Any, X: Any, threads: int) -> KernelData:
    """Validate the training rows, and fix the kernel's parameters from them."""
    name, gamma = estimator.kernel, estimator.gamma
    kernel = Bunch(
        name=name,
        gamma=0.0,
        degree=int(estimator.degree),
        coef0=float(estimator.coef0),
        function=None,
    )
    if callable(name):
        kernel.update(name="callable", function=name)
        X, n_rows = check_samples(X)
        for stale in ("n_features_in_", "feature_names_in_"):
            vars(estimator).pop(stale, None)
        return KernelData(X, kernel, n_rows, None)
    if name == "precomputed" and sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    X = check_rows(estimator, X, reset=True, finite=False)
    matrix = Matrix(narrow(X, used_columns(X)))
    if name == "precomputed":
        if X.shape[0] != X.shape[1] or not _check_symmetry(X, matrix, threads):
            check_finite(estimator, X)
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return KernelData(X, kernel, len(X), matrix)
    profile = _core.profile(matrix, threads)
    if not math.isfinite(profile[-1]):
        check_finite(estimator, X)
    if gamma == "scale":
        gamma = _scale_gamma(X.shape, profile)
    kernel["gamma"] = 1 / X.shape[1] if gamma == "auto" else float(gamma)
    return KernelData(X, kernel, X.shape[0], matrix, profile[0])
