"""Support vectors from which LIBSVM, alone or inside scikit-learn, predicts what the model does.

LIBSVM adds up one kernel value for each support vector. Far from the origin, dot products are so
large that rounding swamps this sum. Its RBF predictions subtract the rows first, and are safe.
"""

from dataclasses import replace

import numpy as np

from svmcache._engine.kernels import PRECOMPUTED
from svmcache._engine.model import KernelModel, class_pairs
from svmcache._engine.rows import is_sparse, row_of_entries, take

_ERROR_ALLOWED = 1e-3  # of a classifier's margin, or of the spread of other decision values
_LEAST_SPREAD = 1e-9  # so that a constant model may still round
_ROWS_CHECKED = 32
_VALUES_AT_ONCE = 2**22


def portable(model: KernelModel, tol: float) -> KernelModel:
    """The model, or a linear one with its weights as support vectors.

    Raises ValueError if LIBSVM can predict from neither.
    """
    name = model.kernel.name
    if (
        name not in ("linear", "poly", "sigmoid")
        or not len(model.support)
        or _sum_holds(model, tol)
    ):
        return model
    if name == "linear":
        return _one_vector_a_pair(model)
    raise ValueError(
        f"This model cannot be exported: its {name} kernel's values are so large that rounding "
        "would change the predictions. Centre and scale the features, and fit again."
    )


def _sum_holds(model: KernelModel, tol: float) -> bool:
    """Compare on the longest support vectors, where rounding is worst, and on a range of others."""
    vectors, total = model.vectors, len(model.support)
    if is_sparse(vectors):
        by_length = np.bincount(row_of_entries(vectors), vectors.data**2, total).argsort()
    else:
        by_length = np.einsum("ij,ij->i", vectors, vectors).argsort()
    count = min(_ROWS_CHECKED, _VALUES_AT_ONCE // len(model.intercepts) + 1)
    rows = take(vectors, np.concatenate([by_length[-count:], by_length[:: total // count + 1]]))
    ours, values = model.decisions(rows, 1), model.kernel_values(rows, 1)
    summed = replace(
        model, kernel=PRECOMPUTED, n_features=total, support=np.arange(total), weights=None
    )
    # Each kernel value is also moved by as much as another order of its own sum would move it.
    values *= 1 + np.resize([1, 1, -1, 1, -1, -1, -1], values.shape) * 2.0**-52
    spread = ours.std()
    if model.formulation.endswith("svr"):  # whose fit tightens tol in the same way
        tol *= np.clip(spread, _LEAST_SPREAD, 1)
    allowed = _ERROR_ALLOWED if model.classes is not None else max(tol, _ERROR_ALLOWED * spread)
    return np.allclose(summed.decisions(values, 1), ours, rtol=1e-9, atol=allowed)


def _one_vector_a_pair(model: KernelModel) -> KernelModel:
    """Each pair's weights belong to its first class, with coefficient 1 against the second."""
    n_classes = len(model.counts)
    first, second = class_pairs(max(n_classes, 2))
    support = np.arange(len(first), dtype=np.int32)
    coefficients = np.zeros((max(n_classes - 1, 1), len(support)))
    coefficients[second - 1, support] = 1
    counts = np.bincount(first, minlength=n_classes).astype(np.int32)
    return replace(
        model,
        support=support,
        counts=counts,
        coefficients=coefficients,
        vectors=model.linear_weights(),
        weights=None,
    )
