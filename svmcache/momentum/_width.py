"""The training state of a very wide sparse model holds only the columns that it has met.

The others would stay zero. `Columns` are those held, in rising order, or None for all. The last
axis of a state array has an entry for each, and then one for the intercept.
"""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from svmcache._engine.rows import Floats, Indices, Rows
from svmcache._estimators.linear import narrowed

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
    narrow, own = narrowed(X)
    if own is None or 2 * len(held) > n_features:
        places = np.concatenate([held, [n_features]])
        return X, None, [widened(array, places, n_features + 1) for array in arrays]
    before = held.searchsorted(own)
    new = held.take(before, mode="clip") != own
    places = before + new.cumsum() - new  # of its own columns, among those held from now on
    indices = places.astype(np.int32).take(narrow.indices)
    added, is_old = places[new], np.ones(len(held) + new.sum() + 1, bool)
    is_old[added] = False
    origins = is_old.cumsum() - 1
    columns = held.take(origins[:-1], mode="clip")
    columns[added] = own[new]
    copies = [array.take(origins, axis=-1) for array in arrays]
    for copy in copies:
        copy[..., added] = 0
    X = sp.csr_array((narrow.data, indices, narrow.indptr), shape=(X.shape[0], len(columns)))
    return X, columns, copies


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
