"""The epochs and the stored state that both estimators share."""

import math
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, check_array

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.progress import progress
from svmcache._engine.rows import Floats, Indices, Rows
from svmcache._engine.threads import thread_count
from svmcache._estimators.base import NOT_NEGATIVE, POSITIVE, declared, parameter
from svmcache._estimators.linear import LinearModel, as_seed, narrowed
from svmcache._estimators.validation import check_finite
from svmcache._sklearn import Interval, StrOptions
from svmcache.momentum import _scaling, _steps
from svmcache.momentum._core import LinearProblem
from svmcache.momentum._descent import AVERAGE, ITERATE, RUNAWAY_SCORE, VELOCITY, Descent
from svmcache.momentum._leverage import refitted
from svmcache.momentum._objective import Batch, Loss, Objective
from svmcache.momentum._scaled_rows import RowScaler
from svmcache.momentum._scaling import MOST_GROWTH, ROWS_TO_TRUST
from svmcache.momentum._stopping import StoppingRule
from svmcache.momentum._subspace import Solution, Subspace, wide_columns
from svmcache.momentum._width import make_room, stored_width, widened

_RECENT_AVERAGE_POWER = 5.0
# A stream has drifted once the iterate has lost this much less than the average on new rows, in
# units of a constant model's loss on one row. Without drift, the average is the better of the two.
_DRIFT_THRESHOLD = 25
# The penalty holds a column's weight near zero if its variance is below this many times alpha.
_NEGLIGIBLE_VARIANCE = 10
_OVERFLOW = "The squares of X, y or the weights overflow. Scale them down."


@declared
class MomentumModel(LinearModel):
    """Training, for subclasses that check their own targets.

    `_state` has shape (3, models, columns + 1): iterates, velocities and averages, on `_columns`.
    `_center` and the two rows of `_spread` are the running moments of those columns; `_center` ends
    with that of the targets. `_drift` holds the `start` of the step-size schedule, and a CUSUM
    test's `evidence` of drift `since` some step.
    """

    alpha: Any = parameter(1e-4, NOT_NEGATIVE)
    momentum: float = parameter(0.9, Interval(Real, 0, 1, closed="left"))
    s: float = parameter(0.0, NOT_NEGATIVE)
    max_iter: int | None = parameter(None, None, Interval(Integral, 1, 2**32, closed="both"))
    tol: float | None = parameter(0.015, None, NOT_NEGATIVE)
    shuffle: bool = parameter(True, "boolean")
    learning_rate: str = parameter(
        "auto", StrOptions({"auto", "constant", "inverse", "invscaling"})
    )
    eta0: Any = parameter("auto", StrOptions({"auto"}), POSITIVE)
    power_t: float = parameter(0.5, NOT_NEGATIVE)
    average: bool | str = parameter(True, "boolean", StrOptions({"uniform"}))

    _regression = False
    _stored_names = {
        "iterates": "_state",
        "update_counts": "_updates",
        "center": "_center",
        "columns": "_columns",
        "scales": "_scales",
        "seed": "_seed",
        "spread": "_spread",
        "drift": "_drift",
    }

    def _start(self, batch: Batch, narrow: bool) -> Batch:
        """Set the state to zero, and return the batch on the state's columns."""
        X, self._columns = narrowed(batch.X) if narrow else (batch.X, None)
        self._state = np.zeros((3, len(batch.positives), X.shape[1] + 1))
        self._updates = np.zeros(len(batch.positives), np.int64)
        self._center = np.zeros(X.shape[1] + 1)
        self._spread = np.zeros((2, X.shape[1] + 1))
        self._drift = {"start": 0, "since": 0, "evidence": 0.0}
        self._scales = Bunch(**_steps.Scales()._asdict())
        self._seed = as_seed(self.random_state)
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
        before, first = self.shallow_copy(), not hasattr(self, "coef_")
        own = self._start(batch, narrow=True) if first else self._resume(batch)
        everyone = np.arange(len(batch.positives))
        if batch.weights.any():
            problem, descent, _ = self._prepare(own, place_intercept=True)
            watching = not first and self._adapts
            lead = 0.0
            if watching:
                call = Call(thread_count(self.n_jobs))
                lead = problem.total_losses(call, self._state[AVERAGE], own.positives).sum()
            lead -= self._run(problem, descent, own, everyone, 1)
            if watching and self._has_drifted(lead, len(everyone)):
                # Take the batch again, on a schedule that began with the change.
                since, self.__dict__ = self._drift["since"], before.__dict__
                own = self._resume(batch)
                start = max(since, (self._drift["start"] + self.t_) // 2)
                self._updates = np.minimum(self._updates // 2, self.t_ - start)
                self._state[AVERAGE] = self._state[ITERATE]
                self._drift = {"start": start, "since": self.t_, "evidence": 0.0}
                self._run(*self._prepare(own, place_intercept=True)[:2], own, everyone, 1)
                self._drift["since"] = self.t_
        self.n_iter_ = 1
        self.__dict__.pop("fit_report_", None)
        self._publish()

    def _resume(self, batch: Batch) -> Batch:
        """Copy the state with room for the batch's columns, and return the batch on those."""
        arrays = self._state, self._center, self._spread
        X, self._columns, copies = make_room(batch.X, self._columns, *arrays)
        self._state, self._center, self._spread = copies
        self._updates = np.array(self._updates)
        return batch._replace(X=X)

    def _has_drifted(self, lead: float, n_models: int) -> bool:
        """Page's test, on how much less the iterate lost on a batch than the average before it."""
        unit = self._constant_loss * math.sqrt(n_models)
        evidence = max(0.0, self._drift["evidence"] + float(lead / unit)) if unit else 0.0
        since = self._drift["since"] if evidence else self.t_
        self._drift = self._drift | {"evidence": evidence, "since": since}
        return evidence > _DRIFT_THRESHOLD

    def _prepare(
        self, batch: Batch, place_intercept: bool
    ) -> tuple[LinearProblem, Descent, Floats]:
        """Take the batch into the running figures. Return what the C loop needs, and the rows'
        weights, which are lower for outliers."""
        X, labels, weights, _ = batch
        matrix, automatic = Matrix(X), self.eta0 == "auto"
        scales, sample = _steps.Scales(**self._scales), _scaling.sample_rows(weights)
        share = _scaling.recent_share(scales.rows, len(labels))
        rows = X if len(sample) == len(labels) else X[sample]
        scaler = RowScaler(X, matrix, weights, self.fit_intercept, thread_count(self.n_jobs))
        spread, largest = 1.0, 1.0
        with np.errstate(all="ignore"):
            if self._regression:
                spread = self._track_targets(rows, labels, sample, share, place_intercept)
                largest = (np.abs(labels - self._center[-1]) * (weights > 0)).max()
            try:
                if automatic:
                    unit = scales.target_spread + share * (spread - scales.target_spread)
                    alpha, _ = self._strengths(unit, max(largest, scales.largest_target))
                    least = self._least_variance(alpha, weights, unit)
                    _scaling.update(self._moments, rows, scales.rows, share)
                    scaled = scaler.scaled(self._moments, scales, sample, share, least)
                else:
                    scaled = scaler.unscaled()
            except OverflowError:
                check_finite(self, X)
                raise ValueError(_OVERFLOW) from None
            center, factors, along, squares, weights = scaled
            scales = scales.including(batch.weights, squares, spread, largest, share)
        if not np.isfinite(scales).all():
            raise ValueError(_OVERFLOW)
        self._scales = Bunch(**scales._asdict())
        self.alpha_, epsilon = self._strengths(scales.target_spread, scales.largest_target)
        if self._regression:
            self.epsilon_ = epsilon
        limits_steps = automatic and self._regression and not self._squared
        extra = scales.extra_squares(squares) if limits_steps else 0.0
        problem = LinearProblem(matrix, labels, weights, center, *self._loss, factors, along, extra)
        return problem, self._descent(scales), weights

    def _least_variance(self, alpha: float, weights: Floats, target_spread: float) -> float:
        unit = 1 if self._squared else target_spread
        return _NEGLIGIBLE_VARIANCE * alpha / weights.mean() * unit

    @property
    def _moments(self) -> _scaling.Moments:
        return self._center[:-1], self._spread[0, :-1], self._spread[1, :-1]

    def _track_targets(
        self, rows: Rows, targets: Floats, sample: Indices, share: float, place_intercept: bool
    ) -> float:
        """Move the targets' center, and return their spread in this batch."""
        seen, known = self._scales.rows, self._scales.target_spread
        limit = MOST_GROWTH * known if seen >= ROWS_TO_TRUST and known else math.inf
        middle = 0.0
        if self.fit_intercept and self.eta0 == "auto":
            middle = float(np.median(targets[sample]))
            shift = share * np.clip(middle - self._center[-1], -limit, limit)
            self._center[-1] += shift
            middle = middle if len(sample) >= ROWS_TO_TRUST else self._center[-1]
            if place_intercept and seen < ROWS_TO_TRUST:
                self._state[ITERATE, :, -1] += shift
        spread = _steps.target_spread(targets[sample] - middle)
        spread = spread or _steps.target_spread(targets - middle)
        if not spread or not targets.any():  # a run of equal targets must not halt the steps
            spread = known
        if seen:  # a model that wild early targets threw far out needs long steps to return
            model = self._state[ITERATE, 0]
            errors = rows @ model[:-1] + model[-1] - targets[sample]
            spread = max(spread, _steps.target_spread(errors) / 4)
        return min(spread, limit)

    def _strengths(self, target_spread: float, largest_target: float) -> tuple[float, float]:
        """Return alpha and epsilon."""
        return self.alpha, 0.0

    @property
    def _squared(self) -> bool:
        return self.loss.startswith("squared")

    @property
    def _loss(self) -> Loss:
        return Loss(self._regression, self._squared, getattr(self, "epsilon_", 0.0))

    @property
    def _adapts(self) -> bool:
        """Whether the schedule and the average are the library's to restart."""
        return self.eta0 == self.learning_rate == "auto" and self.average != "uniform"

    @property
    def _constant_loss(self) -> float:
        """About the mean loss of a model without features."""
        return self._scales.mean_weight * self._scales.target_spread ** (1 + self._squared)

    def _descent(self, scales: _steps.Scales) -> Descent:
        automatic = self.eta0 == "auto"
        gain = 1 / (1 - self.momentum)
        if automatic:
            gain = max(gain, 1 + self.s * self.momentum)
            starts = _steps.automatic_steps(scales, self.learning_rate, self.alpha_, self._squared)
        else:
            starts = _steps.given_steps(self.eta0 * gain)
        coef, intercept = (
            _steps.decaying(start, self.learning_rate, self.power_t, alpha)._replace(
                first=start.first / gain if automatic else self.eta0
            )
            for start, alpha in zip(
                starts, (self.alpha_, 0 if automatic else self.alpha_), strict=True
            )
        )
        self.eta0_ = float(coef.first)
        return Descent(
            alpha=self.alpha_,
            beta=self.momentum,
            s=self.s,
            coef_steps=coef,
            intercept_steps=intercept if self.fit_intercept else intercept._replace(first=0.0),
            features=self.n_features_in_,
            average_power=0.0 if self.average == "uniform" else _RECENT_AVERAGE_POWER,
            score_limit=math.inf if automatic else RUNAWAY_SCORE * max(1, scales.largest_target),
            shuffle=self.shuffle,
            seed=self._seed,
        )

    def _run(
        self, problem: LinearProblem, descent: Descent, batch: Batch, chosen: Indices, epochs: int
    ) -> float:
        """Return the sum of the losses that the steps met."""
        call, steps = Call(thread_count(self.n_jobs)), self.t_ - int(self._drift["start"])
        state = self._state, self._updates, batch.positives
        try:
            loss = problem.run_epochs(call, descent, *state, chosen, steps, epochs)
        except FloatingPointError:
            raise ValueError(
                f"Training diverged at a step size of eta0={self.eta0_:g} with "
                f"momentum={self.momentum:g}. Lower eta0, or standardise the features."
            ) from None
        self.t_ += epochs * len(batch.labels)
        return loss

    def _converge(
        self, batch: Batch, problem: LinearProblem, descent: Descent, weights: Floats
    ) -> None:
        """Train each model until it has settled. `weights` are lower for outliers."""
        rule = StoppingRule(len(batch.labels), self.n_features_in_, self.max_iter)
        settings = self._loss, self.alpha_, self.fit_intercept, self._constant_loss
        objective = Objective(
            batch._replace(weights=weights), problem, *settings, thread_count(self.n_jobs)
        )
        center, variances = _scaling.center_and_variance(self._moments, self.fit_intercept)
        least_variance = self._least_variance(self.alpha_, weights, self._scales.target_spread)
        subspace = None
        if self._adapts and self.alpha_:
            subspace = Subspace(objective, wide_columns(variances, least_variance))
        values, unsettled = self._settle(rule, objective, descent, subspace)
        self._drift["since"] = self.t_
        outliers = int(np.count_nonzero(weights < batch.weights))
        if self.tol is None:
            self.fit_report_ = Bunch(objective=None, converged=None, outliers=outliers)
            return
        if outliers:  # report the objective with the weights as given
            objective = objective.with_weights(batch.weights)
            values = objective.values(self._models(), np.arange(len(values)))
        if subspace and self._regression:
            least_gain = self.tol * rule.sizes(self.n_iter_, self._constant_loss)[0]
            moments = center, variances + least_variance
            model = self._models()[0]
            if found := refitted(subspace, objective, model, values[0], moments, least_gain):
                values[0] = self._move_to(0, found)
        self.fit_report_ = Bunch(
            objective=float(values.sum()), converged=not unsettled, outliers=outliers
        )
        if unsettled:
            advice = "" if self.eta0 == "auto" else ", or standardise the features"
            warnings.warn(
                f"{type(self).__name__} had not settled after {self.n_iter_:,} epochs. Raise "
                f"max_iter or alpha{advice}.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _settle(
        self, rule: StoppingRule, objective: Objective, descent: Descent, subspace: Subspace | None
    ) -> tuple[Floats, int]:
        """Run the epochs. Return the models' objectives, and how many have not settled."""
        running = np.arange(len(objective.batch.positives))
        latest, self.n_iter_ = np.zeros(len(running)), 0
        with progress(self.verbose, type(self).__name__, None, "epoch") as show:
            for epoch in rule.checkpoints() if self.tol is not None or show else [rule.last]:
                self._run(
                    objective.problem, descent, objective.batch, running, epoch - self.n_iter_
                )
                self.n_iter_, models = epoch, self._models()
                if self.tol is None and not show:
                    break
                latest = rule.objectives[epoch] = latest.copy()
                chosen = models if len(running) == len(models) else models[running]
                latest[running] = objective.values(chosen, running)
                if show:
                    show(epoch, objective=f"{latest.sum():.6g}")
                if self.tol is None or rule.is_early(epoch):
                    continue
                least_gains = self.tol * rule.sizes(epoch, self._constant_loss)
                goes_on = rule.changes(epoch) > least_gains
                if subspace and len(subspace.columns):
                    for at in running[~goes_on[running] | rule.is_slow(epoch)]:
                        if found := subspace.improved(models[at], at, latest[at], least_gains[at]):
                            latest[at], goes_on[at] = self._move_to(at, found), not found.is_optimal
                if not len(running := running[goes_on[running]]):
                    break
        return latest, len(running)

    def _move_to(self, at: int, found: Solution) -> float:
        """Put a solution in the place of model `at`, and return its objective."""
        self._state[ITERATE, at] = self._state[AVERAGE, at] = found.model
        self._state[VELOCITY, at] = 0
        return found.value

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
            models = self._model_count()
            width = stored_width(self._columns, self.n_features_in_) + 1
            if not hasattr(self, "_drift"):  # stored in format 1
                self._spread = np.zeros((2, width))
                self._drift = {"start": 0, "since": self.t_, "evidence": 0.0}
            arrays = self._state, self._updates, self._center, self._spread
            shapes = [(3, models, width), (models,), (width,), (2, width)]
            fits = [array.shape for array in arrays] == shapes
            self._require_stored(fits, "its training state does not fit its shape")
