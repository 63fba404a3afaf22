"""Linear SVMs trained by unified momentum SGD, for data too large or too live for the dual solver.

`_training` holds the estimators' epochs and stopping rule, `_scaling` and `_steps` the column
scales and step sizes that come from the data, `_width` the columns that a wide model keeps, and
`_descent` the settings of the C loop and its bare entry point.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from svmcache._cluster import lazy_on_dask
from svmcache._engine.rows import Indices, Rows
from svmcache._estimators.base import NOT_NEGATIVE, all_or_nothing, declared, parameter
from svmcache._estimators.docstrings import documented
from svmcache._estimators.linear import LinearClassifier, positive_labels
from svmcache._estimators.validation import (
    check_rows,
    check_targets,
    check_weights,
    class_weights,
    encode_labels,
    require_two_classes,
)
from svmcache._sklearn import StrOptions
from svmcache.momentum._descent import sgd_epochs
from svmcache.momentum._docstrings import ATTRIBUTES, PARAMETERS
from svmcache.momentum._objective import Batch
from svmcache.momentum._training import MomentumModel

__all__ = ["MomentumSVC", "MomentumSVR", "sgd_epochs"]
# Finite, so that metrics accept it, and below any score that training gives.
_NEVER_PREDICTED = -1e30


@documented(parameters=PARAMETERS, attributes=ATTRIBUTES)
@declared
class MomentumSVC(LinearClassifier, MomentumModel):
    """A linear SVM classifier trained by unified momentum SGD, one class against the rest.

    It minimises `mean(weight * loss) + alpha * |coef|^2 / 2`, as `SGDClassifier` does.

    Parameters
    ----------
    loss : {"hinge", "squared_hinge"}, default="hinge"
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows.
    alpha : float, default=1e-4
        The L2 strength. The intercept is not penalised.
    $parameters

    Attributes
    ----------
    coef_ : array of shape (1, features) for two classes, else (classes, features)
    intercept_ : array of shape (1,) or (classes,)
    classes_ : array
    alpha_ : float
        The L2 strength in use.
    $attributes

    Examples
    --------
    >>> from svmcache.momentum import MomentumSVC
    >>> model = MomentumSVC(random_state=0).fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.predict([[0.5], [5]]).tolist()
    [0, 1]
    """

    loss: str = parameter("hinge", StrOptions({"hinge", "squared_hinge"}), kw_only=False)
    class_weight: dict[Any, float] | str | None = parameter(
        None, None, dict, StrOptions({"balanced"})
    )

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> Self:
        """Train from zero, or from `coef_init` and `intercept_init`."""
        X = check_rows(self, X, reset=True, finite=False)
        self.classes_, labels = encode_labels(self, y, X.shape[0])
        require_two_classes(self.classes_)
        batch = self._batch(X, labels, sample_weight)
        absent = np.bincount(labels, batch.weights) == 0
        if absent.all():
            raise ValueError("class_weight leaves every row with zero weight.")
        self._fit(batch, coef_init, intercept_init)
        if len(absent) > 2:
            self.coef_[absent], self.intercept_[absent] = 0, _NEVER_PREDICTED
        elif absent.any():
            self.coef_[:], self.intercept_[:] = 0, 1 if absent[0] else -1
        return self

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take one step for each row. The first call needs `classes`: every label to come."""
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all of y, which partial_fit never sees. Pass a dict."
            )
        first = not hasattr(self, "coef_")
        X = check_rows(self, X, reset=first, finite=False)
        if classes is not None:
            classes = encode_labels(self, classes, len(classes))[0]
            require_two_classes(classes)
            if not (first or np.array_equal(classes, self.classes_)):
                raise ValueError(f"classes is {classes}, but was {self.classes_} before.")
            self.classes_ = classes
        elif first:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        present, labels = encode_labels(self, y, X.shape[0])
        places = {label: at for at, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in present.tolist() if label not in places]:
            raise ValueError(f"y has labels that are not in classes: {unknown[:10]}.")
        labels = np.array([places[label] for label in present.tolist()])[labels]
        self._partial_fit(self._batch(X, labels, sample_weight))
        return self

    def _batch(self, X: Rows, labels: Indices, sample_weight: Any) -> Batch:
        weights = check_weights(sample_weight, len(labels))
        if self.class_weight is not None:
            weights *= class_weights(self.class_weight, self.classes_, labels)[labels]
        return Batch(X, labels, weights, positive_labels(len(self.classes_)))


@documented(parameters=PARAMETERS, attributes=ATTRIBUTES)
@declared
class MomentumSVR(RegressorMixin, MomentumModel):
    """A linear SVM regressor trained by unified momentum SGD.

    It minimises `mean(weight * loss) + alpha * |coef|^2 / 2`, as `SGDRegressor` does.

    Parameters
    ----------
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    alpha : float or "auto", default="auto"
        The L2 strength. "auto" is 1e-4, divided by the targets' spread if that is above 1 and the
        loss is not squared: otherwise the penalty would outweigh the loss on large targets. The
        spread is about their mean distance from their median, or a twentieth of the largest
        distance if that is more.
    epsilon : float or "auto", default="auto"
        Errors up to this size cost nothing. "auto" is 0.1, or a fifth of the spread if less.
    $parameters

    Attributes
    ----------
    coef_ : array of shape (features,)
    intercept_ : array of shape (1,)
    alpha_, epsilon_ : float
        The values in use.
    $attributes

    Examples
    --------
    >>> from svmcache.momentum import MomentumSVR
    >>> X, dollars = [[rooms] for rooms in range(10)], [50_000 * rooms for rooms in range(10)]
    >>> MomentumSVR(random_state=0).fit(X, dollars).score(X, dollars) > 0.99
    True
    """

    loss: str = parameter(
        "epsilon_insensitive",
        StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"}),
        kw_only=False,
    )
    alpha: Any = parameter("auto", StrOptions({"auto"}), NOT_NEGATIVE)
    epsilon: Any = parameter("auto", StrOptions({"auto"}), NOT_NEGATIVE)

    _regression = True

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> Self:
        """Train from a constant model, or from `coef_init` and `intercept_init`."""
        self._fit(self._batch(X, y, sample_weight, reset=True), coef_init, intercept_init)
        return self

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take one step for each row."""
        self._partial_fit(self._batch(X, y, sample_weight, reset=not hasattr(self, "coef_")))
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Any:
        """Return one value for each row."""
        return self._scores(X)[:, 0]

    def _strengths(self, target_spread: float, largest_target: float) -> tuple[float, float]:
        # The spread leaves out the far targets, though the weights may have to explain those.
        size = max(1, target_spread, largest_target / 20)
        alpha = 1e-4 if self._squared else 1e-4 / size
        return (
            alpha if self.alpha == "auto" else self.alpha,
            min(0.1, target_spread / 5) if self.epsilon == "auto" else self.epsilon,
        )

    def _batch(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Batch:
        X = check_rows(self, X, reset=reset, finite=False)
        targets = check_targets(self, y, X.shape[0])
        return Batch(X, targets, check_weights(sample_weight, len(targets)), np.zeros(1))
