"""Drops the empty columns of a very wide sparse matrix, so that cost follows its values."""

import numpy as np
import scipy.sparse as sp

from svmcache._indices import used_indices
from svmcache._validation import Indices, Rows


def used_columns(X: Rows) -> Indices | None:
    """The columns that hold a value, or None if the matrix is narrow enough as it is."""
    if type(X) is np.ndarray or not sp.issparse(X) or X.shape[1] <= max(X.nnz, 2**16):
        return None
    return used_indices(X.indices, X.shape[1])[0]


def narrow(X: Rows, columns: Indices | None) -> Rows:
    """Keep `columns`, and one more with the length of the rest, which an RBF distance needs."""
    if columns is None:
        return X
    X = sp.csr_array(X)
    places = columns.searchsorted(X.indices)
    known = np.concatenate([columns, [-1]])[places] == X.indices
    known_before = np.concatenate([[0], known.cumsum()])
    shape = (X.shape[0], len(columns))
    kept = sp.csr_array((X.data[known], places[known], known_before[X.indptr]), shape=shape)
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[~known]
    squares = np.bincount(rows, np.square(X.data[~known], dtype=np.float64), X.shape[0])
    return sp.hstack([kept, sp.csr_array(np.sqrt(squares)[:, None])], format="csr")


def widen(X: Rows, columns: Indices | None, n_features: int) -> Rows:
    """Undo `narrow` for a CSR matrix whose last column is empty."""
    if columns is None:
        return X
    return sp.csr_array((X.data, columns[X.indices], X.indptr), shape=(X.shape[0], n_features))
