"""Fast support vector machines with scikit-learn's interface.

SVC, NuSVC, SVR, NuSVR, OneClassSVM      the kernel estimators
GridSearchCV, plot_search                a parameter search that reuses its work
save, load, to_sklearn                   stored models, and the way to other exporters
read_libsvm_model, write_libsvm_model    LIBSVM's model files

svmcache.momentum, svmcache.torch        streaming linear SVMs, and their optimizer for PyTorch
svmcache.structured                      sequences, label sets and constrained outputs
svmcache.fair                            one linear SVM that serves groups or sites evenly
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from svmcache._classes import SVC, SVR, NuSVC, NuSVR, OneClassSVM
    from svmcache.io import load, read_libsvm_model, save, to_sklearn, write_libsvm_model
    from svmcache.search import GridSearchCV, plot_search

__all__ = [
    "SVC",
    "SVR",
    "GridSearchCV",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "load",
    "plot_search",
    "read_libsvm_model",
    "save",
    "to_sklearn",
    "write_libsvm_model",
]

# Names load on first use, since importing scikit-learn takes longer than most fits.
_HOMES = {
    **dict.fromkeys(["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"], "_classes"),
    **dict.fromkeys(["GridSearchCV", "plot_search"], "search"),
    **dict.fromkeys(["save", "load", "to_sklearn"], "io"),
    **dict.fromkeys(["read_libsvm_model", "write_libsvm_model"], "io"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'svmcache' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"svmcache.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
