"""The structured SVM and the structured perceptron."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import MISSING
from math import inf
from numbers import Integral, Real
from time import perf_counter
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from svmcache._engine.progress import progress
from svmcache._engine.rows import Indices, is_sparse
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
from svmcache._sklearn import Interval, StrOptions
from svmcache.structured import _core
from svmcache.structured._chain import Chain
from svmcache.structured._multilabel import MultiLabel
from svmcache.structured._program import ProgramModel
from svmcache.structured._task import LARGEST_VALUE, StructuredModel, Task, Weights
from svmcache.structured._training import DualDescent, Figures, TrainingRun, joined, run_perceptron

Learner: TypeAlias = Callable[[TrainingRun], tuple[Weights, Figures]]

_COUNT = Interval(Integral, 1, None, closed="left")


@declared()
class StructuredEstimator(StoredEstimator, ABC):
    """All but the training rule."""

    model: StructuredModel = parameter(MISSING, Chain, MultiLabel, ProgramModel, kw_only=False)
    max_iter: int = parameter(1000, _COUNT)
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
        self.scale_ = task.rescale() if self.rescale else np.ones(task.rows.shape[1])
        (features, constants), report = self._train_all(task, began + (self.max_time or inf))
        wide = np.flatnonzero(self.scale_ > 1)
        features[:, wide] /= self.scale_[wide]
        self.__dict__.update(model._attributes(self, features, constants))
        self.n_iter_ = len(self.history_.seconds)
        self.fit_report_ = Bunch(**report)
        if fault := self._unfinished():
            warnings.warn(f"{type(self).__name__} {fault}", ConvergenceWarning, stacklevel=3)
        return self

    def _train_all(self, task: Task, deadline: float) -> tuple[Weights, Figures]:
        """Train the task, or each tree of a forest in its share of the time, and set `history_`."""
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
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


@declared("svmcache.structured")
class StructuredSVM(StructuredEstimator):
    """A structured SVM with Hamming loss and squared slack, trained by dual coordinate descent.

    Parameters
    ----------
    model : Chain, MultiLabel or ProgramModel
        What the examples and outputs are, and how inference is done.
    C : float or "auto", default="auto"
        The weight of the squared slacks. A larger C takes longer to fit. "auto" is 1, or less
        for long rows: 1 over their mean squared length, or 4 over it for `MultiLabel`.
    tol : float, default=0.01
        Stop when the duality gap is at most `tol` times the dual value.
    max_iter : int, default=1000
        The most rounds of inference.
    max_time : float, default=None
        Stop after about this many seconds, with a warning and the model so far.
    rescale : bool, default=True
        Train as if each feature whose non-zeros have a root mean square above 2 were divided by
        the next power of two. `coef_` applies to the features as given.
    amortize : bool, default=True
        Cache the answers of an integer-program solver. Where inference is cheap, nothing is cached.
    epsilon : float, default=0.0
        The tolerance at which a cached answer is taken as optimal. It applies until such answers
        show no more gap. Training then goes on at 0, and ends on a certified gap.
    cache_size : float, default=200
        Megabytes of cached solutions, though each feasible set may always keep one.
    random_state : int, RandomState or None, default=0
        Decides the order in which examples are visited.
    n_jobs : int or None, default=None
        Threads for prediction with `Chain` and `MultiLabel`. None uses every core.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray
        The feature weights. Each model documents their shape and its other attributes.
    scale_ : ndarray of shape (n_features,)
        What `rescale` divided each feature by.
    n_iter_ : int
        Rounds run.
    history_ : Bunch
        Arrays by round: `dual` and `primal`, between which the least objective lies; `gap`, the
        round's estimate of the duality gap; and the `solver_calls` and `seconds` so far.
    fit_report_ : Bunch
        `solver_calls`, `cache_hits`, the `C` in use, `dual`, `gap` (an upper bound), `timed_out`,
        and `converged` or `certified`, which both say that the gap is within `tol`.

    Examples
    --------
    >>> from svmcache.structured import Chain, StructuredSVM
    >>> X, y = [[[1, 0], [0, 1], [0, 1]]] * 4, [["a", "b", "b"]] * 4
    >>> StructuredSVM(Chain()).fit(X, y).score(X, y)
    1.0
    """

    C: float | str = parameter(
        "auto",
        StrOptions({"auto"}),
        Interval(Real, 1 / LARGEST_VALUE, LARGEST_VALUE, closed="both"),
    )
    tol: float = parameter(0.01, POSITIVE)

    def _learner(self, task: Task) -> Learner:
        usual = self.model._usual_c
        C = usual / max(task.mean_square(), usual) if self.C == "auto" else float(self.C)
        return lambda training: DualDescent(training, C, float(self.tol)).run(self.max_iter)

    def _unfinished(self) -> str | None:
        report = self.fit_report_
        if report.converged or report.timed_out:
            return super()._unfinished()
        return (
            f"stopped at max_iter={self.max_iter} with a duality gap of up to {report.gap:.3g} on "
            f"a dual value of {report.dual:.3g}. Lower C or raise max_iter."
        )


@declared("svmcache.structured")
class StructuredPerceptron(StructuredEstimator):
    """The averaged structured perceptron.

    Parameters
    ----------
    model : Chain, MultiLabel or ProgramModel
        What the examples and outputs are, and how inference is done.
    max_iter : int, default=20
        The most epochs. Training ends sooner after an exact epoch without a mistake.
    epsilon : float, default=0.0
        The tolerance at which a cached answer is taken as optimal. At 0, an example passes without
        an update only if its gold output is proved optimal. More applies only in epochs whose first
        examples, solved exactly, show that the cache finds most mistakes, and never in the last.
    max_time, rescale, amortize, cache_size, random_state, n_jobs, verbose
        As in `StructuredSVM`.

    Attributes
    ----------
    coef_ : ndarray
        The averaged feature weights. Each model documents their shape and its other attributes.
    scale_ : ndarray of shape (n_features,)
        What `rescale` divided each feature by.
    n_iter_ : int
        Epochs run.
    history_ : Bunch
        Arrays by epoch: its `mistakes`, and the `solver_calls` and `seconds` so far.
    fit_report_ : Bunch
        `solver_calls`, `cache_hits`, `mistakes` (in the last epoch), `timed_out` and `converged`
        (that epoch was exact and had no mistake).

    Examples
    --------
    >>> from svmcache.structured import MultiLabel, StructuredPerceptron
    >>> X, Y = [[1, 0], [0, 1], [1, 1], [0, 0]], [[1, 0], [0, 1], [1, 1], [0, 0]]
    >>> StructuredPerceptron(MultiLabel()).fit(X, Y).predict([[3, -2]]).tolist()
    [[1, 0]]
    """

    max_iter: int = parameter(20, _COUNT)

    def _learner(self, task: Task) -> Learner:
        return lambda training: run_perceptron(training, self.max_iter)
