"""The five kernel estimators."""

from inspect import cleandoc
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from svmcache._engine.model import KernelModel
from svmcache._engine.rows import Floats
from svmcache._estimators.base import NOT_NEGATIVE, all_or_nothing, declared, parameter
from svmcache._estimators.kernel import KernelEstimator
from svmcache._estimators.validation import (
    check_targets,
    class_weights,
    encode_labels,
    require_two_classes,
)
from svmcache._sklearn import Hidden, Interval, StrOptions

_C = Interval(Real, 0, None, closed="right")
_NU = Interval(Real, 0, 1, closed="right")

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


def _has_probabilities(estimator: KernelEstimator) -> bool:
    if not estimator.wants_probabilities():
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@declared()
class KernelClassifier(ClassifierMixin, KernelEstimator):
    probability: bool = parameter(False, "boolean", Hidden(StrOptions({"deprecated"})))
    class_weight: dict[Any, float] | str | None = parameter(
        None, StrOptions({"balanced"}), dict, None
    )
    decision_function_shape: str = parameter("ovr", StrOptions({"ovr", "ovo"}))
    break_ties: bool = parameter(False, "boolean")
    random_state: Any = parameter(None, "random_state")

    def _targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        classes, labels = encode_labels(self, y, n_rows)
        require_two_classes(classes)
        self.class_weight_ = class_weights(self.class_weight, classes, labels)
        return {"classes": classes, "labels": labels, "class_weights": self.class_weight_[labels]}

    def decision_function(self, X: Any) -> Floats:
        """Decision values, in float64.

        Two classes give shape (n_samples,), above zero for `classes_[1]`. More give a score for
        each class, or with `decision_function_shape="ovo"` a value for each pair of classes,
        above zero for the first of the pair.
        """
        model, X, threads = self._query(X)
        by_pair = self.decision_function_shape == "ovo" and len(model.counts) > 2
        return model.decisions(X, threads) if by_pair else model.scores(X, threads)

    def predict(self, X: Any) -> NDArray[Any]:
        """The class that wins most of its pairs, for each row."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        model, X, threads = self._query(X)
        if self.break_ties and model.classes is not None and len(model.classes) > 2:
            return model.classes[model.scores(X, threads).argmax(axis=1)]
        return model.answers(X, threads)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in `classes_`, after a fit with `probability=True`."""
        model, X, threads = self._query(X)
        if model.sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return model.probabilities(X, threads)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


@declared()
class KernelRegressor(RegressorMixin, KernelEstimator):
    C: float = parameter(1.0, _C)

    def _targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        return {"targets": check_targets(self, y, n_rows)}


@declared("svmcache")
class SVC(KernelClassifier):
    """C-support vector classification, one class against another.

    `C` is the price of a row inside the margin; infinity asks for a hard margin.
    """

    formulation = "c_svc"
    C: float = parameter(1.0, _C)


@declared("svmcache")
class NuSVC(KernelClassifier):
    """Nu-support vector classification, one class against another.

    At most a share `nu` of the rows lies inside the margin, and at least that share supports it.
    """

    formulation = "nu_svc"
    nu: float = parameter(0.5, _NU)


@declared("svmcache")
class SVR(KernelRegressor):
    """Epsilon-support vector regression.

    An error costs `C` for each unit by which it exceeds `epsilon`.
    """

    formulation = "epsilon_svr"
    epsilon: float = parameter(0.1, NOT_NEGATIVE)


@declared("svmcache")
class NuSVR(KernelRegressor):
    """Nu-support vector regression.

    The tube is as wide as leaves at most a share `nu` of the rows outside it.
    """

    formulation = "nu_svr"
    nu: float = parameter(0.5, _NU)


@declared("svmcache")
class OneClassSVM(OutlierMixin, KernelEstimator):
    """Outlier detection, by a boundary around most of the rows.

    A share `nu` of the training rows lies outside it, ties aside.
    """

    formulation = "one_class"
    nu: float = parameter(0.5, _NU)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary to the rows of X. `y` is ignored."""
        return self._fit(X, None, sample_weight)

    @property
    def offset_(self) -> Floats:
        """`score_samples` less `decision_function`."""
        return -self.intercept_

    def decision_function(self, X: Any) -> Floats:
        """Below zero for an outlier."""
        return KernelModel.scores(*self._query(X))

    def score_samples(self, X: Any) -> Floats:
        """The weighted kernel sum at each row, before the offset."""
        model, X, threads = self._query(X)
        return model.scores(X, threads) - model.intercepts


BY_FORMULATION = {cls.formulation: cls for cls in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}
for cls in BY_FORMULATION.values():
    cls.__doc__ = cleandoc(cls.__doc__ or "") + _SHARED_DOC
