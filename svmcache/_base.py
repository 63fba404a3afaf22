"""What the five kernel estimators share: the course of a fit, and prediction from fitted state."""

import operator
import time
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from svmcache._config import CONSTRAINTS, Settings, check_parameters, settings_of
from svmcache._kernels import KernelData, check_samples, prepare
from svmcache._model import Model, check_model
from svmcache._problems import Dual, Solutions, Task, to_dual, to_starts
from svmcache._starts import follow_C
from svmcache._state import StoredEstimator
from svmcache._threads import thread_count
from svmcache._training import conclude, solve
from svmcache._validation import Floats, Rows, check_rows


def _as_sparse(X: Any) -> Rows:
    container = sp.csr_array if get_config()["sparse_interface"] == "sparray" else sp.csr_matrix
    return container(X, dtype=np.float64)


class KernelEstimator(StoredEstimator):
    _impl: str  # the formulation
    _parameter_constraints = CONSTRAINTS
    _transient = ("_laid_out",)

    kernel: Any
    n_jobs: int | None
    verbose: bool | int
    warm_start: bool
    _fitted_C: float

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update(
            {name: arguments[name] for name in arguments.keys() & CONSTRAINTS.keys()}
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            For `kernel="precomputed"`, the kernel matrix; for a callable kernel, any sequence.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), default=None
            Multiplies each row's bound. Rows of zero or negative weight take no part.
        """
        self._fit(X, y, sample_weight)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        began = time.perf_counter()
        check_parameters(self)
        settings = settings_of(self)
        with self._all_or_nothing():
            last = self._last_solution() if self.warm_start else None
            data = prepare(self, X, settings.threads)
            task = self._pose(y, sample_weight, data.n_rows)
            starts = None
            if last is not None and len(last.counts) == (
                1 if task.classes is None else len(task.classes)
            ):
                bounds = min(self._fitted_C, 1e100) * task.weights
                starts = follow_C(to_starts(last, data.n_rows), bounds, settings.C / self._fitted_C)
            (solutions,) = solve(data, [task], settings, starts, self.verbose)
            self.fit_report_ = conclude(data, task, settings, solutions)
            self._adopt(data, task, settings, solutions)
            self.fit_report_["seconds"] = time.perf_counter() - began

    def _pose(self, y: Any, sample_weight: Any, n_rows: int) -> Task:
        raise NotImplementedError

    def _last_solution(self) -> Dual | None:
        if "support_" not in vars(self):
            return None
        self._check_arrays()
        return self._dual()

    def _adopt(
        self, data: KernelData, task: Task, settings: Settings, solutions: Solutions
    ) -> None:
        """Set the fitted attributes."""
        dual = to_dual(task, solutions)
        self.support_, self.n_support_, self.dual_coef_, self.intercept_ = dual
        self.kernel_ = data.kernel
        vectors = data.vectors(dual.support)
        if data.matrix is not None and isinstance(vectors, np.ndarray):
            vectors = vectors.astype(np.float64, copy=False)
        elif data.matrix is not None:
            vectors, self.dual_coef_ = _as_sparse(vectors), _as_sparse(dual.coefficients)
        self.support_vectors_ = vectors
        steps = solutions.reports["n_iter"]
        self.n_iter_ = int(steps[0]) if task.classes is None else steps.copy()
        self.fit_status_ = int(self.fit_report_["status"] != "converged")
        self.shape_fit_ = getattr(data.X, "shape", (data.n_rows,))
        self._fitted_C = float(settings.C)
        self._laid_out: list[Any] = [None]

    def _dual(self) -> Dual:
        return Dual(self.support_, self.n_support_, self.dual_coef_, self.intercept_)

    def _check_arrays(self) -> None:
        n_features = getattr(self, "n_features_in_", None)
        check_model(
            self.kernel_, self._dual(), self.support_vectors_, n_features, type(self).__name__
        )

    def _restore(self) -> None:
        if "support_" in vars(self):
            self._laid_out = [None]

    def _model(self) -> Model:
        """The fitted arrays laid out for prediction, which is done again if one is replaced."""
        if "support_" not in vars(self):
            check_is_fitted(self, "support_")
        parts: tuple[Any, ...] = (
            *self._dual(),
            self.kernel_,
            self.support_vectors_,
            vars(self).get("n_features_in_"),
        )
        parts += tuple(map(vars(self).get, ("classes_", "probA_", "probB_")))
        sizes = (np.shape(self.intercept_), np.asarray(self.n_support_).tobytes())
        known = self._laid_out[0]
        if known is None or not all(map(operator.is_, parts, known[0])) or sizes != known[1]:
            self._check_arrays()
            model = Model(
                self.kernel_, self._dual(), self.support_vectors_, thread_count(self.n_jobs)
            )
            known = self._laid_out[0] = (parts, sizes, model)
        return known[2]

    def _query(self, X: Any) -> tuple[Any, Floats, int]:
        """The arguments of a model's methods, for rows to predict."""
        if self.kernel_["name"] == "callable":
            X = check_samples(X)[0]
        else:
            X = check_rows(self, X, reset=False)
            if not isinstance(X, np.ndarray) and not sp.issparse(self.support_vectors_):
                name = type(self).__name__
                raise ValueError(f"cannot use sparse input in {name!r} trained on dense data")
        return X, np.ascontiguousarray(self.intercept_, dtype=np.float64), thread_count(self.n_jobs)

    def _decide(self, X: Any) -> Floats:
        return self._model().decide(*self._query(X))

    def _vote(self, X: Any) -> Any:
        return self._model().vote(*self._query(X))

    @property
    def coef_(self) -> Rows:
        """The weight of each feature in each decision function, for the linear kernel."""
        if "kernel_" not in vars(self) or self.kernel_["name"] != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel, after fit")
        sparse = sp.issparse(self.support_vectors_)
        weights = self._model().linear_weights(len(self.intercept_), sparse)
        weights = _as_sparse(weights) if sparse else weights
        (weights.data if sparse else weights).flags.writeable = False
        return weights

    @property
    def _gamma(self) -> float:
        """Where code written for scikit-learn looks for the value of `gamma="scale"`."""
        return self.kernel_["gamma"]
