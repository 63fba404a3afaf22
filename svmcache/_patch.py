"""svmcache's classes under scikit-learn's names, for code that imports `sklearn.svm` itself."""

from importlib import import_module
from typing import Any

_replaced: dict[str, Any] = {}


def patch_sklearn() -> None:
    """Put svmcache's estimators in place of those of the same names in `sklearn.svm`.

    Call it before importing the code that is to use them: a name that was imported earlier stays
    scikit-learn's. It holds for this process, and a second call changes nothing.

    Examples
    --------
    >>> import svmcache
    >>> svmcache.patch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC is svmcache.SVC
    True
    >>> svmcache.unpatch_sklearn()
    """
    ours, theirs = import_module("svmcache"), import_module("sklearn.svm")
    # All are imported first, while the classes that they derive from are still in place.
    replacements = {name: getattr(ours, name) for name in ours.__all__ if name in theirs.__all__}
    for name, replacement in replacements.items():
        _replaced.setdefault(name, getattr(theirs, name))
        setattr(theirs, name, replacement)


def unpatch_sklearn() -> None:
    """Put back what `patch_sklearn` replaced. Names imported in between stay svmcache's.

    Examples
    --------
    >>> import sklearn.svm
    >>> import svmcache
    >>> svmcache.patch_sklearn()
    >>> svmcache.unpatch_sklearn()
    >>> sklearn.svm.SVC is svmcache.SVC
    False
    """
    while _replaced:
        setattr(import_module("sklearn.svm"), *_replaced.popitem())
