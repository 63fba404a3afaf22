"""What kernel classifiers, regressors and outlier detectors each add to `KernelEstimator`."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from svmcache._cluster import lazy_on_dask
from svmcache._engine.model import KernelModel
from svmcache._engine.rows import Floats
from svmcache._estimators.autolog import autologged
from svmcache._estimators.base import FittedAttribute, all_or_nothing, declared, parameter
from svmcache._estimators.kernel import KernelEstimator
from svmcache._estimators.validation import (
    check_target_columns,
    class_weights,
    encode_labels,
    require_two_classes,
)
from svmcache._sklearn import Hidden, StrOptions


def _has_probabilities(estimator: KernelEstimator) -> bool:
    if not estimator.wants_probabilities():
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@declared
class KernelClassifier(KernelEstimator):
    probability: bool = parameter(False, "boolean", Hidden(StrOptions({"deprecated"})))
    class_weight: dict[Any, float] | str | None = parameter(
        None, StrOptions({"balanced"}), dict, None
    )
    decision_function_shape: str = parameter("ovr", StrOptions({"ovr", "ovo"}))
    break_ties: bool = parameter(False, "boolean")
    random_state: Any = parameter(None, "random_state")

    probA_, probB_ = FittedAttribute(), FittedAttribute()

    def _targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        classes, labels = encode_labels(self, y, n_rows)
        require_two_classes(classes)
        self.class_weight_ = class_weights(self.class_weight, classes, labels)
        return {"classes": classes, "labels": labels, "class_weights": self.class_weight_[labels]}

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """Decision values, in float64.

        Two classes give shape (n_samples,), above zero for `classes_[1]`. More give a score for
        each class, or with `decision_function_shape="ovo"` a value for each pair of classes,
        above zero for the first of the pair.
        """
        model, X, threads = self._query(X)
        by_pair = self.decision_function_shape == "ovo" and len(model.counts) > 2
        return model.decisions(X, threads) if by_pair else model.scores(X, threads)

    @autologged
    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[Any]:
        """The class that wins most of its pairs, for each row."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        model, X, threads = self._query(X)
        if self.break_ties and model.classes is not None and len(model.classes) > 2:
            return model.classes[model.scores(X, threads).argmax(axis=1)]
        return model.answers(X, threads)

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in `classes_`, after a fit with `probability=True`."""
        model, X, threads = self._query(X)
        if model.sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return model.probabilities(X, threads)

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class KernelRegressor(KernelEstimator):
    def _targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        return {"targets": check_target_columns(self, y, n_rows)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class KernelDetector(KernelEstimator):
    @autologged
    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary to the rows of X. `y` is ignored."""
        return self._fit(X, None, sample_weight)

    @property
    def offset_(self) -> Floats:
        """`score_samples` less `decision_function`."""
        return -self.intercept_

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """Below zero for an outlier."""
        return KernelModel.scores(*self._query(X))

    @lazy_on_dask
    def score_samples(self, X: Any) -> Floats:
        """The weighted kernel sum at each row, before the offset."""
        model, X, threads = self._query(X)
        return model.scores(X, threads) - model.intercepts
