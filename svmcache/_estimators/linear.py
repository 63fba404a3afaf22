"""What the linear estimators share: prediction from `coef_` and `intercept_`, and small helpers.

In training a model is one row of numbers for each one-vs-rest problem, the intercept last.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from svmcache._cluster import lazy_on_dask
from svmcache._engine import linear_core
from svmcache._engine.bridge import canonical
from svmcache._engine.rows import (
    Floats,
    Indices,
    Rows,
    batches,
    is_sparse,
    to_csr,
    to_scipy,
    without_empty_columns,
)
from svmcache._engine.threads import thread_count
from svmcache._estimators.base import N_JOBS, StoredEstimator, declared, parameter
from svmcache._estimators.validation import check_finite, check_rows, draw_seed

# float32 rows are widened to meet the weights, this many values at a time.
_WIDENED_VALUES = 2**18


def as_seed(random_state: Any) -> int:
    """Return an integer `random_state` as it is, and draw from any other kind."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return draw_seed(random_state)


def positive_labels(n_classes: int) -> Floats:
    """Return the class index that each one-vs-rest model sets against the others."""
    return np.ones(1) if n_classes == 2 else np.arange(n_classes, dtype=np.float64)


def narrowed(X: Rows) -> tuple[Rows, Indices | None]:
    """A CSR matrix with more columns than entries, on its used ones, and those; or X and None."""
    if not sp.issparse(X) or X.nnz >= X.shape[1]:
        return X, None
    narrow, columns = without_empty_columns(to_csr(X))
    return (
        (to_scipy(narrow), columns.astype(np.intp)) if X.nnz else (X[:, :1], np.zeros(1, np.intp))
    )


def dense_weights(coef: Any) -> Floats:
    """`coef_` with a row for each model, even after `sparsify`."""
    return np.atleast_2d(coef.toarray() if sp.issparse(coef) else coef)


def _dense_scores(estimator: Any, X: Rows, coef: Floats) -> Floats:
    scores = np.empty((len(X), len(coef)))
    values = X.size if X.dtype == coef.dtype else max(_WIDENED_VALUES, 64 * X.shape[1])
    # The sum of squares is the quickest pass that meets every value.
    if not math.isfinite(np.vdot(X, X)):
        check_finite(estimator, X)
    for part in batches(len(X), X.shape[1], values):
        np.matmul(X[part], coef.T, out=scores[part])
    return scores


@declared
class LinearModel(StoredEstimator):
    """An estimator whose scores are `X @ coef_.T + intercept_`."""

    fit_intercept: bool = parameter(True, "boolean")
    random_state: Any = parameter(None, "random_state")
    n_jobs: int | None = parameter(None, *N_JOBS)
    verbose: bool | int = parameter(False, "verbose")

    def _scores(self, X: Any) -> Floats:
        """Return an array of shape (rows, models)."""
        state = self.__dict__  # which a fit replaces, and never changes
        if "coef_" not in state:
            check_is_fitted(self, "coef_")
        X = check_rows(self, X, reset=False, finite=False, ordered=False)
        coef, is_dense = state["coef_"], isinstance(X, np.ndarray)
        if sp.issparse(coef):
            check_finite(self, X)
            scores = (X if is_dense else to_scipy(canonical(X))) @ coef.T
            scores = scores if is_dense else scores.toarray()
        else:
            coef = np.atleast_2d(coef)
            if is_dense:
                scores = _dense_scores(self, X, coef)
            else:
                # A sparse product costs about as much as eight dense ones.
                threads = thread_count(self.n_jobs, 8 * X.data.size * len(coef))
                scores = linear_core.sparse_scores(X, coef, threads)
                # Every value reaches a score, even through a weight of zero.
                if not np.isfinite(scores[:, 0]).all():
                    check_finite(self, X)
        scores += state["intercept_"]
        return scores

    def _model_count(self) -> int:
        return 1

    def _restore(self) -> None:
        if not any(name.endswith("_") for name in vars(self)):
            return
        width, count = self.n_features_in_, self._model_count()
        names = getattr(self, "feature_names_in_", None)
        self._require_stored(
            isinstance(width, Integral) and (names is None or names.shape == (width,)),
            "its features are wrong",
        )
        coef = canonical(self.coef_) if sp.issparse(self.coef_) else np.atleast_2d(self.coef_)
        # As in scikit-learn, LinearSVC and LinearSVR without an intercept have the number 0.
        intercept = (
            np.full(count, self.intercept_) if type(self.intercept_) is float else self.intercept_
        )
        for array, shape in ((coef, (count, width)), (intercept, (count,))):
            values: Any = array.data if is_sparse(array) else array
            sound = array.shape == shape and values.dtype.kind == "f" and np.isfinite(values).all()
            self._require_stored(sound, "its weights are not finite, or disagree in shape")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearClassifier(ClassifierMixin, LinearModel):
    """One linear model for two classes, or one for each class against the rest."""

    def _model_count(self) -> int:
        return len(positive_labels(len(self.classes_.tolist())))

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """Return scores of shape (rows,), positive for `classes_[1]`, or (rows, classes)."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @lazy_on_dask
    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the highest score for each row."""
        scores = self.decision_function(X)
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))
