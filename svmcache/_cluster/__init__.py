"""Fits and predictions on Dask arrays. Only the other modules here import Dask."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _is_dask_array(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("dask.array"), "Array", ()))


def client_for(X: Any) -> Any:
    """The active Dask client, if there is one and X is a Dask array; or else None."""
    if "distributed" in sys.modules and _is_dask_array(X):
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None


def in_whole_rows(X: Any) -> Any:
    """A Dask array none of whose chunks splits a row."""
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def computed(*arrays: Any) -> tuple[Any, ...]:
    """Bring any Dask collections among these to this process."""
    return sys.modules["dask"].compute(*arrays, traverse=False)


def lazy_on_dask(method: _Method) -> _Method:
    """Make a method of prediction return a lazy array for a Dask array."""

    @wraps(method)
    def call(self: Any, X: Any) -> Any:
        # A callable kernel may depend on its batch.
        if (
            "dask.array" in sys.modules
            and _is_dask_array(X)
            and X.ndim == 2
            and not callable(getattr(self, "kernel", None))
        ):
            from svmcache._cluster.prediction import by_chunk

            return by_chunk(self.shallow_copy(), method.__name__, X)
        return method(self, X)

    return cast(_Method, call)
