"""`gamma="scale"`: one over a row's typical distance from the mean, as the kernel measures it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from svmcache._engine.rows import Floats, Rows, batches, is_sparse

Profile = tuple[int, float, float, float]  # as `core.profile` gives it


def _squared_spread(
    shape: tuple[int, int], nonzeros: int, shift: float, total: float, squares: float
) -> float:
    """scikit-learn's: the width times the variance of all values, from their `core.profile`."""
    # The zeros are merged in as a group of their own, which cancels nothing.
    cells, offset = shape[0] * shape[1], total / max(nonzeros, 1)
    mean, share = shift + offset, nonzeros / cells
    return shape[1] * (max(squares - total * offset, 0) / cells + share * (1 - share) * mean * mean)


def _nonzero_entries(X: Rows) -> Iterator[tuple[Floats, Rows]]:
    """Values and their columns, in the same runs for a dense matrix as for its sparse copy."""
    for rows in batches(X.shape[0], min(X.shape[1], 2**12), 2**20):
        if is_sparse(X):
            entries = slice(X.indptr[rows.start], X.indptr[rows.stop])
            values, columns = X.data[entries], X.indices[entries]
        else:
            values, columns = X[rows].ravel(), np.tile(np.arange(X.shape[1]), len(X[rows]))
        kept = values != 0
        yield values[kept].astype(np.float64, copy=False), columns[kept]


def _column_sums(X: Rows, n_rows: int) -> Floats:
    """These rows' share of each column's mean, and its count of non-zeros."""
    means, counts = sums = np.zeros((2, X.shape[1]))
    for values, columns in _nonzero_entries(X):
        np.add.at(means, columns, values / n_rows)
        np.add.at(counts, columns, 1)
    return sums


def _distance_sum(X: Rows, means: Floats, chi_squared: bool) -> float:
    total = 0.0
    for values, columns in _nonzero_entries(X):
        gaps = abs(values - means[columns])
        total += (gaps * (gaps / (values + means[columns])) if chi_squared else gaps).sum()
    return total


def _mean_distance(summed: Callable[..., Any], n_rows: int, chi_squared: bool) -> float:
    """From the mean row: the sum of absolute differences, or the chi-squared distance."""
    means, counts = summed(_column_sums, n_rows)
    total = summed(_distance_sum, means, chi_squared)
    total += ((n_rows - counts) * abs(means)).sum()  # the zeros, for either distance
    # Equal rows leave only the rounding of their mean.
    return total / n_rows if total > 1e-13 * n_rows * abs(means).sum() else 0.0


def spread(
    kernel_name: str, shape: tuple[int, int], profile: Profile, summed: Callable[..., Any]
) -> float:
    """`summed(function, *arguments)` sums `function(rows, *arguments)` over parts of the rows."""
    if kernel_name in ("laplacian", "chi2"):
        return _mean_distance(summed, shape[0], kernel_name == "chi2")
    return _squared_spread(shape, *profile)
