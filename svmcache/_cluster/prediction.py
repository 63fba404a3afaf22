"""Lazy predictions: each chunk of rows is predicted where it lies."""

from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.array.utils import meta_from_array

from svmcache._cluster import in_whole_rows


def _predict(chunks: list[Any], estimator: Any, method: str, empty: Any) -> Any:
    (chunk,) = chunks
    rows = chunk.tocsr() if hasattr(chunk, "tocsr") else chunk
    return getattr(estimator, method)(rows) if chunk.shape[0] else empty


def by_chunk(estimator: Any, method: str, X: Any) -> Any:
    X = in_whole_rows(X)
    # One row gives the answer's type and width, and brings out any error at once.
    row = np.zeros((1, estimator.n_features_in_ if np.isnan(X.shape[1]) else X.shape[1]))
    is_sparse = hasattr(meta_from_array(X), "tocsr")
    empty = getattr(estimator, method)(sp.csr_array(row) if is_sparse else row)[:0]
    # map_blocks would join the column chunks, though there is one, and older Dask cannot join CSR.
    return da.blockwise(
        _predict,
        "ik"[: empty.ndim],
        X,
        "ij",
        estimator=dask.delayed(estimator, traverse=False),
        method=method,
        empty=dask.delayed(empty),
        new_axes=dict(zip("k", empty.shape[1:], strict=False)),
        concatenate=False,
        meta=empty,
    )
