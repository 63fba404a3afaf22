"""What the linear estimators share: prediction from `coef_` and `intercept_`, and small helpers.

In training a model is one row of numbers for each one-vs-rest problem, the intercept last.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from svmcache._bridge import Matrix
from svmcache._indices import used_indices
from svmcache._state import StoredEstimator
from svmcache._validation import Floats, Indices, Rows, check_rows

# float32 rows are widened to meet the weights, this many values at a time.
_WIDENED_VALUES = 2**18


def draw_seed(random_state: Any) -> int:
    """Return an integer `random_state` as it is, and draw from any other kind."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def positive_labels(n_classes: int) -> Floats:
    """Return the class index that each one-vs-rest model sets against the others."""
    return np.ones(1) if n_classes == 2 else np.arange(n_classes, dtype=np.float64)


def without_empty_columns(X: Rows) -> tuple[Rows, Indices | None]:
    """Narrow a CSR matrix that has more columns than entries to the columns that it uses.

    Returns the matrix and those columns, or X and None.
    """
    if not sp.issparse(X) or X.nnz >= X.shape[1]:
        return X, None
    indices = X.indices[: X.nnz]
    if not X.nnz:
        columns = np.zeros(1, np.intp)
    else:
        columns, indices = used_indices(indices, X.shape[1])
    shape = X.shape[0], len(columns)
    return sp.csr_array((X.data[: X.nnz], indices, X.indptr), shape=shape), columns.astype(np.intp)


class LinearModel(StoredEstimator):
    """An estimator whose scores are `X @ coef_.T + intercept_`."""

    coef_: Floats
    intercept_: Floats
    n_features_in_: int

    def _scores(self, X: Any) -> Floats:
        """Return an array of shape (rows, models)."""
        check_is_fitted(self, "coef_")
        X = check_rows(self, X, reset=False)
        coef = np.atleast_2d(self.coef_)
        if sp.issparse(X):
            Matrix(X)  # refuses indices out of range, which SciPy would follow
            # SciPy copies the weights of several models.
            X, columns = without_empty_columns(X) if len(coef) > 1 else (X, None)
            return X @ (coef if columns is None else coef[:, columns]).T + self.intercept_
        scores = np.empty((len(X), len(coef)))
        block = len(X) if X.dtype == coef.dtype else max(64, _WIDENED_VALUES // X.shape[1])
        for start in range(0, len(X), block):
            np.matmul(X[start : start + block], coef.T, out=scores[start : start + block])
        scores += self.intercept_
        return scores

    def _model_count(self) -> int:
        return 1

    def _restore(self) -> None:
        if hasattr(self, "coef_"):
            shape = self._model_count(), self.n_features_in_
            if np.atleast_2d(self.coef_).shape != shape or np.shape(self.intercept_) != shape[:1]:
                raise ValueError("The stored model is damaged: its arrays disagree in shape.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearClassifier(ClassifierMixin, LinearModel):
    """One linear model for two classes, or one for each class against the rest."""

    classes_: NDArray[Any]

    def _model_count(self) -> int:
        return len(positive_labels(len(self.classes_)))

    def decision_function(self, X: Any) -> Floats:
        """Return scores of shape (rows,), positive for `classes_[1]`, or (rows, classes)."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the highest score for each row."""
        scores = self.decision_function(X)
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))
