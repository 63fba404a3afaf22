"""Class probabilities as LIBSVM makes them: a sigmoid for each pair of classes, fitted to
cross-validated decision values, and the pairs then coupled."""

import random
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from svmcache import _core
from svmcache._config import Settings
from svmcache._kernels import KernelData, take
from svmcache._model import Model
from svmcache._problems import (
    Dual,
    Solutions,
    Task,
    class_pairs,
    largest_nu,
    pair_number,
    problems_of,
    to_dual,
)
from svmcache._starts import follow_C
from svmcache._training import left_no_model, solve
from svmcache._validation import Floats, Indices

FOLDS = 3
# The folds' decision values feed only a sigmoid, which errors of this size do not move.
_FOLD_TOLERANCE = 0.25
# With this many rows in every class, and support vectors in every pair, two folds' values fix a
# sigmoid as well as three do.
_PLENTY = 300
_PROBED_ROWS = 16
_CERTAIN = -40.0


def _draw(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31))


_remembered_draw = lru_cache(maxsize=16)(_draw)


def _deal(labels: Indices, members: Indices, random_state: Any) -> Indices:
    """Each row's fold: the shuffled rows of each class are dealt in turn, which stratifies them.

    A class of one row cannot be held out, so it goes to a last fold that the full model scores.
    """
    # Seeding one of NumPy's generators outlasts a small fit, and seeding Python's does not.
    draw = _remembered_draw if isinstance(random_state, Integral) else _draw
    draws = np.frombuffer(random.Random(draw(random_state)).randbytes(4 * len(members)), "<u4")
    own = labels.take(members)
    order = (own.astype(np.int64) << 32 | draws).argsort(kind="stable")
    fold_of = np.full(len(labels), -1)
    fold_of[members.take(order)] = np.arange(len(members)) % FOLDS
    fold_of[members[np.bincount(own).take(own) == 1]] = FOLDS
    return fold_of


def _own_kernel(data: KernelData, members: Indices) -> float:
    """Roughly, by how much a row's kernel value with itself exceeds that with another row."""
    count = min(len(members) // 2 * 2, _PROBED_ROWS)
    rows = members[:: len(members) // count][:count]
    signs = np.array([[1.0, -1.0] * (count // 2)])
    dual = Dual(rows.astype(np.int32), np.array([count]), signs, np.zeros(1))
    model = Model(data.kernel, dual, data.vectors(rows), 1)
    return (signs @ model.decide(take(data.X, rows), dual.intercepts, 1)).item() / count


def _loosen(settings: Settings, solutions: Solutions, own_kernel: float) -> Settings:
    """The tolerance and C under which the folds of a C-SVC stand in for its `solutions`."""
    reports, _, coefficients = solutions
    pairs = np.arange(len(reports)).repeat(reports["support_count"])
    sums = np.bincount(pairs, abs(coefficients), len(reports))
    norms = 2 * (sums + reports["objective"])  # |w|^2
    if not norms.sum() > 0:
        return settings
    # A small C leaves decision values that hardly vary. This is half the gap between the mean
    # values of the two classes' support vectors.
    gap = (norms[sums > 0] / sums[sums > 0]).min(initial=1)
    # Where w is a sum of many like terms it shrinks with the rows, so C makes up for them. That is
    # wrong where the terms cancel, as for a large C, or are unrelated, as for a large gamma.
    alike = min(max(1 - own_kernel * (coefficients @ coefficients) / norms.sum(), 0), 1)
    return settings._replace(
        tol=max(settings.tol, _FOLD_TOLERANCE * gap), C=settings.C * (1 + alike**2 / (FOLDS - 1))
    )


def _decide(
    data: KernelData, task: Task, solutions: Solutions, rows: Indices, pairs: Indices, threads: int
) -> Floats:
    """For each of the rows, the decision values of its line of `pairs`."""
    dual = to_dual(task, solutions)
    model = Model(data.kernel, dual, data.vectors(dual.support), threads)
    return model.reduce_decisions(
        take(data.X, rows),
        dual.intercepts,
        threads,
        lambda part, batch: part[np.arange(len(part))[:, None], pairs[batch]],
    )


@lru_cache(maxsize=4)
def _pairs_by_class(n_classes: int) -> Indices:
    """For each class, its pairs with every other."""
    own, lines = np.arange(n_classes)[:, None], np.arange(n_classes - 1)
    other = lines + (lines >= own)
    return pair_number(n_classes, np.minimum(own, other), np.maximum(own, other))


def calibrate(
    data: KernelData, task: Task, settings: Settings, solutions: Solutions, random_state: Any
) -> tuple[Floats, Floats]:
    """Each pair's A and B: its first class has probability 1 / (1 + exp(A * decision + B))."""
    assert task.labels is not None and task.classes is not None
    n_classes = len(task.classes)
    members = task.weights.nonzero()[0]
    fold_of = _deal(task.labels, members, random_state)
    fewest = min(np.bincount(task.labels[members]).min(), solutions.reports["support_count"].min())
    n_folds = FOLDS - int(fewest >= _PLENTY)
    folds = [task._replace(weights=task.weights * (fold_of != fold)) for fold in range(n_folds)]
    if settings.formulation == "nu_svc":  # whose solver holds the violation to its margin anyway
        nu = min(settings.nu, *(largest_nu(fold)[0] for fold in folds))
        loose = settings._replace(nu=nu, tol=max(settings.tol, _FOLD_TOLERANCE))
    else:
        loose = _loosen(settings, solutions, _own_kernel(data, members))
    starts = Solutions._make(np.concatenate([part] * n_folds) for part in solutions).as_matrix(
        data.n_rows
    )
    if loose.C > settings.C:
        starts = follow_C(starts, settings.C * task.weights, loose.C / settings.C)
    models = {**dict(enumerate(solve(data, folds, loose, starts))), FOLDS: solutions}
    values = np.empty((data.n_rows, n_classes - 1))  # above zero for the first class of a pair
    for fold, model in models.items():
        rows = (fold_of == fold).nonzero()[0]
        if len(rows):
            usable = solutions if left_no_model(model) else model
            pairs = _pairs_by_class(n_classes).take(task.labels.take(rows), axis=0)
            found = _decide(data, task, usable, rows, pairs, settings.threads)
            values[rows] = -found if n_classes == 2 else found

    if n_folds < FOLDS:
        task = task._replace(weights=task.weights * (fold_of < n_folds))
    return _fit_sigmoids(task, values, settings.threads)


def _fit_sigmoids(task: Task, values: Floats, threads: int) -> tuple[Floats, Floats]:
    """`values` has each row's decision against every other class."""
    members, spans = problems_of(task)
    first, second = class_pairs(values.shape[1] + 1)
    sizes = (spans[:, 1::2] - spans[:, ::2]).ravel()
    starts = np.concatenate([[0], sizes.cumsum()])
    places = np.arange(starts[-1]) + (spans[:, ::2].ravel() - starts[:-1]).repeat(sizes)
    lines = np.array([second - 1, first]).T.repeat(sizes)
    slopes, offsets = _core.fit_sigmoids(values[members[places], lines], starts, threads)
    unposed = (sizes.reshape(-1, 2) == 0).any(axis=1)
    slopes[unposed], offsets[unposed] = _CERTAIN, 0
    return slopes, offsets


def probabilities(
    decisions: Floats, slopes: Floats, offsets: Floats, n_classes: int, threads: int
) -> Floats:
    """Couple the decisions, which have scikit-learn's signs and are overwritten."""
    decisions *= -np.asarray(slopes) if n_classes == 2 else slopes
    decisions += offsets
    return _core.couple(decisions, n_classes, threads)
