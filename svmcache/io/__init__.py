"""Stored models, LIBSVM's files, and the way to and from scikit-learn's estimators.

These need NumPy alone:
text         rows of numbers in LIBSVM's text
_libsvm      LIBSVM's model files
_portable    the check that LIBSVM's arithmetic can evaluate a model
_archive     saved files
_files       writing a file whole

These need scikit-learn:
_estimators  estimators to and from files, through _encoding
_export      estimators into scikit-learn's, and _import the other way, both through _copying
"""

from typing import TYPE_CHECKING

from svmcache._lazy import lazy_names

if TYPE_CHECKING:
    from svmcache.io._archive import load_model as load_model
    from svmcache.io._estimators import *  # noqa: F403
    from svmcache.io._export import to_sklearn as to_sklearn
    from svmcache.io._import import from_sklearn as from_sklearn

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
    "_import": ["from_sklearn"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
