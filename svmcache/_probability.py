"""Class probabilities as LIBSVM makes them: a sigmoid for each pair of classes, fitted to
cross-validated decision values, and the pairs then coupled."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state, gen_batches

from svmcache import _core
from svmcache._config import Settings
from svmcache._kernels import KernelData, take
from svmcache._model import Model
from svmcache._problems import (
    Solutions,
    Task,
    class_pairs,
    largest_nu,
    pair_number,
    problems_of,
    to_dual,
)
from svmcache._training import left_no_model, solve
from svmcache._validation import Floats, Indices

FOLDS = 5
# The folds' decision values feed only a sigmoid, which errors of this size do not move.
_FOLD_TOLERANCE = 0.05
_CERTAIN = -40.0


def _own_decisions(
    data: KernelData, task: Task, solutions: Solutions, rows: Indices, threads: int
) -> Floats:
    """For each row, the decisions between its class and every other, above zero for the lower."""
    assert task.labels is not None
    dual = to_dual(task, solutions)
    model = Model(data.kernel, dual, data.vectors(dual.support), threads)
    n_classes = len(dual.counts)
    own = task.labels[rows, None]
    other = np.arange(n_classes - 1) + (np.arange(n_classes - 1) >= own)
    pairs = pair_number(n_classes, np.minimum(own, other), np.maximum(own, other))
    values = np.empty(pairs.shape)
    for batch in gen_batches(len(rows), max(2**20 // len(dual.intercepts), 128)):
        decisions = model.decide(take(data.X, rows[batch]), dual.intercepts, threads)
        values[batch] = np.take_along_axis(decisions, pairs[batch], axis=1)
    return -values if n_classes == 2 else values


def calibrate(
    data: KernelData, task: Task, settings: Settings, solutions: Solutions, random_state: Any
) -> tuple[Floats, Floats]:
    """Each pair's A and B: its first class has probability 1 / (1 + exp(A * decision + B))."""
    assert task.labels is not None and task.classes is not None
    members, spans = problems_of(task)
    # Dealing the shuffled rows of each class in turn stratifies the folds. A class of one row
    # cannot be held out, so it gets the decision values of the full model.
    shuffled = check_random_state(random_state).permutation(members)
    shuffled = shuffled[task.labels[shuffled].astype(np.int16).argsort(kind="stable")]
    fold_of = np.full(data.n_rows, -1)
    fold_of[shuffled] = np.arange(len(shuffled)) % FOLDS
    fold_of[shuffled[np.bincount(task.labels[members])[task.labels[shuffled]] == 1]] = FOLDS
    folds = [task._replace(weights=task.weights * (fold_of != fold)) for fold in range(FOLDS)]

    if settings.formulation == "nu_svc":
        settings = settings._replace(nu=min(settings.nu, *(largest_nu(fold)[0] for fold in folds)))
    else:
        settings = settings._replace(tol=max(settings.tol, _FOLD_TOLERANCE))
    starts = sp.vstack([solutions.as_matrix(data.n_rows)] * FOLDS, format="csr")
    models = [*solve(data, folds, settings, starts), solutions]
    values = np.empty((data.n_rows, len(task.classes) - 1))
    for fold, model in enumerate(models):
        rows = (fold_of == fold).nonzero()[0]
        if len(rows):
            usable = solutions if left_no_model(model) else model
            values[rows] = _own_decisions(data, task, usable, rows, settings.threads)

    first, second = class_pairs(len(task.classes))
    starts = np.concatenate([[0], (spans[:, 1::2] - spans[:, ::2]).cumsum()])
    sizes = np.diff(starts)
    places = np.arange(starts[-1]) + np.repeat(spans[:, ::2].ravel() - starts[:-1], sizes)
    lines = np.repeat(np.stack([second - 1, first], axis=1).ravel(), sizes)
    slopes, offsets = _core.fit_sigmoids(values[members[places], lines], starts, settings.threads)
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
