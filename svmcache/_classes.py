"""The five estimators."""

from collections.abc import Callable
from inspect import cleandoc, signature
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin, RegressorMixin

from svmcache._base import KernelEstimator
from svmcache._classifier import KernelClassifier
from svmcache._config import CONSTRAINTS
from svmcache._problems import Task
from svmcache._validation import Floats, check_targets, check_weights

_Estimator = TypeVar("_Estimator", bound=type[KernelEstimator])

_SHARED_DOC = """

The parameters, methods and fitted attributes are those of the class of the same name in
`sklearn.svm`, with these additions.

Parameters
----------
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

Attributes
----------
fit_report_ : Bunch
    `status`, `objective`, `violation`, `n_iter`, `cache_hits`, `cache_misses`,
    `kernel_evaluations` and `seconds`.
kernel_ : Bunch
    The kernel as fitted: `name`, `gamma`, `degree`, `coef0` and, if callable, `function`.
"""


def _public(cls: _Estimator) -> _Estimator:
    """Give a class its public import path, its share of the constraints, and the shared manual."""
    cls.__module__ = "svmcache"
    cls._parameter_constraints = {name: CONSTRAINTS[name] for name in signature(cls).parameters}
    cls.__doc__ = cleandoc(cls.__doc__ or "") + _SHARED_DOC
    return cls


class KernelRegressor(RegressorMixin, KernelEstimator):
    def _pose(self, y: Any, sample_weight: Any, n_rows: int) -> Task:
        targets = check_targets(self, y, n_rows)
        return Task(check_weights(sample_weight, n_rows), targets)

    def predict(self, X: Any) -> Floats:
        """The fitted function at each row, in float64."""
        return self._decide(X).ravel()


@_public
class SVC(KernelClassifier):
    """C-support vector classification, one class against another.

    `C` is the price of a row inside the margin; infinity asks for a hard margin.
    """

    _impl = "c_svc"

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        precision: str = "auto",
        working_set_size: str | int = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())


@_public
class NuSVC(KernelClassifier):
    """Nu-support vector classification, one class against another.

    At most a share `nu` of the rows lies inside the margin, and at least that share supports it.
    """

    _impl = "nu_svc"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        precision: str = "auto",
        working_set_size: str | int = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())


@_public
class SVR(KernelRegressor):
    """Epsilon-support vector regression.

    An error costs `C` for each unit by which it exceeds `epsilon`.
    """

    _impl = "epsilon_svr"

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        precision: str = "auto",
        working_set_size: str | int = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())


@_public
class NuSVR(KernelRegressor):
    """Nu-support vector regression.

    The tube is as wide as leaves at most a share `nu` of the rows outside it.
    """

    _impl = "nu_svr"

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        precision: str = "auto",
        working_set_size: str | int = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())


@_public
class OneClassSVM(OutlierMixin, KernelEstimator):
    """Outlier detection, by a boundary around most of the rows.

    At most a share `nu` of the training rows lies outside it.
    """

    _impl = "one_class"

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        precision: str = "auto",
        working_set_size: str | int = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary to the rows of X. `y` is ignored."""
        self._fit(X, None, sample_weight)
        return self

    def _pose(self, y: Any, sample_weight: Any, n_rows: int) -> Task:
        return Task(check_weights(sample_weight, n_rows))

    @property
    def offset_(self) -> Floats:
        """`score_samples` less `decision_function`."""
        return -self.intercept_

    def decision_function(self, X: Any) -> Floats:
        """Below zero for an outlier."""
        return self._decide(X).ravel()

    def score_samples(self, X: Any) -> Floats:
        """The weighted kernel sum at each row, before the offset."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> NDArray[np.intp]:
        """1 for an inlier, -1 for an outlier."""
        return 2 * self._vote(X).astype(np.intp) - 1
