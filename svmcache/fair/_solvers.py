"""The coordinator's side of q-FFL: the exact solver, and the federated rounds.

Powers of a loss are always taken of its ratio to the largest, so no q overflows.
"""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svmcache._engine.progress import Show
from svmcache._engine.rows import Floats, Indices
from svmcache.fair._coordinates import Coordinates
from svmcache.fair._lbfgs import descend
from svmcache.fair._sites import Federation, Replies, Request, Summary

HISTORY = ("objective", "mean_loss", "worst_loss", "variance", "n_groups")
# L-BFGS needs a gradient, so it meets the hinge through ever narrower roundings of its kink.
_HINGE_SMOOTHING = (1.0, 0.1, 1e-2, 1e-3, 1e-4)
# A step in a huge column's weight that changes its rows' scores by this much, on average.
_LONG_STEP = 30
_MOST_RESTARTS = 50  # of L-BFGS in new coordinates, since rounding could renew those for ever
# Each model of zeros has a loss of 1.
_RUNAWAY_LOSS = 1e9
# Federated rounds have settled once their later half has gained less than this share of the
# objective. That is first judged after twice this many.
_SETTLED, _FIRST_CHECK, MOST_ROUNDS = 0.01, 25, 1600
# They are not at the optimum if one coordinate alone can still gain this share.
_STALLED = 0.02


@dataclass(frozen=True)
class FairObjective:
    q: float
    alpha: float
    squared: bool
    fit_intercept: bool
    shape: tuple[int, int]  # models, features + 1


def power_mean(losses: Floats, weights: Floats, q: float) -> float:
    """Return `mean(losses^(q+1))^(1/(q+1))`, which has the minimiser of the q-FFL objective."""
    top = losses.max()
    if not top:
        return 0.0
    mean = (weights * (losses / top) ** (q + 1)).sum() / weights.sum()
    return float(top * mean ** (1 / (q + 1)))


class Coordinator:
    """Holds no rows: it knows the sites by their summaries and replies."""

    def __init__(
        self,
        sites: Federation,
        summaries: list[Summary],
        weights: Floats,
        settings: FairObjective,
        show: Show | None,
    ) -> None:
        self.sites, self.summaries, self.settings, self.show = sites, summaries, settings, show
        self.sizes = np.array([summary.header.n_rows for summary in summaries])
        self.weights = weights / weights.sum()
        self.everyone = np.arange(len(summaries))
        self.history: list[tuple[float, ...]] = []
        self.lost: set[int] = set()
        every = np.arange(math.prod(settings.shape)).reshape(settings.shape)
        # For each site, where the numbers of its reply belong in the flattened models.
        self.slots = [
            (every if columns is None else every[:, np.concatenate([columns, [-1]])]).ravel()
            for columns in (summary.header.columns for summary in summaries)
        ]
        self.all_slots = np.concatenate(self.slots)
        self.lengths = np.array([len(slots) for slots in self.slots])

    def minimise(self, tol: float, max_iter: int) -> tuple[Floats, str]:
        """Return the models that L-BFGS ends on, and why it ended.

        It works in standardised coordinates, and on the logarithm of the objective, so that neither
        its speed nor `tol` depends on units.
        """
        settings, losses = self.settings, np.empty(0)
        coordinates, models = self._coordinates(), np.zeros(settings.shape)

        def objective(point: Floats, smoothing: float) -> tuple[float, Floats]:
            nonlocal losses
            trial = models + coordinates.step_of(point)
            replies = self._ask_everyone(trial, smoothing)
            losses = self._penalised(replies, trial)
            gradient = self._log_gradient(replies, losses, trial, coordinates.used)
            value = power_mean(losses, self.weights, settings.q)
            return math.log(value), coordinates.gradient(gradient)

        coordinates.whiten(partial(self._mean_products, models))
        for stage, smoothing in enumerate((0.0,) if settings.squared else _HINGE_SMOOTHING):
            to_rounding = stage == 0 and coordinates.may_hide_gradient
            for _ in range(_MOST_RESTARTS):
                point, status = descend(
                    partial(objective, smoothing=smoothing),
                    np.zeros(len(models) * len(coordinates.used)),
                    gtol=0 if to_rounding else tol,
                    ftol=0 if to_rounding else max(tol**2, tol * smoothing**0.5 / 100),
                    max_iter=max_iter - len(self.history),
                    on_step=lambda: self._record(losses, self.weights),
                )
                models += coordinates.step_of(point)
                self._leave_far_rows(models, coordinates, smoothing)
                if not coordinates.whiten(partial(self._mean_products, models)):
                    break
        return models, status

    def _leave_far_rows(self, models: Floats, coordinates: Coordinates, smoothing: float) -> None:
        """Move each huge column's weights a long way, in place, where that is downhill to the end.

        Rows with a code for "missing" then lie far beyond the margin, and no longer set the scale.
        """
        if not len(coordinates.sizes):
            return
        losses = self._penalised(self._ask_everyone(models, smoothing), models)
        for feature, size in zip(coordinates.huge[:-1], coordinates.sizes, strict=True):
            for step in _LONG_STEP / size, -_LONG_STEP / size:
                trial = models.copy()
                trial[:, feature] += step
                replies = self._ask_everyone(trial, smoothing)
                slopes = self._log_gradient(replies, losses, trial, np.array([feature, -1]))[:, 0]
                models[slopes * step < 0, feature] += step

    def _mean_products(self, models: Floats, features: Indices, axes: Floats) -> Floats:
        found = self.sites.products(models, features, axes)
        totals = np.zeros((len(models), len(features) + 1, len(features) + 1))
        for site in sorted(found):
            totals += self.weights[site] * found[site]
        products, shares = totals[:, :-1, :-1], totals[:, -1, -1]  # of the rows that count
        products[shares == 0] = np.eye(len(features))
        return products / np.where(shares, shares, 1)[:, None, None]

    def _ask_everyone(self, models: Floats, smoothing: float) -> Replies:
        replies = self.sites.ask(Request(models, self.settings.squared, smoothing), self.everyone)
        if len(replies.sites) < len(self.everyone):
            raise ConnectionError(
                f"Sites {np.setdiff1d(self.everyone, replies.sites)[:10].tolist()} were lost. "
                "The exact solver needs every site; the federated solvers go on without some."
            )
        return replies

    def _log_gradient(
        self, replies: Replies, losses: Floats, models: Floats, used: Indices
    ) -> Floats:
        """Return the gradient of the objective's logarithm, on the `used` columns."""
        pulls = self.weights[replies.sites] * (losses / losses.max()) ** self.settings.q
        pulls /= (pulls * losses).sum()
        gradient = self._combined(replies, pulls).take(used, axis=1)
        gradient[:, :-1] += self.settings.alpha * pulls.sum() * models.take(used[:-1], axis=1)
        return gradient

    def _coordinates(self) -> Coordinates:
        own = self.settings
        return Coordinates(self.summaries, self.weights, own.shape, own.alpha, own.fit_intercept)

    def automatic_eta(self) -> float:
        """Return the longest step that is stable at every site."""
        curvature = np.max([summary.curvature for summary in self.summaries])
        if not np.isfinite(curvature):
            raise ValueError("The squares of X overflow. Scale it down.")
        return 1 / (float(curvature) + self.settings.alpha)

    def federate(
        self, request: Request, rounds: int | None, per_round: int | None, accelerate: bool
    ) -> tuple[Floats, str]:
        """Return the models after q-FedSGD, or q-FedAvg given local epochs, and a status.

        Without a number of `rounds`, it ends once the objective has settled. `accelerate` adds
        Nesterov's momentum at the server, restarted when it points uphill (O'Donoghue and Candes,
        2015). It would magnify the noise of sampled sites, so those go without. It also shortens
        local steps once they hold the model away from the optimum, as they do on unlike sites.
        """
        sampling = per_round is not None and per_round < len(self.everyone)
        models = ahead = request.models
        checks = [_FIRST_CHECK << at for at in range((MOST_ROUNDS // _FIRST_CHECK).bit_length())]
        checks = [rounds // 4, rounds // 2, rounds] if rounds else checks
        objectives, streak, shortened, step = [math.inf, math.inf], 0, False, np.zeros_like(models)
        for number in range(checks[-1]):
            weights = self.weights
            if sampling:
                # Drawn by weight, so a site then counts once for each time that it was drawn.
                seeds = np.random.SeedSequence(request.seed, spawn_key=(number,))
                weights = np.random.default_rng(seeds).multinomial(per_round or 0, weights)
            request = replace(request, models=ahead, round=number)
            replies = self._ask_survivors(request, np.flatnonzero(weights))
            losses, weights = self._penalised(replies, ahead), weights[replies.sites]
            self._record(losses, weights)
            if len(losses):
                step = self._server_step(request, replies, losses, weights)
                move = ahead - step - models
                streak = streak + 1 if np.einsum("ij,ij", step, move) < 0 else 0
                models = ahead = ahead - step
                if accelerate and not sampling:
                    ahead = models + streak / (streak + 3) * move
            if number + 1 in checks:
                objective, gradient = self._assess(models)
                slope = objective * math.sqrt(np.square(gradient).sum())
                earlier, later = objectives[-2] - objectives[-1], objectives[-1] - objective
                objectives.append(objective)
                # A crawl gains little too, but twice as much in twice the rounds.
                settled = later <= max(_SETTLED**2 * objective, min(_SETTLED * objective, earlier))
                drifted = request.eta * slope > 2 * math.sqrt(np.square(step).sum())
                drifted = drifted and accelerate and request.epochs > 0
                if settled and earlier < math.inf and (shortened or not drifted) and not rounds:
                    break
                if shortened := drifted:
                    request = replace(request, local_share=request.local_share / 4)
        if not settled:
            return models, "rounds"
        within_reach = self._within_reach(models, objective, gradient) if objective else 0.0
        return models, "converged" if within_reach <= _STALLED else "stalled"

    def _assess(self, models: Floats) -> tuple[float, Floats]:
        """Return the objective, and the gradient of its logarithm on the columns in use."""
        replies = self._ask_survivors(Request(models, self.settings.squared), self.everyone)
        losses = self._penalised(replies, models)
        if not losses.any():
            return 0.0, np.zeros(0)
        gradient = self._log_gradient(replies, losses, models, self._coordinates().used)
        gradient[:, -1] *= self.settings.fit_intercept
        return power_mean(losses, self.weights[replies.sites], self.settings.q), gradient

    def _within_reach(self, models: Floats, objective: float, gradient: Floats) -> float:
        """About the share of the objective that a move along the best coordinate can gain."""
        coordinates = self._coordinates()
        coordinates.whiten(partial(self._mean_products, models))
        steepest = np.abs(coordinates.gradient(gradient)).max()
        return steepest**2 * objective / (4 * (self.settings.q + 1))

    def _server_step(
        self, request: Request, replies: Replies, losses: Floats, weights: Floats
    ) -> Floats:
        """Return `sum(F^q g) / sum(q F^(q-1) |g|^2 + L F^q)`, weighted.

        A site's `g` is a vector on its own columns, plus some `shrink` times all the weights.
        """
        q, inverse, sites = self.settings.q, 1 / request.eta, replies.sites
        slots, lengths = self._slots_of(sites), self.lengths[sites]
        coef = request.models.copy()
        coef[:, -1] = 0
        own_coef = coef.ravel()[slots]
        shrink, vectors = np.full(len(sites), request.alpha), replies.vectors
        if request.epochs:
            rows = self.sizes[sites]
            share, epochs = request.local_share, request.epochs
            kept = (1 - share * request.eta * request.alpha / rows) ** (rows * epochs)
            # Shorter local steps are scaled back to the same move along the stiffest direction.
            gain = inverse * math.expm1(-epochs) / math.expm1(-epochs * share)
            shrink = gain * (1 - kept)
            vectors = gain * (request.models.ravel()[slots] - vectors)
            vectors -= shrink.repeat(lengths) * own_coef
        elif not request.fit_intercept:
            vectors = vectors * ((slots + 1) % coef.shape[1] > 0)
        terms = vectors * (vectors + 2 * shrink.repeat(lengths) * own_coef)
        squares = np.add.reduceat(terms, lengths.cumsum() - lengths) + shrink**2 * (coef**2).sum()
        if not losses.max():
            return np.zeros_like(coef)
        pulls = weights * (losses / losses.max()) ** q
        bends = np.divide(np.maximum(squares, 0), losses, np.zeros(len(sites)), where=losses > 0)
        step = self._combined(replies._replace(vectors=vectors), pulls)
        return (step + (pulls * shrink).sum() * coef) / (pulls * (q * bends + inverse)).sum()

    def final_losses(self, models: Floats) -> Floats:
        """Return every site's loss, or NaN where the site is lost."""
        replies = self._ask_survivors(Request(models, self.settings.squared), self.everyone)
        losses = np.full(len(self.everyone), np.nan)
        losses[replies.sites] = self._penalised(replies, models)
        return losses

    def _ask_survivors(self, request: Request, chosen: Indices) -> Replies:
        replies = self.sites.ask(request, chosen)
        if not (replies.losses <= _RUNAWAY_LOSS * len(request.models)).all():
            raise FloatingPointError
        if self.lost or len(replies.sites) < len(chosen):
            answered = set(replies.sites.tolist())
            newly_lost = sorted(set(chosen.tolist()) - answered - self.lost)
            self.lost = self.lost.union(newly_lost) - answered
            if len(self.lost) == len(self.everyone):
                raise ConnectionError("Every site was lost.")
            if newly_lost:
                warnings.warn(
                    f"Sites {newly_lost} were lost after {len(self.history)} rounds, and are left "
                    "out until their data is back.",
                    RuntimeWarning,
                    stacklevel=6,
                )
        return replies

    def _penalised(self, replies: Replies, models: Floats) -> Floats:
        return replies.losses + self.settings.alpha / 2 * np.square(models[:, :-1]).sum()

    def _slots_of(self, sites: Indices) -> Indices:
        if len(sites) == len(self.everyone):
            return self.all_slots
        return np.concatenate([self.slots[site] for site in sites.tolist()])

    def _combined(self, replies: Replies, pulls: Floats) -> Any:
        """Return the weighted sum of the replies' vectors, added in the order of the sites."""
        terms = replies.vectors * pulls.repeat(self.lengths[replies.sites])
        shape = self.settings.shape
        return np.bincount(self._slots_of(replies.sites), terms, math.prod(shape)).reshape(shape)

    def _record(self, losses: Floats, weights: Floats) -> None:
        figures = [math.nan] * 4
        if len(losses):
            objective = power_mean(losses, weights, self.settings.q)
            figures = [objective, losses.mean(), losses.max(), losses.var()]
        self.history.append((*figures, len(losses)))
        if self.show:
            self.show(len(self.history), objective=f"{figures[0]:.6g}", worst=f"{figures[2]:.4g}")
