"""Pairs of classes that are small enough to be solved whole, each on one worker.

To spread such a pair over the workers would cost more in round trips than it saves. The classes
are cut into groups, and a task solves the pairs between two groups, or those within one.
"""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import combinations_with_replacement
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from svmcache._cluster.whole_fits import WholeFits
from svmcache._engine.core import Solved
from svmcache._engine.kernels import TrainingSet
from svmcache._engine.model import class_pairs, line_of, pair_number, rival_of
from svmcache._engine.reports import Settings
from svmcache._engine.rows import Indices
from svmcache._engine.training import Start, rows_by_class

# The most that a task's rows may hold. A row counts for more than its values, since a fit on very
# many narrow rows is long enough to be worth spreading.
_MOST_VALUES, _ROW_OVERHEAD = 2**24, 100
_TASKS_FOR_A_WORKER = 4


class _Task(NamedTuple):
    classes: Indices  # rising
    split: int  # its pairs have one class before this place and one from it on; 0 for all pairs
    work: float


def _plan(sizes: Indices, most_rows: int, n_workers: int) -> list[_Task]:
    """The tasks that have few enough rows, the longest first. `sizes` has each class's rows."""
    n_groups = math.sqrt(2 * _TASKS_FOR_A_WORKER * n_workers)
    limit = min(most_rows / 2, sizes.sum() / n_groups if n_workers > 1 else math.inf)
    groups: list[list[int]] = []
    filled = math.inf
    for own in np.flatnonzero(sizes).tolist():
        if filled + sizes[own] > limit:
            groups.append([])
            filled = 0
        groups[-1].append(own)
        filled += sizes[own]
    tasks = []
    for one, other in combinations_with_replacement(groups, 2):
        classes, split = (one, 0) if one is other else (one + other, len(one))
        if len(classes) > 1 and sizes[classes].sum() <= most_rows:
            work = float(sizes[one].sum()) * sizes[other].sum() / (1 if split else 2)
            tasks.append(_Task(np.array(classes), split, work))
    return sorted(tasks, key=lambda task: -task.work)


def solve_small_pairs(
    row_values: int,
    data: TrainingSet,
    settings: Settings,
    start: Start | None,
    may_keep_weights: bool,
) -> Iterator[Solved]:
    """Yield each task's pairs as it ends, in the numbering of the whole fit."""
    assert data.labels is not None
    labels, (members, starts) = data.labels, rows_by_class(data)
    n_workers, is_over = len(data.X.workers), threading.Event()
    fits = WholeFits(data.X, data.kernel, settings)
    free_slots: SimpleQueue[int] = SimpleQueue()
    for slot in range(n_workers):
        free_slots.put(slot)

    def run(task: _Task) -> Solved:
        classes, places = task.classes, np.arange(len(task.classes) - 1)
        rows = np.sort(np.concatenate([members[starts[own] : starts[own + 1]] for own in classes]))
        own_labels = classes.searchsorted(labels[rows])
        fields = {"weights": data.weights[rows], "labels": own_labels, "classes": classes}
        # By class and line of the task's coefficients: the line of the whole fit's.
        rivals = classes[rival_of(np.arange(len(classes))[:, None], places)]
        lines = line_of(classes[:, None], rivals).astype(np.int16)
        own_start = None
        if start:
            known = np.flatnonzero(start.columns[rows] >= 0)
            columns = np.full(len(rows), -1, np.int32)
            columns[known] = np.arange(len(known))
            values = start.coefficients[lines[own_labels[known]].T, start.columns[rows[known]]]
            own_start = Start(np.ascontiguousarray(values), columns)
        first, second = class_pairs(len(classes))
        wanted = (first < task.split) & (second >= task.split) | (task.split == 0)
        slot = free_slots.get()
        try:
            found = fits.solve(
                slot, rows, len(classes) == 2, fields, own_start, may_keep_weights, wanted
            )
        finally:
            free_slots.put(slot)
        numbers = pair_number(len(starts) - 1, classes[first], classes[second])
        return found._replace(
            numbers=numbers[found.numbers],
            lines=lines[own_labels[found.rows], found.lines],
            rows=rows[found.rows],
            weights={numbers[at]: row for at, row in found.weights.items()},
        )

    tasks = _plan(np.diff(starts), _MOST_VALUES // (row_values + _ROW_OVERHEAD), n_workers)
    pool, data.X.is_abandoned = ThreadPoolExecutor(n_workers), is_over.is_set
    try:
        futures = [pool.submit(run, task) for task in tasks]
        for _ in range(n_workers - 1):  # these start when no task is waiting
            pool.submit(lambda: fits.help(free_slots.get(), is_over))
        for future in as_completed(futures):
            yield future.result()
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)
        data.X.is_abandoned = None
