"""Rows of data: a float32 or float64 array, or anything with the four fields of a CSR matrix."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer]

_VALUES_AT_ONCE = 2**22
# Columns for each entry beyond which sorting the entries is quicker than marking the columns.
_COLUMNS_WORTH_A_SORT = 16


@dataclass(frozen=True)
class Csr:
    """A sparse matrix for code that must start quickly: importing SciPy outlasts a small fit."""

    data: NDArray[Any]
    indices: Indices
    indptr: Indices
    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]


def is_sparse(X: Any) -> bool:
    return hasattr(X, "indptr")


def freeze(*arrays: Any) -> None:
    """Make arrays and the values of sparse matrices read-only, and leave anything else."""
    for array in arrays:
        if isinstance(values := array.data if is_sparse(array) else array, np.ndarray):
            values.flags.writeable = False


def offsets_of(sizes: Any) -> Indices:
    """Where each of several runs starts, and where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def row_of_entries(X: Rows) -> Indices:
    return np.arange(X.shape[0]).repeat(np.diff(X.indptr))


def to_csr(X: Rows) -> Csr:
    if is_sparse(X):
        return Csr(X.data[: X.indptr[-1]], X.indices[: X.indptr[-1]], X.indptr, X.shape)
    rows, columns = X.nonzero()
    return Csr(X[rows, columns], columns, rows.searchsorted(np.arange(len(X) + 1)), X.shape)


def to_scipy(X: Rows, kind: str = "csr_array") -> Any:
    import scipy.sparse

    return getattr(scipy.sparse, kind)(
        (X.data, X.indices, X.indptr) if is_sparse(X) else X, X.shape
    )


def to_dense(X: Rows) -> Floats:
    if not is_sparse(X):
        return np.asarray(X)
    dense = np.zeros(X.shape, X.data.dtype)
    dense[row_of_entries(X), X.indices] = X.data
    return dense


def keep_entries(X: Csr, kept: NDArray[np.bool_], indices: Indices, width: int) -> Csr:
    """The entries that are `kept`, in a matrix of this width at new `indices`."""
    return Csr(X.data[kept], indices[kept], offsets_of(kept)[X.indptr], (X.shape[0], width))


def column_range(X: Csr, first: int, end: int) -> Csr:
    """Columns `first` to `end` - 1. Those that X lacks are empty."""
    if not first and end >= X.shape[1]:
        return Csr(X.data, X.indices, X.indptr, (len(X), end))
    return keep_entries(X, (X.indices >= first) & (X.indices < end), X.indices - first, end - first)


def take(X: Any, rows: Indices) -> Any:
    """Some of the rows, or of a callable kernel's samples, in the same kind of container."""
    if type(X) is Csr:
        sizes = X.indptr[rows + 1] - X.indptr[rows]
        indptr = offsets_of(sizes)
        entries = np.arange(indptr[-1]) + (X.indptr[rows] - indptr[:-1]).repeat(sizes)
        return Csr(X.data[entries], X.indices[entries], indptr, (len(rows), X.shape[1]))
    if isinstance(X, np.ndarray) or hasattr(X, "iloc"):
        return X.take(rows, axis=0)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows.tolist()]


def places_by_group(groups: Indices) -> dict[int, Indices]:
    """For each small number that occurs, in rising order, the rising places at which it does."""
    ends = offsets_of(np.bincount(groups))
    # Small integers sort in linear time.
    order = groups.astype(np.min_scalar_type(len(ends))).argsort(kind="stable")
    return {at: order[ends[at] : ends[at + 1]] for at in np.flatnonzero(np.diff(ends)).tolist()}


def merge_rows(parts: list[Rows], places: list[Indices] | None = None) -> Rows:
    """One part after another, or with each part's rows at its `places`. One part is not copied."""
    if len(parts) == 1:
        return parts[0]
    if is_sparse(parts[0]):
        sizes = np.concatenate([np.diff(part.indptr) for part in parts])
        data, indices = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("data", "indices")
        )
        joined = Csr(data, indices, offsets_of(sizes), (len(sizes), parts[0].shape[1]))
        return (
            joined
            if places is None
            else take(joined, np.concatenate(places).argsort(kind="stable"))
        )
    if places is None:
        return np.concatenate(parts)
    merged = np.empty(
        (sum(map(len, parts)), parts[0].shape[1]), np.result_type(*{part.dtype for part in parts})
    )
    for part, own in zip(parts, places, strict=True):
        merged[own] = part
    return merged


def copy_rows(X: Rows, rows: Indices) -> Rows:
    """`take` as float64, in steps between which Ctrl-C is heard."""
    if is_sparse(X):
        X = take(X, rows)
        return Csr(X.data.astype(np.float64, copy=False), X.indices, X.indptr, X.shape)
    copy = np.empty((len(rows), X.shape[1]))
    for batch in batches(len(rows), X.shape[1]):
        copy[batch] = X.take(rows[batch], axis=0)
    return copy


def batches(count: int, size: int, values: int = _VALUES_AT_ONCE) -> list[slice]:
    """Cut `count` items of `size` values each into runs of about `values`."""
    step = max(values // max(size, 1), 1)
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def count_rows(X: Any) -> int:
    return X.shape[0] if getattr(X, "shape", ()) else len(X)


def without_empty_columns(X: Csr) -> tuple[Csr, Indices]:
    """X on the columns that have an entry, and those columns in rising order."""
    indices: Indices
    if X.shape[1] > _COLUMNS_WORTH_A_SORT * len(X.indices):
        used, indices = np.unique(X.indices, return_inverse=True)
    else:
        occurs, places = np.zeros(X.shape[1], bool), np.empty(X.shape[1], np.int32)
        occurs[X.indices] = True
        used = np.flatnonzero(occurs)
        places[used] = np.arange(len(used))
        indices = places.take(X.indices)
    return Csr(X.data, indices, X.indptr, (X.shape[0], len(used))), used


def kernel_columns(X: Rows, nonzeros: int) -> Indices | None:
    """The columns that hold a value, or None if the matrix is narrow enough as it is."""
    if X.shape[1] <= max(nonzeros, 2**16):
        return None
    X = to_csr(X)
    return without_empty_columns(keep_entries(X, X.data != 0, X.indices, X.shape[1]))[1]


def on_columns(X: Rows, columns: Indices | None, order: int) -> Rows:
    """Keep `columns`, and one more with the rest's norm of this `order`, which a distance needs."""
    if columns is None:
        return X
    X = to_csr(X)
    places = columns.searchsorted(X.indices)
    known = np.append(columns, [-1])[places] == X.indices
    kept = keep_entries(X, known, places, len(columns) + 1)
    powers = abs(X.data[~known].astype(np.float64)) ** order
    rest = np.bincount(row_of_entries(X)[~known], powers, len(X)) ** (1 / order)
    ends = kept.indptr[1:]
    data = np.insert(kept.data.astype(np.float64), ends, rest)
    indices = np.insert(kept.indices, ends, len(columns))
    return Csr(data, indices, kept.indptr + np.arange(len(X) + 1), kept.shape)
