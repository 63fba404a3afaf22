"""The training state of a very wide sparse model holds only the columns that it has met.

The others would stay zero. `Columns` are those held, in rising order, or None for all. The last
axis of a state array has an entry for each, and then one for the intercept.
"""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from svmcache._linear import without_empty_columns
from svmcache._validation import Floats, Indices, Rows

Columns: TypeAlias = Indices | None


def widened(narrow: Floats, columns: Indices, width: int) -> Floats:
    wide = np.zeros((*narrow.shape[:-1], width))
    for wide_row, row in zip(
        wide.reshape(-1, width), narrow.reshape(-1, len(columns)), strict=True
    ):
        wide_row[columns] = row
    return wide


def make_room(X: Rows, held: Columns, *arrays: Floats) -> tuple[Rows, Columns, list[Floats]]:
    """Return X on the columns to hold from now on, those, and copies of the arrays on them."""
    if held is None:
        return X, None, [np.array(array) for array in arrays]
    n_features = X.shape[1]
    narrow, own = without_empty_columns(X)
    if own is None or 2 * len(held) > n_features:
        places = np.concatenate([held, [n_features]])
        return X, None, [widened(array, places, n_features + 1) for array in arrays]
    before = held.searchsorted(own)
    new = held.take(before, mode="clip") != own
    is_old = np.ones(len(held) + np.count_nonzero(new) + 1, bool)
    own_places = before + new.cumsum() - new
    is_old[own_places[new]] = False
    places = np.flatnonzero(is_old)
    columns = np.empty(len(is_old) - 1, np.intp)
    columns[places[:-1]], columns[own_places] = held, own
    indices = own_places.astype(np.int32).take(narrow.indices)
    X = sp.csr_array((narrow.data, indices, narrow.indptr), shape=(X.shape[0], len(columns)))
    return X, columns, [widened(array, places, len(is_old)) for array in arrays]


def stored_width(columns: Any, n_features: int) -> int:
    """Return how many columns a loaded state holds, or raise if `columns` is damaged."""
    if columns is None:
        return n_features
    if not (
        isinstance(columns, np.ndarray)
        and (columns.dtype.kind, columns.ndim) == ("i", 1)
        and len(columns)
        and 0 <= columns[0] <= columns[-1] < n_features
        and (columns[1:] > columns[:-1]).all()
    ):
        raise ValueError("The stored training state names columns outside the model's shape.")
    return len(columns)
