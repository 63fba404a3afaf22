"""What the five kernel estimators share. Each holds a `KernelModel`, and shows it as attributes."""

import math
import operator
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, Tags, indexable
from sklearn.utils.validation import check_is_fitted

from svmcache._cluster import client_for, computed, lazy_on_dask
from svmcache._engine import core
from svmcache._engine.fitting import train
from svmcache._engine.kernels import Kernel, NotFiniteError, TrainingSet, training_set
from svmcache._engine.model import KernelModel
from svmcache._engine.reports import Settings
from svmcache._engine.rows import Rows, count_rows, freeze, is_sparse, to_dense
from svmcache._engine.schema import MODEL_ATTRIBUTES, MODEL_FIELDS, model_from
from svmcache._engine.threads import thread_count
from svmcache._estimators.autolog import autologged
from svmcache._estimators.base import (
    N_JOBS,
    NOT_NEGATIVE,
    POSITIVE,
    FittedAttribute,
    StoredEstimator,
    all_or_nothing,
    declared,
    parameter,
)
from svmcache._estimators.validation import (
    as_sparse,
    check_finite,
    check_rows,
    check_weights,
    draw_seed,
    rows_on_workers,
)
from svmcache._sklearn import Interval, StrOptions


class _Held(NamedTuple):
    """A model, and the attributes that showed it when they were last compared with it."""

    model: KernelModel
    attributes: tuple[Any, ...]
    intercepts: bytes  # the one array that users may write to


# Seeding one of NumPy's generators outlasts a small fit.
_remembered_seed = lru_cache(maxsize=16)(draw_seed)


def _samples(X: Any) -> Any:
    """A callable kernel's input may be any sequence."""
    X = () if isinstance(X, str) else indexable(X)[0]
    if not count_rows(X):
        raise ValueError("X must be a sequence with at least one sample.")
    return X


@declared
class KernelEstimator(StoredEstimator):
    kernel: str | Callable[[Any, Any], Any] = parameter(
        "rbf", StrOptions(set(core.KERNELS) - {"callable"}), callable
    )
    degree: int = parameter(3, Interval(Integral, 0, None, closed="left"))
    gamma: str | float = parameter("scale", StrOptions({"scale", "auto"}), NOT_NEGATIVE)
    coef0: float = parameter(0.0, Interval(Real, None, None, closed="neither"))
    tol: float = parameter(1e-3, POSITIVE)
    shrinking: bool = parameter(True, "boolean")
    cache_size: float = parameter(200, POSITIVE)
    verbose: bool | int = parameter(False, "verbose")
    max_iter: int = parameter(-1, Interval(Integral, -1, None, closed="left"))
    n_jobs: int | None = parameter(None, *N_JOBS)
    precision: str = parameter("auto", StrOptions({"auto", "float64"}))
    working_set_size: str | int = parameter(
        "auto", StrOptions({"auto"}), Interval(Integral, 2, None, closed="left")
    )
    max_time: float | None = parameter(None, None, Interval(Real, 0, None, closed="right"))
    warm_start: bool = parameter(False, "boolean")

    formulation: ClassVar[str]
    n_support_ = FittedAttribute()
    _stored_names = {"model": "_model_fields"}
    _transient = ("_held",)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        tags.input_tags.positive_only = (
            isinstance(self.kernel, str) and self.kernel in core.NO_NEGATIVES
        )
        return tags

    @autologged
    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            For `kernel="precomputed"`, the kernel matrix; for a callable kernel, any sequence.
            With an active Dask client, a Dask array is fitted on the workers that hold it.
        y : array of shape (n_samples,)
            A regressor also takes shape (n_samples, n_targets).
        sample_weight : array of shape (n_samples,), default=None
            Multiplies each row's bound. Rows of zero or negative weight take no part.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        began, settings = time.perf_counter(), self.solver_settings()
        last = self.to_model() if self.warm_start and "support_" in vars(self) else None
        if client := client_for(X):
            return self._fit_on_cluster(client, X, y, sample_weight, settings, last, began)
        return self.fit_checked(
            self.training_set(X, y, sample_weight, settings), settings, last, began
        )

    def _fit_on_cluster(
        self, client: Any, X: Any, y: Any, sample_weight: Any, settings: Settings, *rest: Any
    ) -> Self:
        from svmcache._cluster.kernel_fit import check_settings, remote_training_set

        check_settings(self._kernel(), settings)
        with rows_on_workers(self, X, client) as rows:
            fields = self._by_row(rows, *computed(y, sample_weight))
            data = remote_training_set(rows, self._kernel(), settings)._replace(**fields)
            return self.fit_checked(data, settings, *rest)

    # A fit in three steps, for a search that shares the second among many fits.

    def solver_settings(self) -> Settings:
        """The parameters as the engine takes them."""
        return Settings(
            self.formulation,
            getattr(self, "C", 1.0),
            getattr(self, "nu", 0.0),
            getattr(self, "epsilon", 0.0),
            self.tol,
            self.max_iter,
            self.max_time or math.inf,
            cache_bytes=float(self.cache_size) * 2**20,
            working_set_size=0 if self.working_set_size == "auto" else int(self.working_set_size),
            shrinking=self.shrinking,
            force_double=self.precision == "float64",
            threads=thread_count(self.n_jobs),
            verbose=bool(self.verbose),
        )

    def training_set(self, X: Any, y: Any, sample_weight: Any, settings: Settings) -> TrainingSet:
        """Check the data, and set the attributes that it alone decides."""
        kernel = self._kernel()
        if kernel.function:
            X = _samples(X)
            for stale in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(stale, None)
        elif self.kernel == "precomputed" and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        else:
            X = check_rows(self, X, reset=True, finite=False)
        fields = self._by_row(X, y, sample_weight)
        try:
            data = training_set(X, kernel, settings.threads, settings.cache_bytes)
        except NotFiniteError:
            check_finite(self, X)  # in scikit-learn's words
            raise
        return data._replace(**fields)

    def _kernel(self) -> Kernel:
        function = self.kernel if callable(self.kernel) else None
        kernel = Kernel(
            "callable" if function else str(self.kernel),
            self.gamma,  # type: ignore[arg-type]
            int(self.degree),
            float(self.coef0),
            function,
        )
        return kernel if kernel.has_features else kernel._replace(gamma=0.0)

    def _by_row(self, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        """The fields of a `TrainingSet` that come from y and the weights."""
        self.shape_fit_ = getattr(X, "shape", (count_rows(X),))
        fields = self._targets(y, count_rows(X))
        weights = check_weights(sample_weight, count_rows(X)) * fields.pop("class_weights", 1)
        return fields | {"weights": weights}

    def _targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        """The fields of a `TrainingSet` that come from y, and any `class_weights` by row."""
        return {}

    def fit_checked(
        self, data: TrainingSet, settings: Settings, last: KernelModel | None, began: float
    ) -> Self:
        """Fit in place, starting from the `last` model. `began` is by `time.perf_counter`."""
        seed = None
        if self.wants_probabilities():
            state = self.random_state
            seed = (_remembered_seed if isinstance(state, Integral) else draw_seed)(state)
        fit, warning = train(data, settings, last, seed)
        if warning:
            warnings.warn(warning, ConvergenceWarning, stacklevel=6)
        names, steps = vars(self).get("feature_names_in_"), fit.problems["n_iter"]
        self._show(fit.model if names is None else replace(fit.model, feature_names=names))
        self.n_iter_ = int(steps[0]) if data.classes is None and len(steps) == 1 else steps.copy()
        self.fit_status_ = int(warning is not None)
        self.fit_report_ = Bunch(**fit.report(), seconds=time.perf_counter() - began)
        return self

    def wants_probabilities(self) -> bool:
        """Parameters copied from scikit-learn carry its default, "deprecated", which means no."""
        return getattr(self, "probability", False) not in (False, "deprecated")

    @classmethod
    def from_model(cls, model: KernelModel) -> Self:
        """A fitted estimator of a model from elsewhere, with the default training parameters."""
        self = cls(kernel=model.kernel.name, **model.kernel.parameters)  # type: ignore[arg-type]
        if model.feature_names is not None:
            self.feature_names_in_ = model.feature_names
        self._show(model)
        self.shape_fit_ = (
            model.n_features if model.kernel.name == "precomputed" else len(model.support),
            model.n_features,
        )
        self.n_iter_, self.fit_status_, self.fit_report_ = 0, 0, Bunch(status="loaded")
        if model.classes is not None:
            self.probability = model.sigmoids is not None
            self.class_weight_ = np.ones(len(model.classes))
            self.n_iter_ = np.zeros(len(model.intercepts), np.int64)
        return self

    def _show(self, model: KernelModel) -> None:
        """Set the attributes, in scikit-learn's signs: of two classes the second is above zero."""
        flips = len(model.counts) == 2
        vectors, coefficients = model.vectors, -model.coefficients if flips else model.coefficients
        if model.kernel.has_features and is_sparse(vectors):
            vectors, coefficients = as_sparse(vectors), as_sparse(coefficients)
        freeze(coefficients)
        self.support_, self.n_support_, self.support_vectors_ = model.support, model.counts, vectors
        self.dual_coef_, self.intercept_ = coefficients, model.intercepts * (-1 if flips else 1)
        self.kernel_ = Bunch(**model.kernel._asdict())
        if model.n_features is not None:
            self.n_features_in_ = model.n_features
        if model.classes is not None:
            self.classes_ = model.classes
            self.probA_, self.probB_ = (
                np.empty((2, 0)) if model.sigmoids is None else model.sigmoids
            )
        self._model_fields = {name: getattr(model, name) for name in MODEL_FIELDS}
        self._held = _Held(
            model, tuple(map(vars(self).get, MODEL_ATTRIBUTES)), self.intercept_.tobytes()
        )

    def to_model(self) -> KernelModel:
        """The fitted model, as the attributes now describe it."""
        state = self.__dict__
        held, attributes = state.get("_held"), tuple(map(state.get, MODEL_ATTRIBUTES))
        if held is None:
            check_is_fitted(self, "support_")
        intercepts = np.asarray(state.get("intercept_")).tobytes()
        if (
            held
            and intercepts == held.intercepts
            and all(map(operator.is_, attributes, held.attributes))
        ):
            return held.model
        fields = state.get("_model_fields", {})
        if held and not all(map(operator.is_, attributes[:4], held.attributes)):
            # The weights stood for other arrays.
            fields = state["_model_fields"] = fields | {"weights": None}
        model = model_from(self.formulation, state | {"model": fields}, type(self).__name__)
        state["_held"] = _Held(model, attributes, intercepts)
        return model

    def _restore(self) -> None:
        if any(name in vars(self) for name in MODEL_ATTRIBUTES[:5]):
            self.__dict__.setdefault("support_", None)
            self._show(self.to_model())

    def _query(self, X: Any) -> tuple[KernelModel, Rows, int]:
        """The model, the checked rows and the threads, all as they were at one moment."""
        now = object.__new__(type(self))
        now.__dict__ = self.__dict__  # which a fit replaces, and never changes
        model = now.to_model()
        X = (
            _samples(X)
            if model.kernel.function
            else check_rows(now, X, reset=False, finite=model.needs_finite_rows(X))
        )
        if is_sparse(X) and not (model.kernel.function or is_sparse(model.vectors)):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        # The kernel function costs about as much as 32 products.
        width = math.inf if model.kernel.function else X.shape[1] + len(model.coefficients) + 32
        return model, X, thread_count(now.n_jobs, count_rows(X) * len(model.support) * width)

    @autologged
    @lazy_on_dask
    def predict(self, X: Any) -> Any:
        """Each row's class or value; or 1 for an inlier and -1 for an outlier."""
        return KernelModel.answers(*self._query(X))

    @property
    def coef_(self) -> Rows:
        """The weight of each feature in each decision function, for the linear kernel."""
        if "kernel_" not in vars(self) or self.kernel_["name"] != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel, after fit")
        model = self.to_model()
        weights = model.linear_weights()
        weights = as_sparse(weights) if is_sparse(model.vectors) else to_dense(weights)
        weights = -weights if len(model.counts) == 2 else weights
        freeze(weights)
        return weights

    @property
    def _gamma(self) -> float:
        """Where code written for scikit-learn looks for the value of `gamma="scale"`."""
        return self.kernel_["gamma"]
