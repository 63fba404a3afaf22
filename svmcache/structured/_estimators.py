"""What the structured SVM and the structured perceptron share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import MISSING
from math import inf
from numbers import Integral
from time import perf_counter
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from svmcache._engine.progress import progress
from svmcache._engine.rows import Floats, Indices, is_sparse
from svmcache._engine.threads import thread_count
from svmcache._estimators.base import (
    N_JOBS,
    NOT_NEGATIVE,
    POSITIVE,
    StoredEstimator,
    all_or_nothing,
    declared,
    parameter,
)
from svmcache._estimators.validation import draw_seed
from svmcache._sklearn import Interval
from svmcache.structured import _core
from svmcache.structured._task import StructuredModel, Task, Weights
from svmcache.structured._training import Figures, TrainingRun, joined

Learner: TypeAlias = Callable[[TrainingRun], tuple[Weights, Figures]]

COUNT = Interval(Integral, 1, None, closed="left")
# For the docstrings of both.
PARAMETERS = """
max_time : float, default=None
    Stop after about this many seconds, with a warning and the model so far.
rescale : bool, default=True
    Train as if each feature whose non-zeros have a root mean square above 2 were divided by
    the next power of two, after centering if it lies far from zero. `coef_` and `intercept_`
    apply to the features as given.
amortize : bool, default=True
    Cache the answers of an integer-program solver. Where inference is cheap, nothing is cached.
cache_size : float, default=200
    Megabytes of cached solutions, though each feasible set may always keep one.
random_state : int, RandomState or None, default=0
    Decides the order in which examples are visited.
n_jobs : int or None, default=None
    Threads for prediction with `Chain` and `MultiLabel`. None uses every core.
verbose : bool, default=False
    Show a progress bar.
"""


@declared
class StructuredEstimator(StoredEstimator, ABC):
    """All but the training rule."""

    model: StructuredModel = parameter(MISSING, kw_only=False)
    max_iter: int = parameter(1000, COUNT)
    max_time: float | None = parameter(None, None, POSITIVE)
    rescale: bool = parameter(True, "boolean")
    amortize: bool = parameter(True, "boolean")
    epsilon: float = parameter(0.0, NOT_NEGATIVE)
    cache_size: float = parameter(200, POSITIVE)
    random_state: Any = parameter(0, "random_state")
    n_jobs: int | None = parameter(None, *N_JOBS)
    verbose: bool = parameter(False, "verbose")

    _added_parameters = ("max_time", "rescale")

    @abstractmethod
    def _learner(self, task: Task) -> Learner:
        """Return the function that trains the task, or a part of it."""

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the examples X and their outputs y, in the forms that the model takes."""
        began = perf_counter()
        self._require(y)
        self._forget_fit()
        self.model_ = model = self.model
        task = model._task(self, model._examples(X), y, reset=True)
        centers, self.scale_ = np.zeros(task.rows.shape[1]), np.ones(task.rows.shape[1])
        if self.rescale:
            centers, self.scale_ = task.rescale()
        (features, constants), report = self._train_all(task, began + (self.max_time or inf))
        wide = np.flatnonzero(self.scale_ > 1)
        features[:, wide] /= self.scale_[wide]
        self.__dict__.update(model._attributes(self, features, constants))
        if len(far := np.flatnonzero(centers)):
            self.intercept_: Floats = self.intercept_ - features[:, far] @ centers[far]
        self.n_iter_ = len(self.history_.seconds)
        self.fit_report_ = Bunch(**report)
        if fault := self._unfinished():
            warnings.warn(f"{type(self).__name__} {fault}", ConvergenceWarning, stacklevel=3)
        return self

    def _train_all(self, task: Task, deadline: float) -> tuple[Weights, Figures]:
        """Train the task, or each tree of a forest in its share of the time, and set `history_`."""
        random = np.random.default_rng(draw_seed(self.random_state))
        train, histories, reports = self._learner(task), [], []
        trees = task.trees()
        with progress(self.verbose, type(self).__name__, None, " rounds") as show:

            def solve(part: Task, time_share: float) -> Weights:
                cache = part.cache_layout(self.cache_size) if self.amortize and part.solve else None
                seconds = time_share * (deadline - perf_counter())
                training = TrainingRun(part, cache, self.epsilon, random, show, seconds)
                weights, report = train(training)
                histories.append(training.history)
                reports.append(report | {"timed_out": training.timed_out})
                return weights

            if len(trees) <= 1:
                features, constants = solve(task, 1)
            else:
                task.rows = task.rows.astype(np.float64, copy=False)
                order: Any = "F" if is_sparse(task.rows) else "C"
                features = np.zeros((task.width, task.rows.shape[1]), order=order)
                constants, left = np.zeros(task.n_constants), task.width
                for labels in trees:
                    part, places = task.on_labels(labels)
                    features[labels], constants[places] = solve(part, len(labels) / left)
                    left -= len(labels)
        self.history_ = Bunch(**joined(histories))
        joins: dict[str, Any] = {"converged": all, "certified": all, "timed_out": any, "C": max}
        report = {key: joins.get(key, sum)(each[key] for each in reports) for key in reports[0]}
        return (features, constants), report

    def _unfinished(self) -> str | None:
        """What to warn of."""
        if self.fit_report_.timed_out:
            return f"stopped unfinished at max_time={self.max_time:g} s."
        return None

    def predict(self, X: Any) -> Any:
        """Return each example's highest-scoring output. Inference here is always exact."""
        check_is_fitted(self)
        X = self.model_._examples(X)
        task = self.model_._task(self, X, None, reset=False)
        return self.model_._outputs(self, X, task, self._decode(task))

    def score(self, X: Any, y: Any) -> float:
        """Return the share of tokens, labels or variables (weighted by loss) that are right."""
        check_is_fitted(self)
        self._require(y)
        task = self.model_._task(self, self.model_._examples(X), y, reset=False)
        return float(np.average(self._decode(task) == task.gold, weights=task.loss))

    def _decode(self, task: Task) -> Indices:
        return _core.decode(task, *self.model_._weights(self), thread_count(self.n_jobs))

    def _require(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")

    def _restore(self) -> None:
        if not hasattr(self, "model_"):
            return
        try:
            features, constants = self.model_._weights(self)
            named = self.model_._attributes(self, features, constants)
            width = len(getattr(self, "classes_", features))
            sound = (
                features.shape == (width, self.n_features_in_)
                and np.isfinite(features).all()
                and np.isfinite(named.get("intercept_", 0)).all()
                and (constants < inf if "start_" in named else np.isfinite(constants)).all()
                and all(np.array_equal(value, getattr(self, name)) for name, value in named.items())
            )
        except (AttributeError, IndexError, TypeError, ValueError):
            sound = False
        self._require_stored(sound, "its weights are missing, not finite or of the wrong shapes")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags
