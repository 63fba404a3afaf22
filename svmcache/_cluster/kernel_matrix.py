"""Answers the solver's requests (csrc/include/shard.h) from the workers that hold the rows."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from svmcache._cluster import active_rows
from svmcache._cluster.active_rows import ActiveRows, Packing, Terms
from svmcache._cluster.pairs import solve_small_pairs
from svmcache._cluster.workers import DaskRows
from svmcache._engine import core
from svmcache._engine.bridge import Matrix
from svmcache._engine.rows import Floats, Indices, Rows, batches, merge_rows, take

_Result = TypeVar("_Result")
# Up to a few times the largest working set, a round trip would outlast the work that it shares out.
_FEW_ROWS = 2 * 4096
# The candidates for each direction, as a share of the last block; and the fewest from one worker.
_CANDIDATE_SHARE, _FEWEST_CANDIDATES = 0.75, 32
_TERM_VALUES_AT_ONCE = 2**23


class _Problem:
    """The active rows of one problem, and all that is needed to give them to new workers."""

    def __init__(
        self, settings: tuple[Any, ...], numbers: Indices, gradient: Floats, offsets: list[Floats]
    ) -> None:
        self.settings, self.numbers = settings, numbers.copy()
        self.first_gradient, self.offsets = gradient.copy(), np.array(offsets)
        self.changes: dict[int, float] = {}  # the net weight of each term since that gradient
        self.generation = 0  # of the workers that have them
        self.positions: dict[int, Indices] = {}  # of each worker's rows
        self.here: ActiveRows | None = None  # if they are few
        self.block: Indices = np.zeros(0, np.int32)  # the latest one's positions
        # The rows that are at hand: those few, or else the latest block's and the candidates.
        self.rows: Rows = None
        self.held: Indices = np.zeros(0, np.int32)  # their numbers

    def held_rows(self, numbers: Indices) -> Rows:
        """None unless all are at hand."""
        if not len(self.held):
            return None
        order = self.held.argsort()
        places = order[self.held.searchsorted(numbers, sorter=order).clip(max=len(order) - 1)]
        return take(self.rows, places) if np.array_equal(self.held[places], numbers) else None

    def share(self, worker: int, positions: Indices) -> tuple[Indices, Indices]:
        """Those of the `positions` that a worker has, and their places among its rows."""
        own = self.positions[worker]
        places = own.searchsorted(positions).clip(max=len(own) - 1)
        has = own[places] == positions
        return positions[has], places[has].astype(np.int32)


class RemoteKernelMatrix:
    def __init__(
        self,
        rows: DaskRows,
        pack: Callable[[], tuple[Packing, Floats]],
        row_values: int,
        threads: int,
    ) -> None:
        self.rows, self._pack, self._threads = rows, pack, threads
        self._row_values = row_values  # in a typical row
        self._problems: dict[int, _Problem] = {}
        self.layout: Any = None

    def prepare(self) -> None:
        """Before a problem is spread. Pairs that are solved whole need none of this."""
        if self.layout is None:
            packing, self.scales = self._pack()
            self._arguments = self._threads, packing.integral, packing.n_rows
            self.layout = packing.layout()

    def _columns(self, rows: Rows, *settings: Any) -> core.Columns:
        return core.Columns(self.layout, Matrix(rows), *self._arguments, *settings)

    def _rows_of(self, numbers: Indices, problem: _Problem | None) -> Rows:
        rows = problem.held_rows(numbers) if problem else None
        return self.rows[numbers] if rows is None else rows

    def add_terms(
        self,
        single: bool,
        numbers: Indices,
        weights: Floats,
        columns: Indices,
        mirrored: int,
        seconds: float,
        sums: Floats,
    ) -> tuple[bool, int]:
        """Return whether the time ran out, and how many kernel values were computed."""
        deadline, evaluations = time.monotonic() + seconds, 0
        parts = batches(len(numbers), self._row_values, _TERM_VALUES_AT_ONCE)

        def ask(terms: Terms) -> list[tuple[Indices, Any]]:
            groups, left = self.rows.split(columns), deadline - time.monotonic()
            count = mirrored if len(parts) == 1 else 0
            arguments = {
                worker: (single, terms, columns[places], places[places < count], left)
                for worker, places in groups.items()
            }
            replies = self.rows.call(active_rows.add_terms, arguments)
            return [(places, replies[worker]) for worker, places in groups.items()]

        for part in parts:
            terms = Terms(numbers[:0], self.rows[numbers[part]], weights[part])
            for places, (added, is_late, count) in self.rows.retrying(partial(ask, terms)):
                sums[places] += added
                evaluations += count
                if is_late:
                    return True, evaluations
        return False, evaluations

    def load(
        self,
        owner: int,
        settings: tuple[Any, ...],
        numbers: Indices,
        gradient: Floats,
        offsets: list[Floats],
    ) -> None:
        last = self._problems.get(owner)
        problem = self._problems[owner] = _Problem(settings, numbers, gradient, offsets)
        if len(numbers) <= _FEW_ROWS:
            problem.rows, problem.held = self._rows_of(numbers, last), problem.numbers
            problem.here = ActiveRows(
                problem.numbers, self._columns(problem.rows, *settings), gradient, problem.offsets
            )
        else:
            self.rows.retrying(lambda: self._send(owner, last))

    def _send(self, owner: int, last: _Problem | None = None) -> None:
        """Give the workers their rows of a problem, if they lack them."""
        problem = self._problems[owner]
        if problem.generation == self.rows.generation:
            return
        is_current = (
            last and last.generation == self.rows.generation and last.settings == problem.settings
        )
        kept = _places_among(last, problem) if last and is_current else None
        problem.positions = self.rows.split(problem.numbers)
        arguments = {
            worker: (
                owner,
                problem.settings,
                problem.numbers[own],
                problem.first_gradient[own],
                problem.offsets[:, own],
                None if last is None or kept is None else last.share(worker, kept[own])[1],
            )
            for worker, own in problem.positions.items()
        }
        self.rows.call(active_rows.load, arguments)
        problem.generation = self.rows.generation

    def _current(self, owner: int, work: Callable[[], _Result]) -> _Result:
        """Do work on the workers' rows of a problem. A loss takes the gradient with it, which is
        then summed again from the changes."""
        problem = self._problems[owner]

        def attempt() -> tuple[_Result] | None:
            if problem.generation != self.rows.generation and problem.changes:
                return None
            self._send(owner)
            return (work(),)

        while not (result := self.rows.retrying(attempt)):
            numbers = np.array(list(problem.changes))
            weights = np.array(list(problem.changes.values()))
            self.add_terms(
                False, numbers, weights, problem.numbers, 0, np.inf, problem.first_gradient
            )
            problem.changes.clear()
        return result[0]

    def block(self, owner: int, positions: Indices, out: Any) -> None:
        problem = self._problems[owner]
        problem.block, numbers = positions.copy(), problem.numbers[positions]
        rows = self._rows_of(numbers, problem)
        if not problem.here:
            problem.rows, problem.held = rows, numbers
        self._columns(rows, problem.settings[0]).block(out)

    def update(
        self,
        owner: int,
        numbers: Indices,
        weights: Floats,
        recurs: Any,
        moved: Indices,
        offsets: list[Floats],
        gradient: Floats,
    ) -> Indices:
        """Return the counts of hits, misses and kernel values."""
        problem = self._problems[owner]
        terms = Terms(numbers, self._rows_of(numbers, problem), weights, recurs)
        if problem.here:
            counts = problem.here.add(terms)
            gradient[:] = problem.here.gradient
            return counts
        problem.offsets[:, moved] = [each[moved] for each in offsets]
        sampled = np.arange(core.SAMPLED_ROWS) * len(gradient) // core.SAMPLED_ROWS
        quota = _CANDIDATE_SHARE * len(problem.block) / len(gradient)  # for each row

        def ask() -> dict[int, Any]:
            arguments = {}
            for worker, own in problem.positions.items():
                positions, places = problem.share(worker, moved)
                arguments[worker] = (
                    owner,
                    terms,
                    places,
                    problem.offsets[:, positions],
                    problem.share(worker, problem.block)[1],
                    problem.share(worker, sampled)[1],
                    max(int(quota * len(own)), _FEWEST_CANDIDATES),
                )
            return self.rows.call(active_rows.update, arguments)

        replies, counts = self._current(owner, ask), np.zeros(3, np.int64)
        for number, weight in zip(numbers.tolist(), weights.tolist(), strict=True):
            problem.changes[number] = problem.changes.get(number, 0) + weight
        gradient[:] = np.nan
        numbers_held, rows_held = [problem.held], [] if problem.rows is None else [problem.rows]
        for worker, (of_block, places, values, rows, own_counts) in replies.items():
            positions = problem.positions[worker][places]
            gradient[problem.share(worker, problem.block)[0]] = of_block
            gradient[positions] = values
            numbers_held.append(problem.numbers[positions])
            rows_held.append(rows)
            counts[:2], counts[2] = own_counts[:2], counts[2] + own_counts[2]
        problem.held, problem.rows = np.concatenate(numbers_held), merge_rows(rows_held)
        return counts

    def fetch(self, owner: int, gradient: Floats) -> None:
        problem = self._problems[owner]
        if not problem.here:
            parts = self._current(
                owner,
                lambda: self.rows.call(
                    active_rows.gradient_of, dict.fromkeys(problem.positions, (owner,))
                ),
            )
            for worker, own in problem.positions.items():
                gradient[own] = parts[worker]

    def solve_small_pairs(self, *problems: Any) -> Iterator[core.Solved]:
        return solve_small_pairs(self._row_values, *problems)

    def forget_problems(self) -> None:
        """After a solve. This frees the workers' caches."""
        self._problems.clear()
        if self.layout is not None:
            self.rows.ask_all(active_rows.unload)


def _places_among(last: _Problem, problem: _Problem) -> Indices | None:
    """Where a problem's rows stood among the last ones, if they are some of those, in order."""
    if len(problem.numbers) > len(last.numbers):
        return None
    places = np.flatnonzero(np.isin(last.numbers, problem.numbers, kind="table"))
    return places if np.array_equal(last.numbers[places], problem.numbers) else None
