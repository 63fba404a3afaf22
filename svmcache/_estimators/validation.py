"""Checks on rows, labels and weights, shared by every estimator.

Plain arrays, and small data frames to predict on, take a short path, since scikit-learn's general
checks outlast a small fit. Anything else, and anything wrong, goes to scikit-learn, whose messages
users know. No input is written to.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import (
    assert_all_finite,
    check_array,
    check_random_state,
    column_or_1d,
    compute_class_weight,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from svmcache._engine import kernels
from svmcache._engine.bridge import canonical
from svmcache._engine.rows import Floats, Indices, Rows, to_scipy
from svmcache._engine.training import MAX_CLASSES

MAX_ROWS = 2**30 - 128
MAX_FEATURES = 2**31 - 128
MAX_TARGETS = 10_000
# Columns of mixed types pass through Python objects, which costs more than the checks beyond this.
_SMALL_FRAME = 2**14


def _is_plain(X: Any) -> bool:
    if type(X) is np.ndarray:
        laid_out = X.flags.c_contiguous
    else:
        laid_out = sp.issparse(X) and X.format == "csr"
    return laid_out and X.ndim == 2 and X.dtype in (np.float64, np.float32) and 0 not in X.shape


def _frame_values(estimator: BaseEstimator, X: Any) -> Floats | None:
    """The values of a small pandas frame that has the fitted columns, in order; or None."""
    if type(X) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
        return None
    (n_rows, width), names = X.shape, getattr(estimator, "feature_names_in_", None)
    if not 0 < n_rows * width <= _SMALL_FRAME or width != estimator.n_features_in_:
        return None
    with suppress(TypeError, ValueError):
        columns = X.columns.tolist()
        if set(map(type, columns)) == {int} if names is None else columns == list(names):
            values = X.to_numpy()
            if values.dtype.kind in "biufO":
                return np.ascontiguousarray(values, "f4" if values.dtype == "f4" else "f8")
    return None


def _check_limits(X: Any) -> None:
    shape = getattr(X, "shape", ())
    for size, limit, name in zip(
        shape, (MAX_ROWS, MAX_FEATURES), ("rows", "features"), strict=False
    ):
        if size > limit:
            raise ValueError(f"X has {size:,} {name}; the limit is {limit:,}.")


def check_rows(
    estimator: BaseEstimator, X: Any, *, reset: bool, finite: bool = True, ordered: bool = True
) -> Rows:
    """Return X as `Rows`, and record (`reset`) or check the estimator's feature count and names.

    Pass `finite=False` only when a later pass over the values calls `check_finite` on a fault.
    With `ordered=False` a CSR matrix's indices are left as they are, and unchecked.
    """
    _check_limits(X)
    if (
        _is_plain(X)
        and not hasattr(estimator, "feature_names_in_")
        and (reset or X.shape[1] == estimator.n_features_in_)
    ):
        if reset:
            estimator.n_features_in_ = X.shape[1]
    elif not reset and (values := _frame_values(estimator, X)) is not None:
        X = values
    else:
        X = validate_data(
            estimator,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            order="C",
            ensure_all_finite=False,
        )
    if ordered and type(X) is not np.ndarray and sp.issparse(X):
        X = to_scipy(canonical(X))
    if finite:
        check_finite(estimator, X)
    return X


@contextmanager
def rows_on_workers(estimator: Any, X: Any, client: Any) -> Iterator[Any]:
    """`check_rows` for a fit on a Dask array. The values are checked where they lie."""
    from svmcache._cluster.workers import DaskRows

    most_threads = estimator.n_jobs if (estimator.n_jobs or 0) > 0 else None
    with DaskRows(X, client, most_threads) as rows:
        _check_limits(rows)
        estimator.n_features_in_ = rows.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        yield rows


def as_sparse(X: Rows) -> Any:
    """In the container that scikit-learn is set to give."""
    return to_scipy(
        X, "csr_array" if get_config().get("sparse_interface") == "sparray" else "csr_matrix"
    )


def check_finite(estimator: BaseEstimator, X: Rows) -> None:
    """Raise on NaN or infinity, whatever scikit-learn's `assume_finite` says."""
    try:
        kernels.check_finite(X)
    except ValueError:
        assert_all_finite(X, input_name="X", estimator_name=type(estimator).__name__)
        raise


def _check_column(estimator: BaseEstimator, y: Any, n_rows: int) -> NDArray[Any]:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biufU"):
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(y)}]"
        )
    return y


def check_targets(estimator: BaseEstimator, y: Any, n_rows: int) -> Floats:
    """Return regression targets as finite float64."""
    y = np.ascontiguousarray(_check_column(estimator, y, n_rows), dtype=np.float64)
    if not np.isfinite(y).all():
        raise ValueError("Input y contains NaN or infinity.")
    return y


def check_target_columns(estimator: BaseEstimator, y: Any, n_rows: int) -> Floats:
    """`check_targets`, or a matrix of several."""
    y = y if y is None or hasattr(y, "shape") else np.asarray(y)
    if y is None or len(y.shape) != 2 or y.shape[1] < 2:
        return check_targets(estimator, y, n_rows)
    if y.shape[1] > MAX_TARGETS:
        raise ValueError(f"y has {y.shape[1]:,} columns; the limit is {MAX_TARGETS:,}.")
    y = check_array(y, dtype=np.float64, input_name="y")
    return np.column_stack([check_targets(estimator, column, n_rows) for column in y.T])


def encode_labels(estimator: BaseEstimator, y: Any, n_rows: int) -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, and each row's index among them."""
    y = _check_column(estimator, y, n_rows)
    kind = y.dtype.kind
    if kind not in "biuU" and not (
        kind == "f" and (check_targets(estimator, y, n_rows) == y.round()).all()
    ):
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
    if kind in "biuf" and len(y):  # two classes, the usual case, need no sorting
        low, high = y.min(), y.max()
        is_high = y == high
        if low < high and (is_high | (y == low)).all():
            return np.array([low, high]), is_high.astype(np.intp)
    classes = np.unique(y)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes in {n_rows:,} rows; the limit is {MAX_CLASSES:,}. "
            "The target looks continuous: use a regressor such as SVR."
        )
    return classes, classes.searchsorted(y)


def require_two_classes(classes: NDArray[Any]) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got {len(classes)} class"
        )


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31))


def check_weights(sample_weight: Any, n_rows: int) -> Floats:
    """Return a new array of row weights, in which negative ones count as zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_all_finite=False,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected {(n_rows,)}.")
    if not np.isfinite(weights).all():
        raise ValueError("Input sample_weight contains NaN or infinity.")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.maximum(weights, 0.0)


def balanced_weights(totals: NDArray[Any]) -> Floats:
    """Return the weights that even out the classes' `totals`, and 0 for a class without any."""
    return np.divide(totals.mean(), totals, np.zeros(len(totals)), where=totals > 0)


def class_weights(class_weight: Any, classes: NDArray[Any], labels: Indices) -> Floats:
    """Return one weight for each class, from None, "balanced" or a dict."""
    if class_weight is None:
        return np.ones(len(classes))
    weights = compute_class_weight(class_weight, classes=classes, y=classes[labels])
    if not np.isfinite(weights).all():
        raise ValueError("class_weight contains NaN or infinity.")
    return np.maximum(weights, 0.0)
