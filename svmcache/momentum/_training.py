"""Epochs, the stopping rule and the stored state that both estimators share."""

import math
import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, check_array

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.progress import progress
from svmcache._engine.rows import Floats, Indices, Rows
from svmcache._engine.threads import thread_count
from svmcache._estimators.base import NOT_NEGATIVE, POSITIVE, declared, parameter
from svmcache._estimators.linear import LinearModel, draw_seed, narrowed
from svmcache._estimators.validation import check_finite
from svmcache._sklearn import Interval, StrOptions
from svmcache.momentum import _steps
from svmcache.momentum._core import LinearProblem, measure_rows
from svmcache.momentum._descent import AVERAGE, ITERATE, RUNAWAY_SCORE, Descent
from svmcache.momentum._width import make_room, stored_width, widened

_RECENT_AVERAGE_POWER = 5.0
# Objectives are too noisy to compare after fewer steps than this.
_STEPS_TO_FIRST_CHECK = 4096
# `tol` is relative to the objective, or to this share of a constant model's, if that is larger.
_SMALL_OBJECTIVE = 0.01
# Without `max_iter`: this many epochs, or as many as visit this many entries of a small matrix.
_DEFAULT_EPOCHS, _DEFAULT_ENTRIES = 1000, 10**9


class Batch(NamedTuple):
    """Checked input. For a classifier, `labels` are class indices."""

    X: Rows
    labels: Any
    weights: Floats
    positives: Floats


def _checkpoints(first: int, last: int) -> Iterator[int]:
    """Yield `first` times 1, 2, 3, 4, 6, 8, 12, ..., and then `last`."""
    multiple = 1
    while first * multiple < last:
        yield first * multiple
        multiple += max(1, (1 << multiple.bit_length()) // 4)
    yield last


@declared()
class MomentumModel(LinearModel):
    """Training, for subclasses that check their own targets.

    `_state` has shape (3, models, columns + 1): iterates, velocities and averages, on `_columns`.
    """

    alpha: float = parameter(1e-4, NOT_NEGATIVE)
    momentum: float = parameter(0.9, Interval(Real, 0, 1, closed="left"))
    s: float = parameter(0.0, NOT_NEGATIVE)
    max_iter: int | None = parameter(None, None, Interval(Integral, 1, 2**32, closed="both"))
    tol: float | None = parameter(5e-3, None, NOT_NEGATIVE)
    shuffle: bool = parameter(True, "boolean")
    learning_rate: str = parameter(
        "auto", StrOptions({"auto", "constant", "inverse", "invscaling"})
    )
    eta0: Any = parameter("auto", StrOptions({"auto"}), POSITIVE)
    power_t: float = parameter(0.5, NOT_NEGATIVE)
    average: bool | str = parameter(True, "boolean", StrOptions({"uniform"}))

    _regression = False
    _stored_names = {
        **{"iterates": "_state", "update_counts": "_updates", "center": "_center"},
        **{"columns": "_columns", "scales": "_scales", "seed": "_seed"},
    }

    def _start(self, batch: Batch, narrow: bool) -> Batch:
        """Set the state to zero, and return the batch on the state's columns."""
        X, self._columns = narrowed(batch.X) if narrow else (batch.X, None)
        self._state = np.zeros((3, len(batch.positives), X.shape[1] + 1))
        self._updates = np.zeros(len(batch.positives), np.int64)
        self._center = np.zeros(X.shape[1] + 1)  # of the rows, then of the targets
        self._scales = Bunch(**_steps.Scales()._asdict())
        self._seed = draw_seed(self.random_state)
        self.t_ = 0
        return batch._replace(X=X)

    def _fit(self, batch: Batch, coef_init: Any, intercept_init: Any) -> None:
        batch = self._start(batch, narrow=coef_init is None)
        iterates = self._state[ITERATE]
        for name, given, place in (
            ("coef_init", coef_init, iterates[:, :-1]),
            ("intercept_init", intercept_init, iterates[:, -1:].T),
        ):
            if given is not None:
                given = check_array(np.atleast_2d(given), dtype=np.float64, input_name=name)
                if given.shape != place.shape:
                    raise ValueError(f"{name} has shape {given.shape}, expected {place.shape}.")
                place[:] = given
        if not self.fit_intercept:
            iterates[:, -1] = 0
        self._converge(batch, *self._prepare(batch, place_intercept=intercept_init is None))
        self._publish()

    def _partial_fit(self, batch: Batch) -> None:
        first = not hasattr(self, "coef_")
        if first:
            batch = self._start(batch, narrow=True)
        else:
            X, self._columns, copies = make_room(batch.X, self._columns, self._state, self._center)
            self._state, self._center = copies
            batch, self._updates = batch._replace(X=X), np.array(self._updates)
        if batch.weights.any():
            problem, descent = self._prepare(batch, place_intercept=first)
            self._run(problem, descent, batch, np.arange(len(batch.positives)), 1)
        self.n_iter_ = 1
        self.__dict__.pop("fit_report_", None)
        self._publish()

    def _prepare(self, batch: Batch, place_intercept: bool) -> tuple[LinearProblem, Descent]:
        """Take the batch into the running center and scales, and return what the C loop needs."""
        X, labels, weights, _ = batch
        matrix = Matrix(X)
        scales, sample = _steps.Scales(**self._scales), _steps.sample_rows(weights)
        center = np.zeros(len(self._center))
        with np.errstate(all="ignore"):
            if self.fit_intercept and self.eta0 == "auto":
                center[:-1] = _steps.column_means(X if len(sample) == len(labels) else X[sample])
                center[-1] = np.median(labels[sample]) if self._regression else 0
                if scales.rows:  # in place, since a wide model pays for every temporary
                    center -= self._center
                    center *= len(labels) / (scales.rows + len(labels))
                    center += self._center
                if place_intercept:
                    self._state[ITERATE, :, -1] = center[-1]
            along, squares = measure_rows(Call(thread_count(self.n_jobs)), matrix, center[:-1])
            # The floor covers the rounding of this difference.
            squares = np.maximum(
                squares - 2 * along + np.einsum("i,i", center[:-1], center[:-1]), 1e-14 * squares
            )
            spread = _steps.target_spread(labels - center[-1], sample) if self._regression else 1
            scales = scales.including(weights, squares, spread, max(1, np.abs(labels).max()))
        if not np.isfinite(scales).all():
            check_finite(self, X)
            raise ValueError("The squares of X, y or the weights overflow. Scale them down.")
        self._center, self._scales = center, Bunch(**scales._asdict())
        examples = np.stack([labels, weights, along], axis=1)
        epsilon = getattr(self, "epsilon", 0.0)
        problem = LinearProblem(
            matrix, examples, center[:-1], self._regression, self._squared, epsilon
        )
        return problem, self._descent(scales)

    @property
    def _squared(self) -> bool:
        return self.loss.startswith("squared")

    def _descent(self, scales: _steps.Scales) -> Descent:
        automatic = self.eta0 == "auto"
        gain = 1 / (1 - self.momentum)
        if automatic:
            gain = max(gain, 1 + self.s * self.momentum)
            starts = _steps.automatic_steps(scales, self.learning_rate, self.alpha, self._squared)
        else:
            starts = _steps.given_steps(self.eta0 * gain)
        coef, intercept = (
            _steps.decaying(start, self.learning_rate, self.power_t, alpha)._replace(
                first=start.first / gain if automatic else self.eta0
            )
            for start, alpha in zip(
                starts, (self.alpha, 0 if automatic else self.alpha), strict=True
            )
        )
        self.eta0_ = float(coef.first)
        return Descent(
            alpha=self.alpha,
            beta=self.momentum,
            s=self.s,
            coef_steps=coef,
            intercept_steps=intercept if self.fit_intercept else intercept._replace(first=0.0),
            features=self.n_features_in_,
            average_power=0.0 if self.average == "uniform" else _RECENT_AVERAGE_POWER,
            score_limit=math.inf if automatic else RUNAWAY_SCORE * scales.largest_target,
            shuffle=self.shuffle,
            seed=self._seed,
        )

    def _run(
        self, problem: LinearProblem, descent: Descent, batch: Batch, chosen: Indices, epochs: int
    ) -> None:
        call = Call(thread_count(self.n_jobs))
        state = self._state, self._updates, batch.positives
        if problem.run_epochs(call, descent, *state, chosen, self.t_, epochs):
            raise ValueError(
                f"Training diverged at a step size of eta0={self.eta0_:g} with "
                f"momentum={self.momentum:g}. Lower eta0, or standardise the features."
            )
        self.t_ += epochs * len(batch.labels)

    def _converge(self, batch: Batch, problem: LinearProblem, descent: Descent) -> None:
        """Train each model until doubling its epochs has changed its objective by under `tol`."""
        n_rows, n_features = len(batch.labels), self.n_features_in_
        last = self.max_iter or max(
            _DEFAULT_EPOCHS, _DEFAULT_ENTRIES // (n_rows * (n_features + 32))
        )
        first = max(1, min(_STEPS_TO_FIRST_CHECK // n_rows, last // 16))
        scales = self._scales
        floor = _SMALL_OBJECTIVE * scales.mean_weight * scales.target_spread ** (1 + self._squared)
        running = np.arange(len(batch.positives))
        objectives: dict[int, Floats] = {}
        latest, done = np.zeros(len(running)), 0
        with progress(self.verbose, type(self).__name__, None, "epoch") as show:
            for epoch in _checkpoints(first if self.tol is not None or show else last, last):
                self._run(problem, descent, batch, running, epoch - done)
                done = epoch
                if self.tol is None and not show:
                    break
                latest[running] = self._objectives(problem, batch, running)
                objectives[epoch] = latest.copy()
                if show:
                    show(epoch, objective=f"{latest.sum():.6g}")
                if self.tol is not None and epoch >= 2 * first:
                    since = max(at for at in objectives if 2 * at <= epoch)
                    change = np.ptp(
                        [past for at, past in objectives.items() if at >= since], axis=0
                    )
                    running = running[(change > self.tol * np.maximum(latest, floor))[running]]
                    if not len(running):
                        break
        self.n_iter_ = done
        if self.tol is None:
            self.fit_report_ = Bunch(objective=None, converged=None)
            return
        converged = not len(running) and not self._held_back(batch, descent)
        self.fit_report_ = Bunch(objective=float(latest.sum()), converged=converged)
        if not converged:
            cause = (
                f"had not settled after {done:,} epochs. Raise max_iter or alpha, or standardise"
                if len(running)
                else "stalled, because the widest features force too small a step. Standardise"
            )
            message = f"{type(self).__name__} {cause} the features."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _objectives(self, problem: LinearProblem, batch: Batch, chosen: Indices) -> Floats:
        models = self._models()
        models = models if len(chosen) == len(models) else models[chosen]
        call = Call(thread_count(self.n_jobs))
        losses = problem.total_losses(call, models, batch.positives[chosen])
        squares = np.einsum("ij,ij->i", models[:, :-1], models[:, :-1])
        return losses / len(batch.labels) + self.alpha / 2 * squares

    def _held_back(self, batch: Batch, descent: Descent) -> bool:
        """Whether the steps so far were too short to fit the narrow features.

        The objective then looks settled far from its minimum.
        """
        steps, scales = descent.coef_steps, self._scales
        if self.eta0 != "auto" or not steps.first:
            return False
        travelled = steps.first / (1 - self.momentum) * self.t_
        travelled /= (1 + self.t_ / steps.delay) ** min(steps.power, 1)
        if travelled * self.alpha >= 1:
            return False
        variance = _steps.narrow_variance(batch.X[_steps.sample_rows(batch.weights)])
        curvature = variance * scales.mean_weight / (1 if self._squared else scales.target_spread)
        return travelled * (self.alpha + curvature) < 1

    def _models(self) -> Floats:
        return self._state[AVERAGE if self.average else ITERATE]

    def _publish(self) -> None:
        models = self._models()
        coef, columns = models[0, :-1] if self._regression else models[:, :-1], self._columns
        self.coef_ = coef.copy() if columns is None else widened(coef, columns, self.n_features_in_)
        self.intercept_ = models[:, -1].copy()

    def _restore(self) -> None:
        super()._restore()
        if hasattr(self, "coef_"):
            models, width = (
                self._model_count(),
                stored_width(self._columns, self.n_features_in_) + 1,
            )
            shapes = self._state.shape, self._updates.shape, self._center.shape
            fits = shapes == ((3, models, width), (models,), (width,))
            self._require_stored(fits, "its training state does not fit its shape")
