"""A linear SVM's fit on Dask workers.

Each part of the rows gets a solver of its own, in a thread. The solvers take the same steps, since
they stop at every sum over the rows, and the coordinator adds up their shares.
"""

import time
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcache._cluster.shard import Shard
from svmcache._cluster.solver_thread import SolverThread
from svmcache._cluster.workers import DaskRows
from svmcache._engine import linear_core
from svmcache._engine.linear_training import LinearProblems, LinearSettings
from svmcache._engine.rows import Floats, merge_rows

# Chunks are read in place if they have this many rows, and this many for each column. Others are
# joined, since every solver repeats the work on the Hessian.
_ROWS_IN_A_PART, _ROWS_FOR_A_COLUMN = 50_000, 100


class _Share(NamedTuple):
    """What some solvers add to one sum; or, at the end, their weights."""

    values: Floats
    largest: bool = False
    reports: Any = None
    progress: tuple[int, float] = (0, 1.0)


def _combined(shares: list[_Share]) -> _Share:
    first = shares[0]
    if any(
        (each.values.shape, each.reports is None) != (first.values.shape, first.reports is None)
        for each in shares
    ):
        raise RuntimeError(
            "The Dask workers took different steps. They must all have the same version of "
            "svmcache, and processors of one family."
        )
    if first.reports is not None:
        return first
    with np.errstate(all="ignore"):
        return first._replace(
            values=reduce(np.maximum if first.largest else np.add, [each.values for each in shares])
        )


class _Solver:
    """The solver of one part of the rows, as `linear_core.fit` sees it."""

    def __init__(self, is_first: bool, isa: int, *arguments: Any) -> None:
        self.is_first, self.isa, self._arguments = is_first, isa, arguments
        self._progress = (0, 1.0)

    def solve(self, ask: Callable[[_Share], tuple[Floats, bool]]) -> _Share:
        self._ask = ask
        problems, settings, weights, warm = self._arguments
        reports = linear_core.fit(problems, settings, weights, warm, self._note, self)
        return _Share(weights, reports=reports)

    def _note(self, done: int, gap: float) -> None:
        self._progress = done, gap

    def combine(self, values: Floats, largest: bool) -> tuple[Floats, bool]:
        return self._ask(_Share(values, largest, progress=self._progress))


def _begin(
    shard: Shard,
    is_first: bool,
    isa: int,
    problems: LinearProblems,
    settings: LinearSettings,
    weights: Floats,
    warm: bool,
) -> _Share:
    """`problems` has the labels and costs of this worker's rows."""
    enough = max(_ROWS_IN_A_PART, _ROWS_FOR_A_COLUMN * (len(weights) - 1))
    parts: list[list[Any]] = []
    for chunk in shard.chunks:
        if not parts or sum(map(len, parts[-1])) >= enough:
            parts.append([])
        parts[-1].append(chunk)
    start = 0
    solvers: list[SolverThread] = []
    for X in map(merge_rows, parts):
        rows = slice(start, start := start + len(X))
        own = problems._replace(X=X, y=problems.y[rows], costs=problems.costs[rows])
        arguments = own, settings._replace(threads=shard.threads), weights.copy(), warm
        solver = _Solver(is_first and not solvers, isa, *arguments)
        solvers.append(SolverThread(shard.stopped, solver.solve))
    shard.state["solvers"] = solvers
    return _resume(shard, None)


def _resume(shard: Shard, reply: tuple[Floats, bool] | None) -> _Share:
    return _combined([solver.resume(reply) for solver in shard.state["solvers"]])


def fit_on_workers(
    problems: LinearProblems,
    settings: LinearSettings,
    weights: Floats,
    warm: bool,
    watch: Callable[[int, float], None] | None = None,
) -> NDArray[np.void]:
    """As `linear_core.fit`. After the loss of a worker it starts again."""
    rows: DaskRows = problems.X
    deadline = time.monotonic() + settings.max_time

    def solve() -> _Share:
        arguments: dict[int, tuple[Any, ...]] = {}
        for worker in rows.workers:
            y, costs = rows.part_of(problems.y, worker), rows.part_of(problems.costs, worker)
            own = problems._replace(
                X=None, y=y.astype(np.int16) if y.dtype.kind == "i" else y, costs=costs
            )
            arguments[worker] = (not arguments, rows.isa, own, settings, weights, warm)
        share = _combined(list(rows.call(_begin, arguments).values()))
        while share.reports is None:
            if watch:
                watch(*share.progress)
            reply = share.values, time.monotonic() > deadline
            share = _combined(list(rows.call_all(_resume, reply).values()))
        return share

    last = rows.retrying(solve)
    weights[:] = last.values
    return last.reports
