"""svmcache's estimators from scikit-learn's, fitted or not."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from svmcache._engine.schema import model_from
from svmcache._estimators.base import StoredEstimator
from svmcache._sklearn import metadata_requests, request_metadata, svm_state, unpatched
from svmcache.io._copying import copy_attributes, copy_replacing
from svmcache.linear import LinearSVC, LinearSVR
from svmcache.svm import BY_FORMULATION


def _fitted_kernel_estimator(kind: Any, theirs: Any) -> Any:
    model = model_from(kind.formulation, svm_state(theirs), type(theirs).__name__)
    ours = kind.from_model(model)
    copy_attributes(theirs, ours, "class_weight_", "fit_status_", "shape_fit_")
    return ours


def _fitted_linear_estimator(kind: Any, theirs: Any) -> Any:
    ours = kind()
    copy_attributes(theirs, ours, "coef_", "intercept_")
    if kind is LinearSVC:
        ours.multilabel_ = False
    return ours


# Each class that has an equivalent in `sklearn.svm`, and what makes a fitted one from that.
_MAKERS: dict[type, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(BY_FORMULATION.values(), _fitted_kernel_estimator),
    **dict.fromkeys((LinearSVC, LinearSVR), _fitted_linear_estimator),
}
_OURS = {getattr(unpatched, kind.__name__): kind for kind in _MAKERS}


def _equivalent(theirs: Any) -> Any:
    kind = _OURS[type(theirs)]
    ours = _MAKERS[kind](kind, theirs) if hasattr(theirs, "intercept_") else kind()
    known = ours.get_params(deep=False)
    parameters = {
        name: value if callable(value) else deepcopy(value)
        for name, value in theirs.get_params(deep=False).items()
        if name in known and (name, value) != ("probability", "deprecated")
    }
    request_metadata(ours.set_params(**parameters), metadata_requests(theirs))
    return ours


def from_sklearn(model: Any) -> Any:
    """Return a copy of `model` with svmcache's estimators in place of those of `sklearn.svm`.

    Nothing is fitted again: the copy has the same model, and predicts faster.

    Parameters
    ----------
    model : object
        An SVM of scikit-learn, or a pipeline, search or other object that holds some at any depth.
        They may be fitted or not. Instances of their subclasses are left as they are.

    Returns
    -------
    copy : object
        svmcache's class of the same name, or the container's own type.

    Raises
    ------
    TypeError
        If there is no SVM to convert.

    Examples
    --------
    >>> import sklearn.svm
    >>> import svmcache
    >>> old = sklearn.svm.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> svmcache.from_sklearn(old).predict([[1.5], [3.5]]).tolist()
    [0, 1]
    """
    found = False

    def chosen(part: Any) -> bool:
        nonlocal found
        is_ours = isinstance(part, StoredEstimator) and isinstance(part, tuple(_OURS))
        found = found or is_ours or type(part) in _OURS
        return type(part) in _OURS

    copy = copy_replacing(model, chosen, _equivalent)
    if not found:
        names = ", ".join(kind.__name__ for kind in _OURS)
        raise TypeError(
            f"This {type(model).__name__} holds nothing that from_sklearn converts: {names} of "
            "sklearn.svm, and not their subclasses."
        )
    return copy
