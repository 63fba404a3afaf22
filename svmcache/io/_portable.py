"""Support vectors from which LIBSVM, alone or inside scikit-learn, predicts what the model does.

LIBSVM adds up one kernel value for each support vector. Far from the origin, dot products are so
large that rounding swamps this sum. Its RBF predictions subtract the rows first, and are safe.
"""

from copy import copy
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from svmcache._columns import narrow, used_columns
from svmcache._problems import Dual, class_pairs
from svmcache._validation import Floats, Indices

_ERROR_ALLOWED = 1e-3  # of a classifier's margin, or of the spread of other decision values
_ROWS_CHECKED = 32
_VALUES_AT_ONCE = 2**22


def dense(array: Any) -> Floats:
    return array.toarray() if sp.issparse(array) else np.asarray(array)


def portable_vectors(model: Any) -> tuple[Dual, Any]:
    """The model's coefficients and support vectors, or a linear model's weights in their place.

    Raises ValueError if LIBSVM can predict from neither.
    """
    dual, kernel = model._dual(), model.kernel_.name
    if kernel not in ("linear", "poly", "sigmoid") or not len(dual.support) or _sum_holds(model):
        return dual, model.support_vectors_
    if kernel == "linear":
        return _one_vector_a_pair(dual), model.coef_
    raise ValueError(
        f"This model cannot be exported: its {kernel} kernel's values are so large that rounding "
        "would change the predictions. Centre and scale the features, and fit again."
    )


def _sum_holds(model: Any) -> bool:
    """Compare on the longest support vectors, where rounding is worst, and on a range of others."""
    vectors = model.support_vectors_
    narrowed = narrow(vectors, used_columns(vectors))
    narrowed = sp.csr_array(narrowed) if sp.issparse(narrowed) else narrowed
    by_length = (narrowed * narrowed).sum(axis=1).argsort()
    count = min(_ROWS_CHECKED, _VALUES_AT_ONCE // len(model.intercept_) + 1)
    rows = np.union1d(by_length[-count:], by_length[:: len(by_length) // count + 1])
    unnamed = copy(model)
    vars(unnamed).pop("feature_names_in_", None)
    ours, theirs = unnamed._decide(vectors[rows]), _kernel_sums(model, narrowed, rows)
    allowed = _ERROR_ALLOWED
    if not is_classifier(model):
        allowed = max(model.tol, _ERROR_ALLOWED * ours.std())
    return np.allclose(theirs, ours, rtol=1e-9, atol=allowed)


def _kernel_sums(model: Any, vectors: Any, rows: Indices) -> Floats:
    """LIBSVM's decision values at some of the support vectors."""
    kernel, coefficients = model.kernel_, dense(model.dual_coef_)
    values = dense(vectors @ vectors[rows].T)
    if kernel.name != "linear":
        values = kernel.gamma * values + kernel.coef0
        values = values**kernel.degree if kernel.name == "poly" else np.tanh(values)
    if len(model.intercept_) == 1:
        return (coefficients @ values).T + model.intercept_
    ends = np.cumsum(model.n_support_)[:-1]
    by_class = zip(np.hsplit(coefficients, ends), np.vsplit(values, ends), strict=True)
    sums = np.array([left @ right for left, right in by_class])
    first, second = class_pairs(len(model.n_support_))
    return (sums[first, second - 1] + sums[second, first]).T + model.intercept_


def _one_vector_a_pair(dual: Dual) -> Dual:
    """Each pair's weights belong to its first class, with coefficient 1 against the second."""
    n_classes = len(dual.counts)
    first, second = class_pairs(max(n_classes, 2))
    support = np.arange(len(first), dtype=np.int32)
    coefficients = np.zeros((max(n_classes - 1, 1), len(support)))
    coefficients[second - 1, support] = 1
    counts = np.bincount(first, minlength=n_classes).astype(np.int32)
    return Dual(support, counts, coefficients, dual.intercepts)
