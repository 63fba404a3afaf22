"""What LinearSVC and LinearSVR share: the fit around the solver."""

import math
import time
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

from svmcache._cluster import client_for, computed
from svmcache._engine import linear_core
from svmcache._engine.bridge import canonical
from svmcache._engine.linear_training import (
    LinearProblems,
    LinearSettings,
    start_from_sample,
    train_linear,
    warning_for,
)
from svmcache._engine.rows import Floats, Indices, Rows, to_scipy
from svmcache._engine.threads import thread_count
from svmcache._estimators.autolog import autologged
from svmcache._estimators.base import POSITIVE, all_or_nothing, declared, parameter
from svmcache._estimators.linear import LinearModel, dense_weights, narrowed
from svmcache._estimators.validation import check_finite, check_rows, check_weights, rows_on_workers
from svmcache._sklearn import Interval, StrOptions


def _overflows(X: Rows) -> bool:
    values = X.data if sp.issparse(X) else X
    return (
        isinstance(values, np.ndarray)
        and values.size > 0
        and max(values.max(), -values.min()).item() > 1e150
    )


def row_costs(C: float, sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.broadcast_to(float(C), n_rows)
    return C * check_weights(sample_weight, n_rows)


@declared
class LinearSVM(LinearModel):
    dual: bool | str = parameter("auto", "boolean", StrOptions({"auto"}))
    tol: float = parameter(1e-4, POSITIVE)
    C: float = parameter(1.0, POSITIVE)
    verbose: bool | int = parameter(0, "verbose")
    max_iter: int = parameter(1000, Interval(Integral, 0, None, closed="left"))
    max_time: float | None = parameter(None, None, Interval(Real, 0, None, closed="right"))
    warm_start: bool = parameter(False, "boolean")
    penalize_intercept: bool = parameter(True, "boolean")
    intercept_scaling: float = parameter(1.0, POSITIVE)

    _regression: ClassVar[bool]

    @autologged
    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            C-ordered arrays and CSR matrices of float32 or float64 are read in place.
            With an active Dask client, a Dask array is fitted on the workers that hold it.
        y : array of shape (n_samples,)
            For LinearSVC, also a 0/1 matrix of shape (n_samples, n_labels).
        sample_weight : array of shape (n_samples,), default=None
            Multiplies C for each row. Rows of zero or negative weight take no part.
        """
        began = time.perf_counter()
        if client := client_for(X):
            with rows_on_workers(self, X, client) as rows:
                y, sample_weight = computed(y, sample_weight)
                self._fit(rows, None, y, sample_weight, is_remote=True)
        else:
            X = check_rows(self, X, reset=True, finite=False, ordered=False)
            if sp.issparse(X) and linear_core.repeats_an_index(X, thread_count(self.n_jobs)):
                X = to_scipy(canonical(X))
            self._fit(*narrowed(X), y, sample_weight)
        self.fit_report_.seconds = time.perf_counter() - began
        return self

    def _fit(
        self, X: Rows, columns: Indices | None, y: Any, sample_weight: Any, is_remote: bool = False
    ) -> None:
        """X has only the `columns`, unless they are None."""
        free = self.fit_intercept and not self.penalize_intercept
        constant = 1.0 if free else float(self.intercept_scaling) * self.fit_intercept
        limits = self.tol, self.max_iter, self.max_time or math.inf
        settings = LinearSettings(
            self._regression,
            False,
            constant,
            free,
            *limits,
            thread_count(self.n_jobs),
            bool(self.verbose),
        )
        problems, settings = self._problems(X, y, sample_weight, settings)
        start = self._start(problems.n_models, columns, constant)
        if start is None:
            start = start_from_sample(problems, settings, is_remote)
        solve: Callable[..., Any] = linear_core.fit
        if is_remote:
            from svmcache._cluster.linear_fit import fit_on_workers

            solve = fit_on_workers
        fit = train_linear(problems, settings, start, type(self).__name__, solve)
        report = fit.report()
        if report["status"] == "not_finite" or (
            report["status"] == "precision_limit" and _overflows(X)
        ):
            if is_remote:
                X.check_finite()
            else:
                check_finite(self, X)
            raise ValueError(
                "The objective overflows float64 on this data. Lower C, or rescale the data."
            )
        if warning := warning_for(report, settings):
            warnings.warn(warning, ConvergenceWarning, stacklevel=5)
        weights = fit.weights[:-1]
        if columns is not None:
            weights = np.zeros((self.n_features_in_, problems.n_models))
            weights[columns] = fit.weights[:-1]
        self.coef_ = weights.T
        self.intercept_ = constant * fit.weights[-1] if self.fit_intercept else 0.0
        self._finish(problems, report)
        self.n_iter_ = report["n_iter"]
        self.fit_report_ = Bunch(**report)

    def _problems(
        self, X: Rows, y: Any, sample_weight: Any, settings: LinearSettings
    ) -> tuple[LinearProblems, LinearSettings]:
        """Check y and the weights, and add the loss and the penalty to the settings."""
        raise NotImplementedError

    def _finish(self, problems: LinearProblems, report: dict[str, Any]) -> None:
        """Adjust `coef_`, `intercept_` and the report."""

    def _start(self, n_models: int, columns: Indices | None, constant: float) -> Floats | None:
        """The last fit's weights as the solver takes them, if they are wanted and of this shape."""
        if not (self.warm_start and "coef_" in vars(self)):
            return None
        coef = dense_weights(self.coef_)
        if coef.shape != (n_models, self.n_features_in_):
            return None
        coef = coef if columns is None else coef[:, columns]
        start = np.empty((coef.shape[1] + 1, n_models))
        start[:-1], start[-1] = coef.T, self.intercept_ / constant if constant else 0.0
        return start if np.isfinite(start).all() else None
