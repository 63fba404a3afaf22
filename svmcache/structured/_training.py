"""Which examples each pass visits, how far it trusts the cache, and when to stop."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from svmcache._engine.progress import Show
from svmcache._engine.rows import Indices
from svmcache.structured._core import Trainer
from svmcache.structured._task import CacheLayout, Task, Weights

ACTIVE_SHARE = 0.2  # sweeps skip examples with less than this share of the mean gap
FEW_HOLDERS = 0.3  # the gap is concentrated if at most this share of examples is above the mean
# Known gap is closed first, for free, when it passes this share of the gap that the cache leaves
# unknown: before the first solver call of a round, and then between batches of calls.
BEFORE_CALLS, BETWEEN_CALLS = 0.02, 0.1
BATCHES = 32
ROUNDS_PER_GROWTH, MOST_GROWTH = 20, 10


class Effort(NamedTuple):
    """How hard the working sets are worked between passes of inference."""

    sweeps: int  # at most this many visits an example
    settled: float  # the share of the gap at which sweeps stop
    patience: int  # updates at zero before a structure is forgotten


CHEAP, COSTLY = Effort(6, 0.3, 2), Effort(15, 0.1, 30)


class TrainingRun:
    """What every fit has: a trainer, an order and a bar."""

    def __init__(
        self,
        task: Task,
        cache: CacheLayout | None,
        epsilon: float,
        random: np.random.Generator,
        show: Show | None,
    ) -> None:
        self.trainer = Trainer(task, cache, self.draw if show else None)
        self.costly, self.amortized = task.solve is not None, cache is not None
        self.epsilon, self.shuffled, self.show = epsilon, random.permutation, show
        self.everyone = np.arange(len(task.offsets) - 1)
        self.rounds = 0
        self.figures: dict[str, object] = {}

    def end_round(self, **figures: object) -> None:
        self.rounds += 1
        self.figures = figures
        self.draw()

    def draw(self) -> None:
        if self.show:
            self.show(self.rounds, **self.figures, calls=str(self.trainer.tally["solver_calls"]))

    def report(self, **figures: Any) -> dict[str, Any]:
        tally = self.trainer.tally
        return {"solver_calls": tally["solver_calls"], "cache_hits": tally["cache_hits"], **figures}


class DualDescent:
    """Dual coordinate descent.

    `low` and `high` bound each example's share of the duality gap at its last inference. Their sums
    bound the whole gap only if the weights stayed frozen meanwhile.
    """

    def __init__(self, training: TrainingRun, C: float, tol: float) -> None:
        self.training, self.trainer, self.everyone = training, training.trainer, training.everyone
        self.C, self.tol = C, tol
        self.low, self.high = np.zeros((2, len(self.everyone)))

    def run(self, max_iter: int) -> tuple[Weights, dict[str, Any]]:
        training, done = self.training, False
        while not done and training.rounds < max_iter:
            if training.amortized:
                done = self.amortized_round(training.epsilon)
            else:
                done = self.exact_round(last=training.rounds + 1 == max_iter)
            training.end_round(dual=self.trainer.tally["dual"], gap=self.low.sum())
        gap = max(0.0, float(self.high.sum()))
        return self.trainer.weights, training.report(
            dual=self.trainer.tally["dual"], gap=gap, converged=done, certified=gap <= self.allowed
        )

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
        patience = self.effort.patience
        self.trainer.infer(order, epsilon, self.C, patience, frozen, self.low, self.high)

    def settle(self) -> None:
        """Sweep the working sets that hold the gap, until it is small beside the last one seen."""
        gaps = self.low.copy()
        goal = self.effort.settled * gaps.sum()
        budget = self.effort.sweeps * len(gaps)
        while budget > 0 and gaps.sum() > max(goal, 0):
            active = np.flatnonzero(gaps >= ACTIVE_SHARE * gaps.mean())
            self.trainer.sweep(self.training.shuffled(active), self.C, gaps)
            budget -= max(len(active), len(gaps) // 8 + 1)

    def exact_round(self, *, last: bool) -> bool:
        """Solve every example, and measure the gap once it looks closed or time is up."""
        self.infer(self.everyone, 0, frozen=False)
        self.settle()
        if last or self.low.sum() <= self.allowed:
            self.infer(self.everyone, 0, frozen=True)
            return bool(self.low.sum() <= self.allowed)
        for _ in range(2):
            holders = np.flatnonzero(self.low > self.low.mean())
            if not 0 < len(holders) <= FEW_HOLDERS * len(self.low):
                break
            self.infer(holders, 0, frozen=False)
        return False

    def amortized_round(self, epsilon: float) -> bool:
        """Learn what the cache can teach, then spend solver calls where its bounds are loosest."""
        self.infer(self.everyone, inf, frozen=False)
        self.settle()
        self.infer(self.everyone, inf, frozen=True)
        unknown = self.high - self.low
        loosest = np.argsort(-unknown, kind="stable")[: np.count_nonzero(unknown)]
        batch = len(unknown) // BATCHES + 1
        for start in range(0, len(loosest), batch):
            known, most = self.low.sum(), self.high.sum()
            share = BETWEEN_CALLS if start else BEFORE_CALLS
            if most <= self.allowed or known > max(self.allowed, share * (most - known)):
                break
            self.infer(loosest[start : start + batch], epsilon, frozen=True)
        return bool(self.low.sum() <= self.allowed)


def run_perceptron(training: TrainingRun, max_iter: int) -> tuple[Weights, dict[str, Any]]:
    """Run epochs until an exact one has no mistake, and return the averaged weights."""
    trainer = training.trainer
    mistakes, done = len(training.everyone), False
    while not done and training.rounds < max_iter:
        before = trainer.tally
        epsilon = training.epsilon if mistakes else 0
        trainer.perceptron_epoch(training.shuffled(training.everyone), epsilon)
        mistakes, guesses = (trainer.tally[key] - before[key] for key in ("mistakes", "guesses"))
        done = not mistakes and not guesses
        training.end_round(mistakes=mistakes)
    for weights, lag in zip(trainer.weights, trainer.lag, strict=True):
        lag /= trainer.tally["steps"]
        weights -= lag
    return trainer.weights, training.report(mistakes=mistakes, converged=done)
