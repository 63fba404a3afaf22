"""A fit on one worker's copy of some rows, which other workers help with once they are idle.

The rounds stay on that worker. Its large sums of kernel values, which are most of a long fit, are
divided by column between it and the helpers. Each of those has a copy of the rows too.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svmcache._cluster.shard import Shard
from svmcache._cluster.solver_thread import SolverThread
from svmcache._cluster.workers import Copy, DaskRows
from svmcache._engine import core
from svmcache._engine.kernels import Kernel, TrainingSet, training_set
from svmcache._engine.reports import Settings
from svmcache._engine.rows import Floats, Indices
from svmcache._engine.training import run_solver

_MOST_HELPERS = 7  # an estimate: each costs a copy of the rows, and saves less than the last
_WAKE_SECONDS = 0.02


class _Sum(NamedTuple):
    """As SVMC_ADD_TERMS in csrc/include/shard.h."""

    single: bool
    rows: Indices
    weights: Floats
    columns: Indices
    mirrored: int

    def split(self, count: int) -> list["_Sum"]:
        """Into runs of columns that take about equal time."""
        # A value between two mirrored rows of one part serves twice, which saves nearly half.
        costs = np.full(len(self.columns), float(len(self.rows)))
        costs[: self.mirrored] -= 0.4 * min(self.mirrored, len(costs) / count)
        totals = costs.cumsum()
        ends = totals.searchsorted(np.linspace(0, totals[-1], count + 1)[1:-1]).tolist()
        parts = []
        for start, end in zip([0, *ends], [*ends, len(costs)], strict=True):
            mirrored = max(min(end, self.mirrored) - start, 0)
            shift = -start if mirrored else 0  # which brings the part's mirrored terms first
            rows, weights = np.roll(self.rows, shift), np.roll(self.weights, shift)
            parts.append(_Sum(self.single, rows, weights, self.columns[start:end], mirrored))
        return parts


def _training_set(shard: Shard, kernel: Kernel) -> TrainingSet:
    if "data" not in shard.state:
        shard.state["data"] = training_set(shard.chunks[0], kernel, shard.threads, 0)
    return shard.state["data"]


def _pack(shard: Shard, kernel: Kernel) -> None:
    """As the solver does, so that every kernel value has the same bits here as there."""
    if "layout" not in shard.state:
        data = _training_set(shard, kernel)
        assert data.matrix is not None
        shard.state["layout"] = core.Layout(kernel, data.matrix, len(data.weights), False)


def _solve_task(
    shard: Shard,
    shares: bool,
    kernel: Kernel,
    fields: dict[str, Any],
    settings: Settings,
    *rest: Any,
) -> core.Solved | _Sum:
    settings = settings._replace(threads=shard.threads, verbose=False)
    data = _training_set(shard, kernel)

    def solve(ask: Callable[[_Sum], Any]) -> core.Solved:
        offer_sum = (lambda *request: ask(_Sum(*request))) if shares else None
        return run_solver(data._replace(**fields, offer_sum=offer_sum), settings, *rest).solved()

    shard.state["solver"] = SolverThread(shard.stopped, solve)
    return _go_on(shard, None)


def _go_on(shard: Shard, reply: tuple[Floats, int] | None) -> core.Solved | _Sum:
    return shard.state["solver"].resume(reply)


def _add_part(shard: Shard, kernel: Kernel, part: _Sum) -> tuple[Floats, int]:
    _pack(shard, kernel)
    return shard.state["layout"].add_terms(shard.threads, *part)


@dataclass(eq=False)
class _Fit:
    numbers: Indices
    helpers: list[Copy] = field(default_factory=list)
    n_helpers: int = 0  # with those that are still copying the rows
    has_large_sums: bool = False
    ended: threading.Event = field(default_factory=threading.Event)


class WholeFits:
    """Each slot stands for one worker. One of the coordinator's threads at a time uses it."""

    def __init__(self, rows: DaskRows, kernel: Kernel, settings: Settings) -> None:
        self._rows, self._kernel, self._settings = rows, kernel, settings
        self._fits: list[_Fit] = []

    def solve(
        self, slot: int, numbers: Indices, is_one_problem: bool, fields: dict[str, Any], *rest: Any
    ) -> core.Solved:
        """`run_solver` on the rows with these rising `numbers`, and their labels and weights."""
        rows, fit = self._rows, _Fit(numbers)
        # The error bounds take a kernel value to be rounded alike wherever it is computed.
        shares = is_one_problem and len(rows.workers) > 1 and rows.has_one_isa

        def work() -> core.Solved:
            with rows.copy_to(slot, numbers) as own:
                arguments = shares, self._kernel, fields, self._settings, *rest
                found = rows.call_copy(own, _solve_task, *arguments)
                while isinstance(found, _Sum):
                    fit.has_large_sums = True
                    found = rows.call_copy(own, _go_on, self._add_up(found, own, fit.helpers))
                return found

        self._fits.append(fit)
        try:
            return rows.retrying(work)
        finally:
            self._fits.remove(fit)
            fit.ended.set()

    def _add_up(self, whole: _Sum, own: Copy, helpers: list[Copy]) -> tuple[Floats, int] | None:
        """The sums and the count of kernel values; or None, to leave them to the solver."""
        current = [each for each in helpers if each.generation == own.generation]
        actors = {each.worker: each.actor for each in [*current, own]}
        if len(actors) == 1:
            return None
        parts = zip(actors, whole.split(len(actors)), strict=True)
        arguments = {worker: (self._kernel, part) for worker, part in parts}
        sums, counts = zip(*self._rows.call(_add_part, arguments, actors).values(), strict=True)
        return np.concatenate(sums), sum(counts)

    def help(self, slot: int, is_over: threading.Event) -> None:
        """Lend the slot's worker to one fit after another."""
        while not is_over.wait(_WAKE_SECONDS):
            needy = [
                fit
                for fit in self._fits.copy()
                if fit.has_large_sums and fit.n_helpers < _MOST_HELPERS
            ]
            if needy:
                fit = max(needy, key=lambda fit: len(fit.numbers) ** 2 / (1 + fit.n_helpers))
                fit.n_helpers += 1
                with ExitStack() as stack:
                    self._rows.retrying(partial(self._join, fit, slot, stack))
                    fit.ended.wait()

    def _join(self, fit: _Fit, slot: int, stack: ExitStack) -> None:
        copy = stack.enter_context(self._rows.copy_to(slot, fit.numbers))
        self._rows.call_copy(copy, _pack, self._kernel)
        fit.helpers.append(copy)
