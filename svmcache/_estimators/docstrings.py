"""The parts of the kernel estimators' docstrings that several of them have."""

from collections.abc import Callable
from inspect import cleandoc
from string import Template
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

_PARAMETERS = """
kernel : str or callable, default="rbf"
    "linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "cosine", "intersection", "tanimoto"
    or "precomputed". A callable takes two sequences of samples and returns their kernel matrix.
degree : int, default=3
    Of the polynomial kernel.
gamma : {"scale", "auto"} or float, default="scale"
    The kernel's coefficient, if it has one. "scale" follows the spread of X: for "rbf" it is
    1 / (n_features * X.var()). "auto" is 1 / n_features.
coef0 : float, default=0.0
    The constant in the polynomial and sigmoid kernels.
tol : float, default=1e-3
    The violation of the optimality conditions at which the solver stops.
shrinking : bool, default=True
    Set aside rows that are unlikely to move. All are checked again before the solver stops.
cache_size : float, default=200
    The most memory for kernel values, in MB.
verbose : bool, default=False
    Draw a progress bar on stderr.
max_iter : int, default=-1
    Pair steps after which `fit` keeps the model so far, with a warning. -1 is no limit.
n_jobs : int, default=None
    Threads. None uses the cores that this process may use, at most OMP_NUM_THREADS.
    The model is the same, bit for bit, for any value.
precision : {"auto", "float64"}, default="auto"
    "auto" computes kernel values in float32 where a float64 check shows that this is enough.
working_set_size : "auto" or int, default="auto"
    Variables optimised together, up to 2048. 2 is textbook SMO, with every row through the cache.
max_time : float, default=None
    Seconds after which `fit` keeps the model so far, with a warning.
warm_start : bool, default=False
    Start from the last fit's solution. A stale one costs time, never correctness.
"""

_CLASSIFIER_PARAMETERS = """
probability : bool, default=False
    Also fit `predict_proba`, by cross-validation. It never changes `predict`.
class_weight : dict or "balanced", default=None
    Multiplies the weight of each class's rows. "balanced" gives every class the same total.
decision_function_shape : {"ovr", "ovo"}, default="ovr"
    Whether `decision_function` has a column for each class, or for each pair of classes.
break_ties : bool, default=False
    Give a tied vote to the class of highest decision value, and not to the first.
random_state : int or RandomState, default=None
    Deals the folds for `probability=True`. Nothing else is random.
"""

_ATTRIBUTES = """
support_ : ndarray of shape (n_SV,)
    The support vectors' rows in X.
support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    For a callable kernel, the samples; for a precomputed one, empty.
coef_ : ndarray or sparse matrix of shape (n_functions, n_features)
    The weights of each decision function, for the linear kernel alone.
intercept_ : ndarray of shape (n_functions,)
    The constant in each decision function.
kernel_ : Bunch
    The kernel as fitted: `name`, `gamma`, `degree`, `coef0` and, if callable, `function`.
fit_status_ : int
    0 if the fit converged, and 1 if it stopped early.
fit_report_ : Bunch
    `status`, `objective`, `violation`, `n_iter`, `cache_hits`, `cache_misses`,
    `kernel_evaluations` and `seconds`.
shape_fit_ : tuple of int
    The shape of X.
n_features_in_ : int
    The number of columns of X, unless the kernel is callable.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had strings for them.
"""

_CLASSIFIER_ATTRIBUTES = """
classes_ : ndarray of shape (n_classes,)
    The labels, sorted. Each pair of them has a decision function.
class_weight_ : ndarray of shape (n_classes,)
    The weight of each class.
dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
    Each support vector's coefficient against every other class, in their order.
n_support_ : ndarray of shape (n_classes,)
    The number of support vectors in each class.
n_iter_ : ndarray of shape (n_functions,)
    Pair steps.
probA_, probB_ : ndarray of shape (n_functions,)
    The slope and offset of each pair's sigmoid. Empty without `probability=True`.
"""

_CLASSLESS_ATTRIBUTES = """
dual_coef_ : ndarray or sparse matrix of shape (n_functions, n_SV)
    The support vectors' coefficients.
n_support_ : ndarray of shape (1,)
    The number of support vectors.
n_iter_ : int
    Pair steps. With several targets, each has its count, and its own decision function.
"""


def documented(**parts: str) -> Callable[[_Class], _Class]:
    """Put each part in place of `$name` in a class's docstring."""

    def fill(cls: _Class) -> _Class:
        texts = {name: text.strip() for name, text in parts.items()}
        cls.__doc__ = Template(cleandoc(cls.__doc__ or "")).substitute(texts)
        return cls

    return fill


with_classes = documented(
    parameters=_PARAMETERS + _CLASSIFIER_PARAMETERS.lstrip(),
    attributes=_CLASSIFIER_ATTRIBUTES + _ATTRIBUTES.lstrip(),
)
without_classes = documented(
    parameters=_PARAMETERS, attributes=_CLASSLESS_ATTRIBUTES + _ATTRIBUTES.lstrip()
)
