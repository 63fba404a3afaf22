"""Fast support vector machines with scikit-learn's interface.

SVC, NuSVC, SVR, NuSVR, OneClassSVM      the kernel estimators
LinearSVC, LinearSVR, l1_min_c           the linear estimators
GridSearchCV, plot_search                a parameter search that reuses its work
save, load, to_sklearn                   stored models, and the way to other exporters
load_model, KernelModel                  a stored kernel model that predicts without scikit-learn
read_libsvm_model, write_libsvm_model    LIBSVM's model files

svmcache.momentum, svmcache.torch        streaming linear SVMs, and their optimizer for PyTorch
svmcache.structured                      sequences, label sets and constrained outputs
svmcache.fair                            one linear SVM that serves groups or sites evenly
"""

from typing import TYPE_CHECKING

from svmcache._lazy import lazy_names

if TYPE_CHECKING:
    from svmcache._engine.model import KernelModel as KernelModel
    from svmcache._estimators.classes import *  # noqa: F403
    from svmcache._estimators.linear_classes import *  # noqa: F403
    from svmcache.io import *  # noqa: F403
    from svmcache.search import *  # noqa: F403

_HOMES = {
    "_engine.model": ["KernelModel"],
    "_estimators.classes": ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"],
    "_estimators.linear_classes": ["LinearSVC", "LinearSVR", "l1_min_c"],
    "search": ["GridSearchCV", "plot_search"],
    "io": ["save", "load", "load_model", "to_sklearn", "read_libsvm_model", "write_libsvm_model"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
