"""The rows that one worker holds, as a Dask actor. It lives for one fit."""

import pickle
import threading
import weakref
from typing import Any

import numpy as np

from svmcache._engine import bridge
from svmcache._engine.rows import (
    Csr,
    Indices,
    Rows,
    batches,
    is_sparse,
    merge_rows,
    offsets_of,
    places_by_group,
    take,
    to_csr,
)

_VALUES_AT_ONCE = 2**13


def _as_rows(chunk: Any) -> Rows:
    """Float32 or float64, and dense or canonical CSR; with no copy if it is so already."""
    chunk = chunk.tocsr() if hasattr(chunk, "tocsr") else np.asarray(chunk)
    if chunk.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    dtype = np.float32 if chunk.dtype == np.float32 else np.float64
    if not is_sparse(chunk):
        # One that came over the network may be unaligned.
        return np.require(chunk, dtype, ["C", "A"])
    chunk = bridge.canonical(chunk)
    indices, indptr = np.require(chunk.indices, None, "A"), np.require(chunk.indptr, None, "A")
    return Csr(np.require(chunk.data, dtype, "A"), indices, indptr, chunk.shape)


def pick(chunks: list[Any], rows: list[Indices], sparse: bool) -> Rows:
    """These rows of each chunk, of which only they are converted."""
    parts = [
        _as_rows((chunk.tocsr() if hasattr(chunk, "tocsr") else chunk)[own])
        for chunk, own in zip(chunks, rows, strict=True)
    ]
    return merge_rows([to_csr(part) for part in parts] if sparse else parts)


class Shard:
    """The coordinator passes `run` a function, which gets this object as its first argument.

    A row's number is its place in the whole array.
    """

    def __init__(self, chunks: list[Any], threads: int) -> None:
        self.chunks, self.threads = chunks, threads
        self.starts: Indices = np.zeros(0, np.intp)  # each chunk's first row number
        self.state: dict[Any, Any] = {}  # what those functions keep between calls
        self.stopped = threading.Event()
        weakref.finalize(self, self.stopped.set)

    def run(self, call: bytes) -> bytes:
        """From a function and its arguments to a result and an error, one of which is None.

        Both are pickled whole, since Dask takes longer over many small arrays than the work does.
        """
        token = bridge.STOP.set(self.stopped)
        try:
            function, arguments = pickle.loads(call)
            return pickle.dumps((function(self, *arguments), None), protocol=5)
        except BaseException as error:
            return pickle.dumps((None, error))
        finally:
            bridge.STOP.reset(token)

    async def stop(self) -> None:
        """End the calls in progress. Being a coroutine, this does not wait behind them."""
        self.stopped.set()

    def describe(self) -> tuple[list[tuple[int, int]], bool, str]:
        """Return the chunks' shapes, whether any is sparse, and the instruction set."""
        self.chunks = [_as_rows(chunk) for chunk in self.chunks]
        shapes = [chunk.shape for chunk in self.chunks]
        return shapes, any(map(is_sparse, self.chunks)), bridge.ISA

    def number_rows(self, starts: Indices, sparse: bool) -> None:
        filled = [at for at, chunk in enumerate(self.chunks) if len(chunk)]
        self.chunks = [to_csr(self.chunks[at]) if sparse else self.chunks[at] for at in filled]
        self.starts = starts[filled]

    def numbers(self) -> Indices:
        """Of all its rows, in their order."""
        sizes = [len(chunk) for chunk in self.chunks]
        return np.arange(sum(sizes)) + (self.starts - offsets_of(sizes)[:-1]).repeat(sizes)

    def take(self, numbers: Indices) -> Rows:
        groups = places_by_group(self.starts.searchsorted(numbers, "right") - 1)
        if not is_sparse(self.chunks[0]):  # in small steps, since fresh memory is slow to touch
            rows = np.empty(
                (len(numbers), self.chunks[0].shape[1]),
                np.result_type(*{chunk.dtype for chunk in self.chunks}),
            )
            for at, places in groups.items():
                for part in batches(len(places), rows.shape[1], _VALUES_AT_ONCE):
                    rows[places[part]] = self.chunks[at].take(
                        numbers[places[part]] - self.starts[at], 0
                    )
            return rows
        parts = [
            take(self.chunks[at], numbers[places] - self.starts[at])
            for at, places in groups.items()
        ]
        return merge_rows(parts or [take(self.chunks[0], numbers)], list(groups.values()))


class Gathered(Shard):
    """One chunk, made of what `pick` gave on several workers."""

    def __init__(self, parts: list[Rows], places: list[Indices], threads: int) -> None:
        super().__init__([merge_rows(parts, places)], threads)
