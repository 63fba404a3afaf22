"""Fitted scikit-learn estimators, for the exporters that know only those."""

import io
import pickle
from copy import deepcopy
from types import FunctionType
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection, svm
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from svmcache._engine.rows import is_sparse
from svmcache._estimators.base import StoredEstimator
from svmcache._estimators.classes import BY_FORMULATION
from svmcache._estimators.kernel import KernelEstimator
from svmcache._estimators.linear import LinearModel
from svmcache._sklearn import fill_svm, metadata_requests, request_metadata, turn_on_probability
from svmcache.io._portable import portable

_PREDICTING = ("predict", "decision_function", "predict_proba", "score_samples")


def to_sklearn(model: Any) -> Any:
    """Return a copy of `model` that predicts as it does, with no estimator of svmcache inside.

    A kernel estimator becomes the class of the same name in scikit-learn, a linear one a
    `LinearSVC` or `LinearSVR`, and a fitted search its best estimator. Any other object keeps its
    type, and the estimators in it are converted at any depth, fitted or not.

    Raises TypeError if an estimator has no equivalent, and ValueError if scikit-learn's rounding
    would change its predictions.
    """
    if isinstance(model, StoredEstimator):
        check_is_fitted(model)
        if isinstance(model, model_selection.GridSearchCV) and not model.refit:
            raise TypeError("to_sklearn has no equivalent of a search with refit=False to give.")
    return _converted(model)


def _converted(value: Any) -> Any:
    """Copy by pickling, which visits every object inside and lets us put another in its place."""
    replacements: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its id unique

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if id(part) not in replacements:
                if isinstance(part, type | FunctionType):  # shared, since a lambda has no pickle
                    replacements[id(part)] = part, part
                elif isinstance(part, StoredEstimator) or _is_refitted_search(part):
                    replacements[id(part)] = part, _equivalent(part)
                else:
                    return None
            return id(part)

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return replacements[key][1]

    buffer = io.BytesIO()
    Writer(buffer).dump(value)
    buffer.seek(0)
    return Reader(buffer).load()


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
    if isinstance(model, model_selection.GridSearchCV):
        return model_selection.GridSearchCV(**_converted(model.get_params(deep=False)))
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


def _copy_attributes(model: Any, theirs: Any, *names: str) -> None:
    for name in (*names, "classes_", "n_features_in_", "feature_names_in_", "n_iter_"):
        if hasattr(model, name):
            setattr(theirs, name, deepcopy(getattr(model, name)))


def _linear_equivalent(model: Any) -> Any:
    theirs = svm.LinearSVC() if is_classifier(model) else svm.LinearSVR()
    _copy_attributes(model, theirs, "coef_", "intercept_")
    return theirs


def _kernel_template(model: Any) -> Any:
    """The unfitted class of the same name, with the parameters that both have."""
    theirs = getattr(svm, BY_FORMULATION[model.formulation].__name__)()
    for name in theirs.get_params().keys() & model.get_params().keys() - {"probability"}:
        setattr(theirs, name, deepcopy(getattr(model, name)))
    # scikit-learn warns of any value that is given, False included.
    if getattr(model, "probability", False) is True and not hasattr(model, "support_"):
        turn_on_probability(theirs)
    return theirs


def _kernel_equivalent(estimator: Any) -> Any:
    model, theirs = portable(estimator.to_model(), estimator.tol), _kernel_template(estimator)
    if model.classes is not None and len(model.classes) == 1:
        raise ValueError("scikit-learn has no classifier of a single class.")
    # scikit-learn predicts from these parameters, which may have been set anew since the fit.
    kernel, sign = model.kernel, -1 if len(model.counts) == 2 else 1
    theirs.kernel, theirs.degree, theirs.coef0 = (
        kernel.function or kernel.name,
        kernel.degree,
        kernel.coef0,
    )
    _copy_attributes(estimator, theirs, "class_weight_", "fit_status_", "shape_fit_", "offset_")
    theirs.support_ = model.support.astype(np.int32)
    theirs.dual_coef_, theirs.intercept_ = sign * model.coefficients, sign * model.intercepts
    if model.sigmoids is not None:
        turn_on_probability(theirs)
    if kernel.function and model.samples is None:  # it is called on the support vectors alone
        theirs.support_, theirs.shape_fit_ = (
            np.arange(len(model.support), dtype=np.int32),
            model.support.shape,
        )
    vectors: Any
    vectors, coefficients = (
        model.vectors if kernel.has_features else np.empty((0, 0)),
        model.coefficients.copy(),
    )
    if is_sparse(vectors):
        # scikit-learn's LIBSVM needs 32-bit indices, and reads the coefficients as a dense array.
        parts = vectors.data, vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
        vectors, coefficients = (
            sp.csr_matrix(parts, vectors.shape),
            sp.csr_matrix(np.ones_like(coefficients)),
        )
        coefficients.data = model.coefficients.flatten()
    fill_svm(theirs, model, vectors.copy(), coefficients)
    return theirs
