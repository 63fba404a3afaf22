"""Stored models, LIBSVM's files, and the way to scikit-learn's exporters.

`_archive` saves and loads, `_model_file` knows the text of a LIBSVM model and `_libsvm` its
meaning, `_export` builds scikit-learn's estimators, `_portable` checks that LIBSVM's arithmetic
can evaluate a model, and `text` reads and writes rows of numbers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from svmcache.io._archive import load, save
    from svmcache.io._export import to_sklearn
    from svmcache.io._libsvm import LibsvmNuSVC, LibsvmSVC, read_libsvm_model, write_libsvm_model

__all__ = [
    "LibsvmNuSVC",
    "LibsvmSVC",
    "load",
    "read_libsvm_model",
    "save",
    "to_sklearn",
    "write_libsvm_model",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `text` comes without scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module 'svmcache.io' has no attribute {name!r}")
    home = {"save": "_archive", "load": "_archive", "to_sklearn": "_export"}.get(name, "_libsvm")
    return getattr(import_module(f"svmcache.io.{home}"), name)
