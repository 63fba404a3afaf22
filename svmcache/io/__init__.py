"""Stored models, LIBSVM's files, and the way to scikit-learn's exporters.

These need NumPy alone:
text         rows of numbers in LIBSVM's text
_libsvm      LIBSVM's model files
_portable    the check that LIBSVM's arithmetic can evaluate a model
_archive     saved files
_files       writing a file whole

These turn files into estimators, and estimators into scikit-learn's:
_estimators, _export
"""

from typing import TYPE_CHECKING

from svmcache._lazy import lazy_names

if TYPE_CHECKING:
    from svmcache.io._archive import load_model as load_model
    from svmcache.io._estimators import *  # noqa: F403
    from svmcache.io._export import to_sklearn as to_sklearn

_HOMES = {
    "_archive": ["load_model"],
    "_estimators": [
        "save",
        "load",
        "read_libsvm_model",
        "write_libsvm_model",
        "LibsvmSVC",
        "LibsvmNuSVC",
    ],
    "_export": ["to_sklearn"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
