"""Fast support vector machines with scikit-learn's interface.

SVC, NuSVC, SVR, NuSVR, OneClassSVM      the kernel estimators
LinearSVC, LinearSVR, l1_min_c           the linear estimators
GridSearchCV, RandomizedSearchCV         parameter searches that reuse their work
plot_search                              their picture
patch_sklearn, unpatch_sklearn           these estimators in code that imports sklearn.svm
from_sklearn, to_sklearn                 fitted models from scikit-learn, and to its exporters
save, load                               stored models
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
    from svmcache._patch import patch_sklearn as patch_sklearn
    from svmcache._patch import unpatch_sklearn as unpatch_sklearn
    from svmcache.io import *  # noqa: F403
    from svmcache.linear import *  # noqa: F403
    from svmcache.search import *  # noqa: F403
    from svmcache.svm import *  # noqa: F403

__version__ = "0.1.0"

_HOMES = {
    "_engine.model": ["KernelModel"],
    "_patch": ["patch_sklearn", "unpatch_sklearn"],
    "svm": ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"],
    "linear": ["LinearSVC", "LinearSVR", "l1_min_c"],
    "search": ["GridSearchCV", "RandomizedSearchCV", "plot_search"],
    "io": [
        "save",
        "load",
        "load_model",
        "read_libsvm_model",
        "write_libsvm_model",
        "from_sklearn",
        "to_sklearn",
    ],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
