"""Fitted scikit-learn estimators, for the exporters that know only those."""

from copy import deepcopy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from svmcache._base import KernelEstimator
from svmcache._linear import LinearModel
from svmcache._state import StoredEstimator

_KERNEL_CLASSES = {
    kind._impl: kind for kind in (svm.SVC, svm.NuSVC, svm.OneClassSVM, svm.SVR, svm.NuSVR)
}


def to_sklearn(model: Any) -> Any:
    """Return a fitted scikit-learn estimator that predicts as `model` does, and shares nothing.

    A kernel estimator becomes the class of the same name, and a linear one a `LinearSVC` or
    `LinearSVR`. A search gives its best estimator, and a pipeline is converted step by step.
    """
    if isinstance(model, Pipeline):
        steps = [
            (name, to_sklearn(step) if _holds_ours(step) else deepcopy(step))
            for name, step in model.steps
        ]
        return Pipeline(**model.get_params(deep=False) | {"steps": steps})
    if hasattr(model, "best_estimator_"):
        return to_sklearn(model.best_estimator_)
    if isinstance(model, StoredEstimator):
        check_is_fitted(model)
        if isinstance(model, KernelEstimator):
            return _kernel_twin(model)
        if isinstance(model, LinearModel):
            return _linear_twin(model)
    raise TypeError(f"to_sklearn has no equivalent of this {type(model).__name__} to give.")


def _holds_ours(step: Any) -> bool:
    return isinstance(getattr(step, "best_estimator_", step), StoredEstimator | Pipeline)


def _copy_attributes(model: Any, twin: Any, *names: str) -> None:
    for name in (*names, "classes_", "n_features_in_", "feature_names_in_", "n_iter_"):
        if hasattr(model, name):
            setattr(twin, name, deepcopy(getattr(model, name)))


def _linear_twin(model: Any) -> Any:
    twin = svm.LinearSVC() if is_classifier(model) else svm.LinearSVR()
    _copy_attributes(model, twin, "coef_", "intercept_")
    return twin


def _kernel_twin(model: Any) -> Any:
    model._check_arrays()
    kernel, twin = model.kernel_, _KERNEL_CLASSES[model._impl]()
    for name in twin.get_params().keys() & model.get_params().keys() - {"kernel", "probability"}:
        setattr(twin, name, deepcopy(getattr(model, name)))
    # scikit-learn predicts from these parameters, which may have been set anew since the fit.
    twin.kernel, twin.degree, twin.coef0 = (
        kernel.function or kernel.name,
        kernel.degree,
        kernel.coef0,
    )
    twin._gamma = kernel.gamma
    _copy_attributes(model, twin, "class_weight_", "fit_status_", "shape_fit_", "offset_")

    twin.support_ = np.array(model.support_, np.int32)
    twin._n_support = np.resize(model.n_support_, max(len(model.n_support_), 2)).astype(np.int32)
    twin._probA, twin._probB = (np.array(getattr(model, name, ())) for name in ("probA_", "probB_"))
    twin._effective_probability = bool(len(twin._probA))
    if twin._effective_probability:
        twin.probability = True
    vectors = model.support_vectors_
    if kernel.name == "callable":  # the kernel is called on the support vectors alone
        twin._BaseLibSVM__Xfit, vectors = deepcopy(vectors), np.empty((0, 0))
        twin.support_ = np.arange(len(twin.support_), dtype=np.int32)
        twin.shape_fit_ = twin.support_.shape
    coefficients = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
    twin.dual_coef_ = np.array(coefficients, np.float64, order="C")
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
