"""The structured SVM and the structured perceptron."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import MISSING
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from svmcache._engine.progress import Show, progress
from svmcache._engine.rows import Indices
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
from svmcache._sklearn import Interval
from svmcache.structured import _core
from svmcache.structured._models import Chain, MultiLabel
from svmcache.structured._program import ProgramModel
from svmcache.structured._task import LARGEST_VALUE, StructuredModel, Task, Weights
from svmcache.structured._training import DualDescent, TrainingRun, run_perceptron

_COUNT = Interval(Integral, 1, None, closed="left")


@declared()
class StructuredEstimator(StoredEstimator, ABC):
    """All but the training rule."""

    model: StructuredModel = parameter(MISSING, Chain, MultiLabel, ProgramModel, kw_only=False)
    max_iter: int = parameter(1000, _COUNT)
    amortize: bool = parameter(True, "boolean")
    epsilon: float = parameter(0.0, NOT_NEGATIVE)
    cache_size: float = parameter(200, POSITIVE)
    random_state: Any = parameter(0, "random_state")
    n_jobs: int | None = parameter(None, *N_JOBS)
    verbose: bool = parameter(False, "verbose")

    @abstractmethod
    def _train(self, training: TrainingRun) -> tuple[Weights, dict[str, Any]]:
        """Return the weights and the report."""

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the examples X and their outputs y, in the forms that the model takes."""
        self._require(y)
        self._forget_fit()
        self.model_ = model = self.model
        task = model._task(self, model._examples(X), y, reset=True)
        with progress(self.verbose, type(self).__name__, None, " rounds") as show:
            training = self._begin(task, show)
            weights, report = self._train(training)
        self.__dict__.update(model._attributes(*weights))
        self.n_iter_ = training.rounds
        self.fit_report_ = Bunch(**report)
        return self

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

    def _begin(self, task: Task, show: Show | None) -> TrainingRun:
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        cache = task.cache_layout(self.cache_size) if self.amortize and task.solve else None
        return TrainingRun(task, cache, self.epsilon, random, show)

    def _restore(self) -> None:
        if not hasattr(self, "model_"):
            return
        try:
            features, constants = self.model_._weights(self)
            named = self.model_._attributes(features, constants)
            width = len(getattr(self, "classes_", features))
            sound = features.shape == (width, self.n_features_in_) and all(
                np.array_equal(value, getattr(self, name)) and np.isfinite(value).all()
                for name, value in named.items()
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
    C : float, default=1.0
        The weight of the squared slacks. A larger C takes longer to fit.
    tol : float, default=0.01
        Stop when the duality gap is at most `tol` times the dual value.
    max_iter : int, default=1000
        The most rounds of inference.
    amortize : bool, default=True
        Cache the answers of an integer-program solver. Where inference is cheap, nothing is cached.
    epsilon : float, default=0.0
        The tolerance at which a cached answer is taken as optimal. At 0, training ends on a
        certified gap. More gives up the certificate for fewer solver calls.
    cache_size : float, default=200
        Megabytes of cached solutions, though each feasible set may always keep one.
    random_state : int, RandomState or None, default=0
        Decides the order in which examples are visited.
    n_jobs : int or None, default=None
        Threads for prediction by Viterbi or enumeration. None uses every core.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray
        The feature weights. Each model documents their shape and its other attributes.
    n_iter_ : int
        Rounds run.
    fit_report_ : Bunch
        `solver_calls`, `cache_hits`, `dual`, `gap` (an upper bound, whatever `epsilon`),
        `converged` (`max_iter` did not cut it short) and `certified` (the gap is within `tol`).
    """

    C: float = parameter(1.0, Interval(Real, 1 / LARGEST_VALUE, LARGEST_VALUE, closed="both"))
    tol: float = parameter(0.01, POSITIVE)

    def _train(self, training: TrainingRun) -> tuple[Weights, dict[str, Any]]:
        weights, report = DualDescent(training, float(self.C), float(self.tol)).run(self.max_iter)
        if not report["converged"]:
            warnings.warn(
                f"StructuredSVM stopped at max_iter={self.max_iter} with a duality gap of up to "
                f"{report['gap']:.3g} on a dual value of {report['dual']:.3g}. Scale the features, "
                "lower C or raise max_iter.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return weights, report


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
        an update only if its gold output is proved optimal.
    amortize, cache_size, random_state, n_jobs, verbose
        As in `StructuredSVM`.

    Attributes
    ----------
    coef_ : ndarray
        The averaged feature weights. Each model documents their shape and its other attributes.
    n_iter_ : int
        Epochs run.
    fit_report_ : Bunch
        `solver_calls`, `cache_hits`, `mistakes` (in the last epoch) and `converged` (that epoch was
        exact and had none).
    """

    max_iter: int = parameter(20, _COUNT)

    def _train(self, training: TrainingRun) -> tuple[Weights, dict[str, Any]]:
        return run_perceptron(training, self.max_iter)
