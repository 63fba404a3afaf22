"""Running moments of the columns that outliers do not move, and the preconditioner they give.

Moments are three rows: each column's mean, variance and share of non-zeros.
"""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from svmcache._engine.rows import Floats, Indices, Rows, batches
from svmcache._estimators.linear import narrowed

Moments: TypeAlias = tuple[Floats, Floats, Floats]
MEAN, VARIANCE, DENSITY = range(3)

_SAMPLE_ROWS, _BLOCK_VALUES = 1024, 2**17
# Values this many deviations out are at most 2% of a column. They are outliers if the variance is
# this many times smaller without them.
_FAR_DEVIATIONS, _INFLATION, _TRIMS = 7, 100, 4
# Once this many rows are known, a batch counts as at most this many times wider than those.
ROWS_TO_TRUST, MOST_GROWTH = 8, 10
_CLIPPED_DEVIATIONS = 5
# Running figures weigh row t about as t to this power, and remember between this many rows.
_RECENCY, _SHORTEST_MEMORY, _LONGEST_MEMORY = 7, 16, 10_000
# Columns with up to this many times the least variance share one step.
_LIKE_VARIANCE = 4
# Outliers are sought in columns with this share of non-zeros, whose far values hold this share of
# the variance.
_COMMON, _FAR_SHARE = 0.05, 0.7
# A rare column's non-zeros are scaled to at most this many times a typical row's squared length.
# Else their rows would pass for outliers.
_RARE_LENGTH = 10
_ROUNDING = 1e-24
# Centering is implicit, and its rounding would swamp a variance below this share of the mean's
# square. A column gets steps as short as if it had that much.
_CENTERING = 1e-11


def sample_rows(weights: Floats, least: int = _SAMPLE_ROWS) -> Indices:
    """Return evenly spaced numbers of rows that count. Rough moments serve as well as any."""
    rows = np.arange(0, len(weights), max(1, len(weights) // least))
    if weights[rows].all():
        return rows
    rows = np.flatnonzero(weights)
    return rows[:: max(1, len(rows) // least)]


def recent_share(seen: int, new: int) -> float:
    """The part that `new` rows take in a running figure."""
    power = min(max(seen / _SHORTEST_MEMORY, 1), _RECENCY + 1)
    seen = min(seen, (_RECENCY + 1) * _LONGEST_MEMORY)
    return 1 - (seen / (seen + new)) ** power


def _moments(X: Rows) -> Floats:
    """Return the moments of a sample of rows, without its outliers."""
    rows, width = X.shape
    if sp.issparse(X):
        values, at = X.data.astype(np.float64, copy=False), X.indices.astype(np.intp)
        mean, counts = np.bincount(at, values, width) / rows, np.bincount(at, values != 0, width)
        squares = np.square(values - mean[at])
        zeros = rows - np.bincount(at, minlength=width)
        variance = (np.bincount(at, squares, width) + zeros * mean**2) / rows
        far = np.bincount(at, squares * (squares > _FAR_DEVIATIONS**2 * variance[at]), width)
        far = far + zeros * mean**2 * (mean**2 > _FAR_DEVIATIONS**2 * variance)
    else:
        mean, counts = X.mean(axis=0, dtype=np.float64), np.count_nonzero(X, axis=0)
        squares = X - mean
        variance = np.square(squares, out=squares).mean(axis=0)
        far = np.einsum("ij,ij->j", squares, squares > _FAR_DEVIATIONS**2 * variance)
    moments = np.array([mean, variance, counts / rows], np.float64)
    # Every value of a rare column is far out, and none is an outlier.
    if len(
        suspects := np.flatnonzero((far > _FAR_SHARE * rows * variance) & (counts > _COMMON * rows))
    ):
        columns = X[:, suspects].toarray() if sp.issparse(X) else X[:, suspects]
        moments[:DENSITY, suspects] = _trimmed(columns, moments[:DENSITY, suspects])
    return moments


def _trimmed(columns: Floats, whole: Floats) -> Floats:
    """Return the means and variances without far values, where those are outliers."""
    mean, variance = whole
    for _ in range(_TRIMS):
        near = np.square(columns - mean) <= _FAR_DEVIATIONS**2 * variance
        counts = np.maximum(near.sum(axis=0), 1)
        mean = (columns * near).sum(axis=0, dtype=np.float64) / counts
        variance = (np.square(columns - mean) * near).sum(axis=0) / counts
    varies = variance > _ROUNDING * mean**2
    return np.where(varies & (_INFLATION * variance < whole[VARIANCE]), [mean, variance], whole)


def _nonzero_variance(moments: Floats | Moments) -> Floats:
    """About each column's variance where it is not zero, or infinity if it is constant."""
    mean, variance, density = moments
    return np.where(variance > _ROUNDING * mean**2, variance / density, np.inf)


def _clipped(X: Rows, moments: Floats) -> Rows:
    """Draw non-zeros in to a few deviations. A lasting change still widens those quickly."""
    reach = _CLIPPED_DEVIATIONS * np.sqrt(_nonzero_variance(moments))
    low, high = moments[MEAN] - reach, moments[MEAN] + reach
    if not sp.issparse(X):
        return np.where(X != 0, X.clip(low, high), 0)
    values = np.where(X.data != 0, X.data.clip(low[X.indices], high[X.indices]), 0)
    return sp.csr_array((values, X.indices, X.indptr), X.shape)


def _pooled(old: Floats, sample: Rows, seen: int, share: float) -> Floats:
    new = _moments(_clipped(sample, old) if seen >= ROWS_TO_TRUST else sample)
    if not seen:
        return new
    new -= old
    new[VARIANCE] += (1 - share) * new[MEAN] ** 2
    return old + share * new


def update(moments: Moments, sample: Rows, seen: int, share: float) -> None:
    """Give a batch `share` of the running moments of `seen` rows, in place."""
    blocks: list[tuple[Any, Rows]]
    if sp.issparse(sample):
        sample, used = narrowed(sample)
        blocks = [(slice(None) if used is None else used, sample)]
    else:
        blocks = [
            (at, sample[:, at]) for at in batches(sample.shape[1], len(sample), _BLOCK_VALUES)
        ]
    fresh = [
        _pooled(np.array([each[at] for each in moments]), block, seen, share)
        for at, block in blocks
    ]
    mean, variance, _ = moments  # the other columns hold only zeros
    variance += share * np.square(mean)
    for kind, each in enumerate(moments):
        each *= 1 - share
        for (at, _), new in zip(blocks, fresh, strict=True):
            each[at] = new[kind]


def add_missed_columns(moments: Moments, long_rows: Rows, row_share: float) -> bool:
    """Measure, in place, those of the rows' columns that no sample has met. True if any."""
    _, variance, density = moments
    entries = sp.coo_array(long_rows)
    is_missed = density[entries.col] == 0
    columns, values = entries.col[is_missed], entries.data[is_missed].astype(np.float64)
    np.add.at(variance, columns, row_share * values**2)
    np.add.at(density, columns, row_share * (values != 0))
    return bool(values.any())


def center_and_variance(moments: Moments, fit_intercept: bool) -> tuple[Floats, Floats]:
    """Return the point that rows are measured from, and their mean squares about it."""
    mean, variance, _ = moments
    return (mean, variance) if fit_intercept else (np.zeros(len(mean)), variance + mean**2)


def preconditioner(moments: Moments, least_variance: float) -> Floats | None:
    """Return the factors that give wide columns the steps of narrow ones, or None if none is wide.

    A column with less than `least_variance` is held at zero by the penalty, and sets no standard.
    """
    mean, variance, density = moments
    most = max(variance.max(), _CENTERING * max(mean.max(), -mean.min()) ** 2)
    if most <= _LIKE_VARIANCE * least_variance and np.all(
        variance <= _RARE_LENGTH * variance.sum() * density
    ):
        return None  # the quick way out, as for normalised text
    nonzero_variance = _nonzero_variance(moments)
    widest = _LIKE_VARIANCE * max(nonzero_variance.min(), least_variance)
    if widest == np.inf:  # every column is constant
        return None
    factors = widest / np.maximum(np.maximum(variance, _CENTERING * mean**2), widest)
    longest = _RARE_LENGTH * max(np.einsum("i,i", variance, factors), widest)
    np.minimum(factors, longest / nonzero_variance, out=factors, where=nonzero_variance < np.inf)
    return factors if factors.min() < 1 else None
