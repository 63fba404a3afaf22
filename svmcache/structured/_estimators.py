"""The structured SVM and the structured perceptron."""

import warnings
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, Tags, check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from svmcache._progress import Show, progress
from svmcache._state import StoredEstimator
from svmcache._threads import N_JOBS_CONSTRAINT, thread_count
from svmcache._validation import Indices
from svmcache.structured import _engine
from svmcache.structured._models import Chain, MultiLabel
from svmcache.structured._program import ProgramModel
from svmcache.structured._task import LARGEST_VALUE, Model, Task, Weights
from svmcache.structured._training import Descent, Schedule, run_perceptron


class StructuredEstimator(StoredEstimator, ABC):
    """All but the training rule."""

    _parameter_constraints: dict[str, list[Any]] = {
        "model": [Chain, MultiLabel, ProgramModel],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "amortize": ["boolean"],
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "cache_size": [Interval(Real, 0, None, closed="neither")],
        "random_state": ["random_state"],
        "n_jobs": N_JOBS_CONSTRAINT,
        "verbose": ["verbose"],
    }

    model: Model
    n_features_in_: int
    max_iter: int
    amortize: bool
    epsilon: float
    cache_size: float
    random_state: Any
    n_jobs: int | None
    verbose: bool

    @abstractmethod
    def _train(self, schedule: Schedule) -> tuple[Weights, dict[str, Any]]:
        """Return the weights and the report."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the examples X and their outputs y, in the forms that the model takes."""
        self._validate_params()
        self._require(y)
        with self._all_or_nothing():
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)
            self.model_ = model = self.model
            task = model._task(self, model._examples(X), y, reset=True)
            with progress(self.verbose, type(self).__name__, None, " rounds") as show:
                schedule = self._schedule(task, show)
                weights, report = self._train(schedule)
            self.__dict__.update(model._attributes(*weights))
            self.n_iter_ = schedule.rounds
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
        return _engine.decode(task, *self.model_._weights(self), thread_count(self.n_jobs))

    def _require(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")

    def _schedule(self, task: Task, show: Show | None) -> Schedule:
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        cache = task.cache_layout(self.cache_size) if self.amortize and task.solve else None
        return Schedule(task, cache, self.epsilon, random, show)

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
        if not sound:
            raise ValueError("The stored weights are missing, not finite or of the wrong shapes.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags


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

    __module__ = "svmcache.structured"

    _parameter_constraints = {
        **StructuredEstimator._parameter_constraints,
        "C": [Interval(Real, 1 / LARGEST_VALUE, LARGEST_VALUE, closed="both")],
        "tol": [Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        model: Model,
        *,
        C: float = 1.0,
        tol: float = 0.01,
        max_iter: int = 1000,
        amortize: bool = True,
        epsilon: float = 0.0,
        cache_size: float = 200,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.amortize = amortize
        self.epsilon = epsilon
        self.cache_size = cache_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _train(self, schedule: Schedule) -> tuple[Weights, dict[str, Any]]:
        weights, report = Descent(schedule, float(self.C), float(self.tol)).run(self.max_iter)
        if not report["converged"]:
            warnings.warn(
                f"StructuredSVM stopped at max_iter={self.max_iter} with a duality gap of up to "
                f"{report['gap']:.3g} on a dual value of {report['dual']:.3g}. Scale the features, "
                "lower C or raise max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return weights, report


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

    __module__ = "svmcache.structured"

    def __init__(
        self,
        model: Model,
        *,
        max_iter: int = 20,
        amortize: bool = True,
        epsilon: float = 0.0,
        cache_size: float = 200,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.max_iter = max_iter
        self.amortize = amortize
        self.epsilon = epsilon
        self.cache_size = cache_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _train(self, schedule: Schedule) -> tuple[Weights, dict[str, Any]]:
        return run_perceptron(schedule, self.max_iter)
