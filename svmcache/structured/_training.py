"""Which examples each pass visits, how far it trusts the cache, and when to stop."""

from collections import defaultdict
from collections.abc import Callable
from math import ceil, inf
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from svmcache._engine.progress import Show
from svmcache._engine.rows import Indices
from svmcache.structured._core import Trainer
from svmcache.structured._task import CacheLayout, Task, Weights

Figures: TypeAlias = dict[str, Any]

_SHOWN = "dual", "gap", "mistakes"
ACTIVE_SHARE = 0.2  # sweeps skip examples with less than this share of the mean gap
FEW_HOLDERS = 0.3  # the gap is concentrated if at most this share of examples is above the mean
# Known gap is closed first, for free, when it passes this share of the gap that the cache leaves
# unknown: before the first solver call of a round, and then between batches of calls.
BEFORE_CALLS, BETWEEN_CALLS = 0.02, 0.1
BATCHES = 32
ROUNDS_PER_GROWTH, MOST_GROWTH = 20, 10
# With an epsilon, the perceptron first tries this share of an epoch exactly, and goes on so if the
# cache missed more than this share of the mistakes.
EXACT_SHARE, MOST_MISSED = 1 / 8, 0.25


class Effort(NamedTuple):
    """How hard the working sets are worked between passes of inference."""

    sweeps: int  # at most this many visits an example
    settled: float  # the share of the gap at which sweeps stop
    patience: int  # updates at zero before a structure is forgotten


CHEAP, COSTLY = Effort(6, 0.3, 2), Effort(15, 0.1, 30)


class OutOfTime(Exception):
    """Raised inside a pass, which stops between two updates."""


class TrainingRun:
    """What every fit has: a trainer, an order, a clock, a history and a bar."""

    def __init__(
        self,
        task: Task,
        cache: CacheLayout | None,
        epsilon: float,
        random: np.random.Generator,
        show: Show | None,
        max_time: float,
    ) -> None:
        self.task, self.costly, self.amortized = task, task.solve is not None, cache is not None
        self.epsilon, self.shuffled, self.show = epsilon * self.amortized, random.permutation, show
        self.began, self.max_time = perf_counter(), max_time
        self.trainer = Trainer(task, cache, self.poll if show or max_time < inf else None)
        self.everyone = np.arange(len(task.offsets) - 1)
        self.rounds, self.timed_out = 0, False
        self.history: dict[str, list[float]] = defaultdict(list)

    def repeat(
        self, run_round: Callable[[bool], bool], figures: Callable[[], Figures], max_iter: int
    ) -> bool:
        """Call `run_round(is_last)` until it returns True, and return whether it did."""
        done = False
        while not (done or self.timed_out) and self.rounds < max_iter:
            try:
                done = run_round(self.rounds + 1 == max_iter)
            except OutOfTime:
                self.timed_out = True
            self.rounds += 1
            self.timed_out |= not done and self.seconds > self.max_time
            spent = {"solver_calls": self.trainer.tally["solver_calls"], "seconds": self.seconds}
            for name, value in (figures() | spent).items():
                self.history[name].append(value)
            self.draw()
        return done

    @property
    def seconds(self) -> float:
        return perf_counter() - self.began

    def poll(self) -> None:
        if self.seconds > self.max_time:
            raise OutOfTime
        self.draw()

    def draw(self) -> None:
        if self.show:
            shown = {name: past[-1] for name, past in self.history.items() if name in _SHOWN}
            self.show(self.rounds, **shown, calls=str(self.trainer.tally["solver_calls"]))

    def report(self, **figures: Any) -> Figures:
        tally = self.trainer.tally
        return {"solver_calls": tally["solver_calls"], "cache_hits": tally["cache_hits"], **figures}


class DualDescent:
    """Dual coordinate descent.

    `low` and `high` bound each example's share of the duality gap at its last inference. Their sums
    bound the whole gap only if the weights stayed frozen meanwhile.
    """

    def __init__(self, training: TrainingRun, C: float, tol: float) -> None:
        self.training, self.trainer, self.everyone = training, training.trainer, training.everyone
        self.given_c, self.C, self.tol = C, C * training.task.slack_weight, tol
        self.low, self.high = np.zeros((2, len(self.everyone)))
        self.gap = inf  # a bound at the present weights
        # The least bound so far.
        self.primal = self.C * np.square(training.task.worst_losses()).sum()

    def run(self, max_iter: int) -> tuple[Weights, Figures]:
        training = self.training
        one_round = self.amortized_round if training.amortized else self.exact_round
        done = training.repeat(one_round, self.figures, max_iter)
        return self.trainer.weights, training.report(
            dual=self.trainer.tally["dual"],
            gap=self.gap,
            converged=done,
            certified=done,
            C=self.given_c,
        )

    def figures(self) -> Figures:
        dual = self.trainer.tally["dual"]
        self.primal = min(self.primal, dual + self.gap)
        return {"dual": dual, "primal": self.primal, "gap": self.low.sum()}

    @property
    def allowed(self) -> float:
        return self.tol * self.trainer.tally["dual"]

    @property
    def effort(self) -> Effort:
        """A fit that drags on is ill-conditioned, and needs sweeps more than inference."""
        base = COSTLY if self.training.costly else CHEAP
        growth = min(MOST_GROWTH, 1 + self.training.rounds // ROUNDS_PER_GROWTH)
        return Effort(base.sweeps * growth, base.settled, base.patience * growth)

    def infer(self, examples: Indices, epsilon: float, *, frozen: bool) -> None:
        order = examples if frozen else self.training.shuffled(examples)
        patience, self.gap = self.effort.patience, self.gap if frozen else inf
        self.trainer.infer(order, epsilon, self.C, patience, frozen, self.low, self.high)
        if frozen:
            self.gap = max(0.0, float(self.high.sum()))

    def settle(self) -> None:
        """Sweep the working sets that hold the gap, until it is small beside the last one seen."""
        gaps = self.low.copy()
        goal = self.effort.settled * gaps.sum()
        budget = self.effort.sweeps * len(gaps)
        while budget > 0 and gaps.sum() > max(goal, 0):
            active = np.flatnonzero(gaps >= ACTIVE_SHARE * gaps.mean())
            self.trainer.sweep(self.training.shuffled(active), self.C, gaps)
            budget -= max(len(active), len(gaps) // 8 + 1)

    def exact_round(self, last: bool) -> bool:
        """Solve every example, and measure the gap once it looks closed or time is up."""
        self.infer(self.everyone, 0, frozen=False)
        self.settle()
        if last or self.low.sum() <= self.allowed:
            self.infer(self.everyone, 0, frozen=True)
            return self.gap <= self.allowed
        for _ in range(2):
            holders = np.flatnonzero(self.low > self.low.mean())
            if not 0 < len(holders) <= FEW_HOLDERS * len(self.low):
                break
            self.infer(holders, 0, frozen=False)
        return False

    def amortized_round(self, last: bool) -> bool:
        """Learn what the cache can teach, then spend solver calls where its bounds are loosest."""
        self.infer(self.everyone, inf, frozen=False)
        self.settle()
        self.infer(self.everyone, inf, frozen=True)
        self.tighten(self.training.epsilon)
        if self.training.epsilon and self.low.sum() <= self.allowed:
            # Answers taken on trust show no more gap. Only exact ones can end the fit.
            self.training.epsilon = 0
            self.tighten(0)
        return self.gap <= self.allowed

    def tighten(self, epsilon: float) -> None:
        unknown = self.high - self.low
        loosest = np.argsort(-unknown, kind="stable")[: np.count_nonzero(unknown)]
        batch = len(unknown) // BATCHES + 1
        for start in range(0, len(loosest), batch):
            known, most = self.low.sum(), self.high.sum()
            share = BETWEEN_CALLS if start else BEFORE_CALLS
            if most <= self.allowed or known > max(self.allowed, share * (most - known)):
                break
            self.infer(loosest[start : start + batch], epsilon, frozen=True)


def joined(histories: list[dict[str, list[float]]]) -> dict[str, Any]:
    """Add up the histories of separate problems by round. One that has ended keeps its figures."""
    rounds = max(len(each["seconds"]) for each in histories)
    return {
        name: sum(np.pad(each[name], (0, rounds - len(each[name])), "edge") for each in histories)
        for name in histories[0]
    }


def run_perceptron(training: TrainingRun, max_iter: int) -> tuple[Weights, Figures]:
    """Run epochs until an exact one has no mistake, and return the averaged weights."""
    trainer = training.trainer
    before = trainer.tally

    def since(key: str) -> int:
        return trainer.tally[key] - before[key]

    def epoch(last: bool) -> bool:
        nonlocal before
        may_trust = training.epsilon and since("mistakes") and not last
        order, before = training.shuffled(training.everyone), trainer.tally
        exact = ceil(EXACT_SHARE * len(order)) if may_trust else len(order)
        trainer.perceptron_epoch(order[:exact], 0)
        if exact < len(order):
            trusted = since("misses") < MOST_MISSED * since("mistakes")
            trainer.perceptron_epoch(order[exact:], training.epsilon * trusted)
        return not since("mistakes") and not since("guesses")

    done = training.repeat(epoch, lambda: {"mistakes": since("mistakes")}, max_iter)
    for weights, lag in zip(trainer.weights, trainer.lag, strict=True):
        lag /= max(trainer.tally["steps"], 1)
        weights -= lag
    return trainer.weights, training.report(mistakes=since("mistakes"), converged=done)
