"""LinearSVC, LinearSVR and l1_min_c."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.preprocessing import LabelBinarizer
from sklearn.svm import l1_min_c as their_l1_min_c
from sklearn.utils import Tags, check_array, check_consistent_length

from svmcache._cluster import lazy_on_dask
from svmcache._engine.linear_training import LinearProblems, LinearSettings
from svmcache._engine.rows import Floats, Indices, Rows
from svmcache._estimators.autolog import autologged
from svmcache._estimators.base import NOT_NEGATIVE, POSITIVE, declared, parameter
from svmcache._estimators.linear import LinearClassifier
from svmcache._estimators.linear_svm import LinearSVM, row_costs
from svmcache._estimators.validation import (
    balanced_weights,
    check_targets,
    check_weights,
    class_weights,
    encode_labels,
    require_two_classes,
)
from svmcache._sklearn import StrOptions, unpatched

__all__ = ["LinearSVC", "LinearSVR", "l1_min_c"]


def _label_matrix(y: Any, X: Rows) -> NDArray[np.uint8] | None:
    """y as a matrix of 0 and 1, or None if it has at most one column."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if len(shape) != 2 or shape[1] < 2:
        return None
    y = check_array(y, accept_sparse="csr", input_name="y")
    check_consistent_length(range(X.shape[0]), y)
    y = y.toarray() if sp.issparse(y) else y
    if not ((y == 0) | (y == 1)).all():
        raise ValueError(
            f"y of shape {shape} must hold only 0 and 1, with a column for each label."
        )
    return y.astype(np.uint8, copy=False)


@declared
class LinearSVC(LinearSVM, LinearClassifier, unpatched.LinearSVC):
    """Linear support vector classification, solved to a relative duality gap of `tol`.

    It minimises scikit-learn's objective, `|w|^2 / 2 + C * sum(weight * loss)` or its L1 form, for
    each class against the rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        "l1" gives weights that are exactly zero, and needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    dual : "auto" or bool, default="auto"
        Has no effect: the solver is chosen by cost.
    tol : float, default=1e-4
        A converged fit's objective is within this share of the minimum.
    C : float, default=1.0
        The weight of the loss against the penalty.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        "crammer_singer" fits all classes jointly, and ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1.0
        The intercept is penalised as the weight of a column that holds this value.
    penalize_intercept : bool, default=True
        False leaves the intercept out of the penalty, as `SVC` does.
    class_weight : dict or "balanced", default=None
        Multiplies C for a class's rows. With three or more classes and "ovr" it does so only in
        that class's own model, as in scikit-learn.
    verbose : bool or int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Has no effect: every fit of the same data gives the same model.
    max_iter : int, default=1000
        For each model, the most Newton steps and passes over the rows together.
    max_time : float, default=None
        Seconds after which the fit stops, with a ConvergenceWarning.
    warm_start : bool, default=False
        Start from the last fit's weights.
    n_jobs : int, default=None
        Threads; None uses all available cores. The model does not depend on it.

    Attributes
    ----------
    coef_ : array of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : array of shape (1,) or (n_classes,), or 0.0 without `fit_intercept`
    classes_ : array of shape (n_classes,)
        For a label matrix, its column numbers.
    multilabel_ : bool
        Whether y was a label matrix. `predict` then returns one.
    n_iter_ : int
        The most iterations that any model took.
    fit_report_ : Bunch
        `status`, `objective`, the largest relative `duality_gap`, `n_iter`, the `passes` of
        coordinate descent and `newton_steps` of all models, and `seconds`.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)

    Examples
    --------
    >>> from svmcache import LinearSVC
    >>> model = LinearSVC().fit([[0, 0], [0, 1], [3, 0], [3, 1]], ["a", "a", "b", "b"])
    >>> model.predict([[4, 2]]).tolist(), model.fit_report_.status
    (['b'], 'converged')
    """

    penalty: str = parameter("l2", StrOptions({"l1", "l2"}), kw_only=False)
    loss: str = parameter("squared_hinge", StrOptions({"hinge", "squared_hinge"}), kw_only=False)
    multi_class: str = parameter("ovr", StrOptions({"ovr", "crammer_singer"}))
    intercept_scaling: float = parameter(1, POSITIVE)
    class_weight: Any = parameter(None, None, dict, StrOptions({"balanced"}))

    _regression = False

    def _problems(
        self, X: Rows, y: Any, sample_weight: Any, settings: LinearSettings
    ) -> tuple[LinearProblems, LinearSettings]:
        joint, squared = self.multi_class == "crammer_singer", self.loss == "squared_hinge"
        if self.penalty == "l1" and not (squared or joint):
            raise ValueError(
                "Unsupported set of arguments: the L1 penalty needs the squared hinge. Parameters: "
                f"penalty='l1', loss='hinge', dual={self.dual!r}"
            )
        if not joint:
            settings = settings._replace(squared=squared, l1=self.penalty == "l1")
        matrix = _label_matrix(y, X)
        self.multilabel_ = matrix is not None
        if matrix is not None:
            self.classes_ = np.arange(matrix.shape[1])
            return self._label_problems(X, matrix, sample_weight), settings
        self.classes_, labels = encode_labels(self, y, X.shape[0])
        require_two_classes(self.classes_)
        count = len(self.classes_)
        # Of two classes, Crammer and Singer's problem is half of the hinge's at twice the cost.
        costs = row_costs(self.C * (2 if joint and count == 2 else 1), sample_weight, len(labels))
        if (by_class := self._class_weights(self.classes_, labels, costs)) is not None:
            weighted = costs * by_class[labels]
            check_weights(weighted, len(labels))
            if joint or count == 2:
                costs, by_class = weighted, None
        n_models = 1 if count == 2 else count
        problems = LinearProblems(X, labels.astype(np.int32), costs, n_models, by_class)
        return problems, settings._replace(crammer_singer=joint and count > 2)

    def _label_problems(self, X: Rows, y: NDArray[np.uint8], sample_weight: Any) -> LinearProblems:
        if self.multi_class != "ovr" or self.class_weight is not None:
            raise ValueError(
                'A label matrix needs multi_class="ovr" and class_weight=None. For class weights, '
                "wrap LinearSVC in OneVsRestClassifier."
            )
        return LinearProblems(X, y, row_costs(self.C, sample_weight, len(y)), y.shape[1])

    def _class_weights(self, classes: Any, labels: Indices, weights: Floats) -> Floats | None:
        if self.class_weight is None:
            return None
        if self.class_weight == "balanced":
            return balanced_weights(np.bincount(labels, weights))
        return class_weights(self.class_weight, classes, labels)

    def _finish(self, problems: LinearProblems, report: dict[str, Any]) -> None:
        if self.multilabel_:
            return
        if self.multi_class == "crammer_singer" and problems.n_models == 1:
            report["objective"] /= 2
        if problems.positive_costs is None and problems.costs.min() > 0:
            return
        totals = np.bincount(problems.y, problems.costs)
        absent = totals * (1 if problems.positive_costs is None else problems.positive_costs) == 0
        if not absent.any():
            return
        # A class without weight is never predicted: it scores 1 below the mean of the others.
        self.intercept_ = np.zeros(problems.n_models) + self.intercept_
        if problems.n_models == 1:
            self.coef_[:], self.intercept_[:] = 0, 1 if absent[0] else -1
        else:
            self.coef_[absent] = self.coef_[~absent].mean(axis=0)
            self.intercept_[absent] = self.intercept_[~absent].mean() - 1

    def _model_count(self) -> int:
        return len(self.classes_) if self.multilabel_ else super()._model_count()

    @autologged
    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class; or, if fitted on a label matrix, a matrix of 0 and 1."""
        now = self.shallow_copy()
        if getattr(now, "multilabel_", False):
            return (now._scores(X) > 0).astype(np.int64)
        return LinearClassifier.predict(now, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class == "ovr" and self.class_weight is None
        return tags


@declared
class LinearSVR(LinearSVM, unpatched.LinearSVR):
    """Linear support vector regression, solved to a relative duality gap of `tol`.

    It minimises scikit-learn's objective, `|w|^2 / 2 + C * sum(weight * loss)`.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    tol : float, default=1e-4
        A converged fit's objective is within this share of the minimum.
    C : float, default=1.0
        The weight of the loss against the penalty.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1.0
        The intercept is penalised as the weight of a column that holds this value.
    penalize_intercept : bool, default=True
        False leaves the intercept out of the penalty, as `SVR` does. Use it for targets far from 0.
    dual : "auto" or bool, default="auto"
        Has no effect: the solver is chosen by cost.
    verbose : bool or int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Has no effect: every fit of the same data gives the same model.
    max_iter : int, default=1000
        The most Newton steps and passes over the rows together.
    max_time : float, default=None
        Seconds after which the fit stops, with a ConvergenceWarning.
    warm_start : bool, default=False
        Start from the last fit's weights.
    n_jobs : int, default=None
        Threads; None uses all available cores. The model does not depend on it.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_ : array of shape (1,), or 0.0 without `fit_intercept`
    n_iter_ : int
    fit_report_ : Bunch
        As for `LinearSVC`.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)

    Examples
    --------
    >>> from svmcache import LinearSVR
    >>> model = LinearSVR(C=10).fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.predict([[10]]).round(1).tolist()
    [21.0]
    """

    epsilon: float = parameter(0.0, NOT_NEGATIVE)
    loss: str = parameter(
        "epsilon_insensitive", StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})
    )

    _regression = True

    def _problems(
        self, X: Rows, y: Any, sample_weight: Any, settings: LinearSettings
    ) -> tuple[LinearProblems, LinearSettings]:
        targets = check_targets(self, y, X.shape[0])
        costs = row_costs(self.C, sample_weight, X.shape[0])
        settings = settings._replace(squared=self.loss.startswith("squared"), epsilon=self.epsilon)
        return LinearProblems(X, targets, costs), settings

    def _finish(self, problems: LinearProblems, report: dict[str, Any]) -> None:
        self.coef_ = self.coef_.ravel()

    @autologged
    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """Return each row's predicted value."""
        return self._scores(X)[:, 0]


def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
    penalize_intercept: bool = True,
) -> float:
    """Return the largest C at which every weight of an L1-penalised classifier is zero.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,), or a 0/1 matrix of shape (n_samples, n_labels)
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        "log" is for scikit-learn's `LogisticRegression`.
    fit_intercept, intercept_scaling, penalize_intercept
        As for `LinearSVC`. A penalised intercept counts among the weights.

    Examples
    --------
    >>> from svmcache import l1_min_c
    >>> l1_min_c([[0], [1], [2], [5]], [0, 0, 1, 1])
    0.08333333333333333
    """
    options = {"fit_intercept": fit_intercept, "intercept_scaling": intercept_scaling}
    if penalize_intercept or not fit_intercept:
        return float(their_l1_min_c(X, y, loss=loss, **options))
    their_l1_min_c([[1.0], [0.0]], [0, 1], loss=loss, **options)  # which checks the options
    X = check_array(X, accept_sparse="csr")
    check_consistent_length(X, y)
    labels = LabelBinarizer().fit_transform(y)
    # The intercept alone predicts the mean label, and the slopes of the loss are what that leaves.
    largest = np.abs(X.T @ (labels - labels.mean(axis=0))).max()
    if not largest:
        raise ValueError("Ill-posed l1_min_c calculation: no column is correlated with the labels.")
    return float((0.25 if loss == "squared_hinge" else 1) / largest)
