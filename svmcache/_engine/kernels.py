"""A kernel, and the training set that goes with it: named, precomputed or callable."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcache._engine import core
from svmcache._engine.bridge import Matrix
from svmcache._engine.gamma import Profile, spread
from svmcache._engine.rows import (
    Floats,
    Indices,
    count_rows,
    kernel_columns,
    on_columns,
    take,
)

NOT_FINITE = "The dual coefficients or intercepts are not finite"
# Shares of the largest value: asymmetry that is rounding in float64, rounding in float16, and too
# much to be noise.
_EXACT, _ROUNDING, _NO_KERNEL = 1e-13, 1e-2, 0.45


class Kernel(NamedTuple):
    name: str
    gamma: float = 0.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Any, Any], Any] | None = None

    @property
    def has_features(self) -> bool:
        return self.name not in ("precomputed", "callable")

    @property
    def is_indefinite(self) -> bool:
        """Whether its problems may have several optima."""
        return self.name == "sigmoid" or (self.name == "poly" and self.coef0 < 0)

    @property
    def parameters(self) -> dict[str, float]:
        """Those that this kernel reads."""
        return {name: getattr(self, name) for name in core.KERNELS[self.name]}

    def matrix(self, X: Any, columns: Indices | None) -> Matrix:
        """Rows as C is to read them, on the `columns` that `kernel_columns` chose."""
        if self.name in core.NO_NEGATIVES:
            least = (X if isinstance(X, np.ndarray) else X.data).min(initial=0)
            if least < 0:
                raise ValueError(
                    f"Negative values in data: X holds {least:g}, and the {self.name} kernel takes "
                    "none. It is for counts and histograms. Use MinMaxScaler, or another kernel."
                )
        return Matrix(on_columns(X, columns, 1 if self.name in core.SUM_SIZES else 2))

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value:g}" for name, value in self.parameters.items())
        return f"the {self.name} kernel" + (f" ({values})" if values else "")

    def call(self, left: Any, right: Any) -> Floats:
        assert self.function is not None
        block = _as_block(self.function(left, right))
        if block.shape != (expected := (count_rows(left), count_rows(right))):
            raise ValueError(
                f"The kernel returned shape {block.shape} for {expected[0]} and {expected[1]} "
                "samples. It must return one row for each sample of its first argument, and one "
                "column for each of its second."
            )
        if not np.isfinite(block).all():
            raise ValueError("The kernel returned NaN or infinity.")
        return block


PRECOMPUTED = Kernel("precomputed")


class Tabulated(NamedTuple):
    """The kernel and the samples behind a precomputed matrix."""

    kernel: Kernel
    samples: Any
    depends_on_batch: bool


class TrainingSet(NamedTuple):
    """Checked rows, and what a fit asks of them. Rows of weight zero take no part."""

    X: Any
    kernel: Kernel
    weights: Floats
    matrix: Matrix | None = None  # X as C reads it; None for a callable kernel
    nonzeros: int = 0
    tabulated: Tabulated | None = None
    targets: Floats | None = None  # regression: one for each row, or rows x targets
    labels: Indices | None = None  # classification: indices into `classes`
    classes: NDArray[Any] | None = None
    remote: Any = None  # answers the solver in place of `matrix`, if Dask workers hold X
    # Takes a large sum as `core.Layout.add_terms` does, less `threads`, and may return None.
    offer_sum: Callable[..., Any] | None = None

    @property
    def n_problems(self) -> int:
        if self.classes is not None:
            return max(math.comb(len(self.classes), 2), 1)
        return 1 if self.targets is None else self.targets[0].size

    def block(self, rows: Indices, columns: Indices) -> Floats:
        """A callable kernel's values."""
        block = self.kernel.call(take(self.X, rows), take(self.X, columns))
        return _symmetric(block, 1, rows) if np.array_equal(rows, columns) else block


def training_set(X: Any, kernel: Kernel, threads: int, cache_bytes: float) -> TrainingSet:
    """Every row has weight 1. The kernel's gamma may still be "scale" or "auto"."""
    weights = np.ones(count_rows(X))
    if kernel.name == "callable":
        return _callable_set(TrainingSet(X, kernel, weights), threads, cache_bytes)
    if kernel.name == "precomputed":
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        X = _symmetric(X, threads)
        return TrainingSet(X, kernel, weights, Matrix(X))
    matrix = Matrix(X)
    nonzeros, *_, squares = profile = core.profile(matrix, threads)
    if not math.isfinite(squares):
        check_finite(X)
    columns = kernel_columns(X, nonzeros)
    if columns is not None or kernel.name in core.NO_NEGATIVES:
        matrix = kernel.matrix(X, columns)

    def summed(function: Callable[..., Any], *arguments: Any) -> Any:
        return function(on_columns(X, columns, 1), *arguments)

    return TrainingSet(X, with_gamma(kernel, X.shape, profile, summed), weights, matrix, nonzeros)


def with_gamma(
    kernel: Kernel, shape: tuple[int, int], profile: Profile, summed: Callable[..., Any]
) -> Kernel:
    """The kernel with a number in place of "scale" or "auto"."""
    gamma: Any = kernel.gamma
    if gamma == "scale":
        gamma = 1 / found if (found := spread(kernel.name, shape, profile, summed)) else 1.0
        if not 0 < gamma < math.inf:
            raise ValueError(
                f"{NOT_FINITE}: the variance of X is out of float64's range, so gamma='scale' has "
                "no value. Rescale X, for example with MaxAbsScaler."
            )
    return kernel._replace(gamma=1 / shape[1] if gamma == "auto" else float(gamma))


class NotFiniteError(ValueError):
    pass


def check_finite(X: Any) -> None:
    values = X if isinstance(X, np.ndarray) else X.data
    if values.size and not (math.isfinite(values.min()) and math.isfinite(values.max())):
        raise NotFiniteError("Input X contains NaN or infinity.")


def _as_block(values: Any) -> Floats:
    return np.ascontiguousarray(values.toarray() if hasattr(values, "toarray") else values, float)


def _symmetric(K: Floats, threads: int, rows: Indices | None = None) -> Floats:
    """The symmetric part of K, unless K is plainly no kernel."""
    largest, asymmetry = core.symmetry(Matrix(K), threads)
    if not math.isfinite(largest):
        check_finite(K)
    if asymmetry <= _EXACT * largest:
        return K
    if asymmetry > _ROUNDING * largest:
        gaps = K - K.T
        i, j = np.unravel_index(abs(gaps).argmax(), K.shape)
        a, b = (i, j) if rows is None else rows[[i, j]]
        found = f"K[{a}, {b}] is {K[i, j]:.6g} but K[{b}, {a}] is {K[j, i]:.6g}"
        # Noise averages out along a row, and a term that depends on the row alone does not.
        by_row = gaps.mean(axis=1).std() > (0.3 + 2 / math.sqrt(len(K))) * gaps.std()
        if by_row or asymmetry > _NO_KERNEL * largest:
            raise ValueError(
                f"The kernel matrix is asymmetric: {found}. A kernel must be symmetric; "
                "(K + K.T) / 2 is."
            )
        if rows is None:
            warnings.warn(f"The kernel is noisy, so (K + K.T) / 2 is used: {found}.", stacklevel=2)
    mean = np.add(K, K.T, dtype=np.float64)
    mean /= 2
    return mean


def _depends_on_batch(data: TrainingSet, K: Floats | None) -> bool:
    """Whether a few values change, by more than their own noise, with the samples beside them.

    `K` is the whole matrix, if that is at hand.
    """
    function, n_rows = data.kernel.function, len(data.weights)
    assert function is not None
    rows = np.linspace(0, n_rows - 1, min(n_rows, 6), dtype=np.intp)
    every, first, last = (take(data.X, part) for part in (rows, rows[:3], rows[-2:]))
    with np.errstate(all="ignore"):
        whole = _as_block(function(every, every)) if K is None else K[np.ix_(rows, rows)]
        part = _as_block(function(first, last))
        if whole.shape != (len(rows), len(rows)) or part.shape != whole[:3, -2:].shape:
            return True
        # What float16 or float32 changes between two shapes of a product is no dependence.
        rounding = 2e-3 if (whole == whole.astype(np.float16)).all() else 1e-4
        excess = abs(part - whole[:3, -2:]).max() - rounding * abs(whole).max()
        if excess <= 0:
            return False
        noise = max([abs(part - _as_block(function(first, last))).max() for _ in range(3)])
        return not excess <= 3 * noise


def _callable_set(data: TrainingSet, threads: int, cache_bytes: float) -> TrainingSet:
    """One call gives the whole matrix if it fits the cache. If not, the solver asks for blocks."""
    n_rows = len(data.weights)
    if 8 * n_rows**2 <= cache_bytes:
        K = data.kernel.call(data.X, data.X)
        tabulated = Tabulated(data.kernel, data.X, _depends_on_batch(data, K))
        return training_set(K, PRECOMPUTED, threads, cache_bytes)._replace(tabulated=tabulated)
    if _depends_on_batch(data, None):
        data.block(np.arange(2), np.arange(min(n_rows, 3)))  # which names a wrong shape, or NaN
        raise ValueError(
            "The kernel's value for two samples depends on the samples passed with them, so it "
            f"must be called on all {n_rows:,} at once. Raise cache_size to "
            f"{math.ceil(8 * n_rows**2 / 2**20)}, or pass the matrix with kernel='precomputed'."
        )
    return data
