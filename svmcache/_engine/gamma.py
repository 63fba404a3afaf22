"""`gamma="scale"`: one over a row's typical distance from the mean, as the kernel measures it."""

from collections.abc import Iterator

import numpy as np

from svmcache._engine.rows import Floats, Rows, batches, is_sparse


def squared_spread(X: Rows, nonzeros: int, shift: float, total: float, squares: float) -> float:
    """scikit-learn's: the width times the variance of all values, from their `core.profile`."""
    # The zeros are merged in as a group of their own, which cancels nothing.
    cells, offset = X.shape[0] * X.shape[1], total / max(nonzeros, 1)
    mean, share = shift + offset, nonzeros / cells
    return X.shape[1] * (
        max(squares - total * offset, 0) / cells + share * (1 - share) * mean * mean
    )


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


def mean_distance(X: Rows, chi_squared: bool) -> float:
    """From the mean row: the sum of absolute differences, or the chi-squared distance."""
    (n_rows, width), total = X.shape, 0.0
    means, counts = np.zeros((2, width))
    for values, columns in _nonzero_entries(X):
        np.add.at(means, columns, values / n_rows)
        np.add.at(counts, columns, 1)
    for values, columns in _nonzero_entries(X):
        gaps = abs(values - means[columns])
        total += (gaps * (gaps / (values + means[columns])) if chi_squared else gaps).sum()
    total += ((n_rows - counts) * abs(means)).sum()  # the zeros, for either distance
    # Equal rows leave only the rounding of their mean.
    return total / n_rows if total > 1e-13 * n_rows * abs(means).sum() else 0.0
