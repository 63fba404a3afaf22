"""The rows that one worker holds, as a Dask actor. It lives for one fit."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from svmcache._engine import bridge
from svmcache._engine.rows import (
    Csr,
    Indices,
    Rows,
    is_sparse,
    merge_rows,
    offsets_of,
    places_by_group,
    take,
    to_csr,
)


def _as_rows(chunk: Any) -> Rows:
    """Float32 or float64, and dense or canonical CSR; with no copy if it is so already."""
    chunk = chunk.tocsr() if hasattr(chunk, "tocsr") else np.asarray(chunk)
    if chunk.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    dtype = np.float32 if chunk.dtype == np.float32 else np.float64
    if not is_sparse(chunk):
        return np.ascontiguousarray(chunk, dtype)
    chunk = bridge.canonical(chunk)
    return Csr(chunk.data.astype(dtype, copy=False), chunk.indices, chunk.indptr, chunk.shape)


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

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        """Return a result and an error, which tells that apart from the loss of the worker."""
        token = bridge.STOP.set(self.stopped)
        try:
            return function(self, *arguments), None
        except BaseException as error:
            return None, error.with_traceback(None)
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
        parts = [
            take(self.chunks[at], numbers[places] - self.starts[at])
            for at, places in groups.items()
        ]
        return merge_rows(parts or [take(self.chunks[0], numbers)], list(groups.values()))
