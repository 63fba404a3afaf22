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

from svmcache._base import KernelEstimator
from svmcache._linear import LinearModel
from svmcache._state import StoredEstimator, metadata_requests, request_metadata
from svmcache.io._portable import dense, portable_vectors

_PREDICTING = ("predict", "decision_function", "predict_proba", "score_samples")
_KERNEL_CLASSES = {
    kind._impl: kind for kind in (svm.SVC, svm.NuSVC, svm.OneClassSVM, svm.SVR, svm.NuSVR)
}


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
                    replacements[id(part)] = part, _twin(part)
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


def _twin(model: Any) -> Any:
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
        twin = _kernel_twin(model) if hasattr(model, "support_") else _kernel_template(model)
    elif isinstance(model, LinearModel):
        twin = _linear_twin(model)
    else:
        raise TypeError(f"to_sklearn has no equivalent of this {name} to give.")
    request_metadata(twin, metadata_requests(model))
    return twin


def _copy_attributes(model: Any, twin: Any, *names: str) -> None:
    for name in (*names, "classes_", "n_features_in_", "feature_names_in_", "n_iter_"):
        if hasattr(model, name):
            setattr(twin, name, deepcopy(getattr(model, name)))


def _linear_twin(model: Any) -> Any:
    twin = svm.LinearSVC() if is_classifier(model) else svm.LinearSVR()
    _copy_attributes(model, twin, "coef_", "intercept_")
    return twin


def _kernel_template(model: Any) -> Any:
    """The unfitted class of the same name, with the parameters that both have."""
    twin = _KERNEL_CLASSES[model._impl]()
    for name in twin.get_params().keys() & model.get_params().keys() - {"probability"}:
        setattr(twin, name, deepcopy(getattr(model, name)))
    # scikit-learn warns of any value that is given, False included.
    if getattr(model, "probability", False) is True and not hasattr(model, "support_"):
        twin.probability = True
    return twin


def _kernel_twin(model: Any) -> Any:
    model._check_arrays()
    kernel, twin = model.kernel_, _kernel_template(model)
    dual, vectors = portable_vectors(model)
    # scikit-learn predicts from these parameters, which may have been set anew since the fit.
    twin.kernel, twin.degree, twin.coef0 = (
        kernel.function or kernel.name,
        kernel.degree,
        kernel.coef0,
    )
    twin._gamma = kernel.gamma
    _copy_attributes(model, twin, "class_weight_", "fit_status_", "shape_fit_", "offset_")

    twin.support_ = np.array(dual.support, np.int32)
    twin._n_support = np.resize(dual.counts, max(len(dual.counts), 2)).astype(np.int32)
    twin._probA, twin._probB = (np.array(getattr(model, name, ())) for name in ("probA_", "probB_"))
    twin._effective_probability = bool(len(twin._probA))
    if twin._effective_probability:
        twin.probability = True
    if kernel.name == "callable":  # the kernel is called on the support vectors alone
        twin._BaseLibSVM__Xfit, vectors = deepcopy(vectors), np.empty((0, 0))
        twin.support_ = np.arange(len(twin.support_), dtype=np.int32)
        twin.shape_fit_ = twin.support_.shape
    twin.dual_coef_ = np.array(dense(dual.coefficients), np.float64, order="C")
    twin.intercept_ = np.array(model.intercept_, np.float64)
    if is_classifier(model) and len(model.classes_) == 1:
        raise ValueError("scikit-learn has no classifier of a single class.")
    sign = -1 if len(model.n_support_) == 2 else 1
    twin._dual_coef_, twin._intercept_ = sign * twin.dual_coef_, sign * twin.intercept_
    twin._sparse = sp.issparse(vectors)
    if twin._sparse:
        twin.support_vectors_, twin._dual_coef_ = _narrow_csr(vectors), _full_csr(twin._dual_coef_)
    else:
        twin.support_vectors_ = np.array(vectors, np.float64, order="C")
    return twin


def _narrow_csr(matrix: Any) -> sp.csr_matrix:
    """A copy with the 32-bit indices that scikit-learn's LIBSVM needs."""
    parts = (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
    return sp.csr_matrix(parts, shape=matrix.shape, dtype=np.float64, copy=True)


def _full_csr(array: Any) -> sp.csr_matrix:
    """Zeros are stored too, since scikit-learn reads the values as a dense array."""
    matrix = sp.csr_matrix(np.ones_like(array))
    matrix.data = array.ravel()
    return matrix
