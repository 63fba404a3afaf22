"""Fitted scikit-learn estimators, for the exporters that know only those."""

from copy import deepcopy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from svmcache._engine.rows import is_sparse
from svmcache._estimators.base import StoredEstimator
from svmcache._estimators.kernel import KernelEstimator
from svmcache._estimators.linear import LinearModel
from svmcache._estimators.linear_svm import LinearSVM
from svmcache._sklearn import (
    fill_svm,
    metadata_requests,
    request_metadata,
    turn_on_probability,
    unpatched,
)
from svmcache.io._copying import copy_attributes, copy_replacing
from svmcache.io._libsvm import KERNEL_TYPES
from svmcache.io._portable import portable
from svmcache.search._base import BaseSearch
from svmcache.svm import BY_FORMULATION

_PREDICTING = ("predict", "decision_function", "predict_proba", "score_samples")


def to_sklearn(model: Any) -> Any:
    """Return a copy of `model` that predicts as it does, with no estimator of svmcache inside.

    A kernel estimator becomes the class of the same name in scikit-learn, a linear one a
    `LinearSVC` or `LinearSVR`, and a fitted search its best estimator. Any other object keeps its
    type, and the estimators in it are converted at any depth, fitted or not.

    Parameters
    ----------
    model : object
        A fitted estimator of svmcache, or a pipeline or other object that holds some.

    Raises
    ------
    TypeError
        If an estimator has no equivalent.
    ValueError
        If scikit-learn lacks its kernel, or would change its predictions by rounding.

    Examples
    --------
    >>> import svmcache
    >>> model = svmcache.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> type(svmcache.to_sklearn(model)).__module__.partition(".")[0]
    'sklearn'
    """
    if isinstance(model, StoredEstimator):
        check_is_fitted(model)
        if isinstance(model, BaseSearch) and not model.refit:
            raise TypeError("to_sklearn has no equivalent of a search with refit=False to give.")
    return _converted(model)


def _converted(value: Any) -> Any:
    def chosen(part: Any) -> bool:
        return isinstance(part, StoredEstimator) or _is_refitted_search(part)

    return copy_replacing(value, chosen, _equivalent)


def _is_refitted_search(value: Any) -> bool:
    return type(value).__module__.startswith("sklearn.") and "best_estimator_" in getattr(
        value, "__dict__", ()
    )


def _equivalent(model: Any) -> Any:
    name = type(model).__name__
    for kind in type(model).__mro__:
        own = [method for method in _PREDICTING if method in vars(kind)]
        if own and kind.__module__.partition(".")[0] not in ("svmcache", "sklearn"):
            raise TypeError(f"to_sklearn has no equivalent of {name}, which has its own {own[0]}.")
    if hasattr(model, "best_estimator_"):
        return _converted(model.best_estimator_)
    for search in (model_selection.GridSearchCV, model_selection.RandomizedSearchCV):
        if isinstance(model, search):
            return search(**_converted(model.get_params(deep=False)))
    if isinstance(model, KernelEstimator):
        theirs = (
            _kernel_equivalent(model) if hasattr(model, "support_") else _kernel_template(model)
        )
    elif isinstance(model, LinearModel):
        theirs = _linear_equivalent(model)
    else:
        raise TypeError(f"to_sklearn has no equivalent of this {name} to give.")
    request_metadata(theirs, metadata_requests(model))
    return theirs


def _linear_equivalent(model: Any) -> Any:
    if getattr(model, "multilabel_", False):
        raise TypeError("to_sklearn has no equivalent of a LinearSVC fitted on a label matrix.")
    theirs = unpatched.LinearSVC() if is_classifier(model) else unpatched.LinearSVR()
    if isinstance(model, LinearSVM):
        theirs.set_params(**{name: deepcopy(getattr(model, name)) for name in theirs.get_params()})
    copy_attributes(model, theirs, "coef_", "intercept_")
    return theirs


def _kernel_template(model: Any) -> Any:
    """The unfitted class of the same name, with the parameters that both have."""
    kernel = model.kernel_["name"] if hasattr(model, "support_") else model.kernel
    if not callable(kernel) and kernel not in (*KERNEL_TYPES.values(), "callable"):
        raise ValueError(f"scikit-learn's SVMs have no {kernel} kernel. Use svmcache.save.")
    theirs = getattr(unpatched, BY_FORMULATION[model.formulation].__name__)()
    for name in theirs.get_params().keys() & model.get_params().keys() - {"probability"}:
        setattr(theirs, name, deepcopy(getattr(model, name)))
    # scikit-learn warns of any value that is given, False included.
    if getattr(model, "probability", False) is True and not hasattr(model, "support_"):
        turn_on_probability(theirs)
    return theirs


def _kernel_equivalent(estimator: Any) -> Any:
    model, theirs = portable(estimator.to_model(), estimator.tol), _kernel_template(estimator)
    if model.classes is None and len(model.intercepts) > 1:
        raise ValueError("scikit-learn's SVMs have one target. Use svmcache.save.")
    if model.classes is not None and len(model.classes) == 1:
        raise ValueError("scikit-learn has no classifier of a single class.")
    # scikit-learn predicts from these parameters, which may have been set anew since the fit.
    kernel, sign = model.kernel, -1 if len(model.counts) == 2 else 1
    theirs.kernel = kernel.function or kernel.name
    theirs.degree = kernel.degree
    theirs.coef0 = kernel.coef0
    copy_attributes(estimator, theirs, "class_weight_", "fit_status_", "shape_fit_", "offset_")
    theirs.support_ = model.support.astype(np.int32)
    theirs.dual_coef_, theirs.intercept_ = sign * model.coefficients, sign * model.intercepts
    if model.sigmoids is not None:
        turn_on_probability(theirs)
    if kernel.function and model.samples is None:  # it is called on the support vectors alone
        theirs.support_ = np.arange(len(model.support), dtype=np.int32)
        theirs.shape_fit_ = model.support.shape
    vectors: Any
    vectors = model.vectors if kernel.has_features else np.empty((0, 0))
    coefficients = model.coefficients.copy()
    if is_sparse(vectors):
        # scikit-learn's LIBSVM needs 32-bit indices, and reads the coefficients as a dense array.
        parts = vectors.data, vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
        vectors = sp.csr_matrix(parts, vectors.shape)
        coefficients = sp.csr_matrix(np.ones_like(coefficients))
        coefficients.data = model.coefficients.flatten()
    fill_svm(theirs, model, vectors.copy(), coefficients)
    return theirs
