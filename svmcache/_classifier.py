"""What SVC and NuSVC share: labels, class weights, votes and probabilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from svmcache import _probability
from svmcache._base import KernelEstimator
from svmcache._config import Settings, wants_probabilities
from svmcache._kernels import KernelData
from svmcache._model import one_vs_rest
from svmcache._problems import Solutions, Task, check_feasible
from svmcache._threads import thread_count
from svmcache._validation import (
    Floats,
    check_weights,
    class_weights,
    encode_labels,
    require_two_classes,
)


def _has_probabilities(estimator: "KernelClassifier") -> bool:
    if not wants_probabilities(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(ClassifierMixin, KernelEstimator):
    break_ties: bool
    class_weight: Any
    decision_function_shape: str
    probability: bool
    random_state: Any

    def _pose(self, y: Any, sample_weight: Any, n_rows: int) -> Task:
        self.classes_, labels = encode_labels(self, y, n_rows)
        require_two_classes(self.classes_)
        self.class_weight_ = class_weights(self.class_weight, self.classes_, labels)
        weights = check_weights(sample_weight, n_rows)
        if self.class_weight is not None:
            weights *= self.class_weight_[labels]
        task = Task(weights, labels=labels, classes=self.classes_)
        check_feasible(task, getattr(self, "nu", None))
        return task

    def _adopt(
        self, data: KernelData, task: Task, settings: Settings, solutions: Solutions
    ) -> None:
        super()._adopt(data, task, settings, solutions)
        self.probA_ = self.probB_ = np.empty(0)
        if wants_probabilities(self):
            self.probA_, self.probB_ = _probability.calibrate(
                data, task, settings, solutions, self.random_state
            )

    def _check_arrays(self) -> None:
        super()._check_arrays()
        sigmoids = {np.shape(self.probA_), np.shape(self.probB_)}
        if np.shape(self.classes_) != np.shape(self.n_support_) or sigmoids not in (
            {(0,)},
            {np.shape(self.intercept_)},
        ):
            raise ValueError(
                f"The internal representation of {type(self).__name__} was altered: classes_, "
                "probA_ or probB_ does not match n_support_."
            )

    def decision_function(self, X: Any) -> Floats:
        """Decision values, in float64.

        Two classes give shape (n_samples,), above zero for `classes_[1]`. More give a score for
        each class, or with `decision_function_shape="ovo"` a value for each pair of classes,
        above zero for the first of the pair.
        """
        model, query = self._model(), self._query(X)
        n_classes = len(self.classes_)
        if n_classes == 2:
            return model.decide(*query).ravel()
        if self.decision_function_shape == "ovr":
            return model.reduce_decisions(*query, lambda part, _: one_vs_rest(part, n_classes))
        return model.decide(*query)

    def predict(self, X: Any) -> NDArray[Any]:
        """The class that wins most of its pairs, for each row."""
        if self.break_ties:
            self._model()
            if self.decision_function_shape == "ovo":
                raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
            if len(self.classes_) > 2:
                return self.classes_.take(self.decision_function(X).argmax(axis=1))
        winners = self._vote(X)
        return self.classes_.take(winners)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in `classes_`, after a fit with `probability=True`."""
        model = self._model()
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        sigmoids = (self.probA_, self.probB_, len(self.classes_), thread_count(self.n_jobs))
        shares = model.reduce_decisions(
            *self._query(X), lambda part, _: _probability.probabilities(part, *sigmoids)
        )
        absent = np.asarray(self.n_support_) == 0  # classes that had no weight
        if absent.any() and not absent.all():
            shares[:, absent] = 0
            shares /= shares.sum(axis=1, keepdims=True)
        return shares

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
