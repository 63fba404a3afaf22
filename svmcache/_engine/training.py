"""From a training set to a model: one problem for each pair of classes, or each target."""

import math
import time
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcache._engine import core
from svmcache._engine.kernels import TrainingSet
from svmcache._engine.model import KernelModel
from svmcache._engine.progress import solver_progress
from svmcache._engine.reports import Fit, Settings
from svmcache._engine.rows import Floats, Indices, batches, copy_rows, offsets_of, take, to_dense

MAX_CLASSES = 2000
# A problem's full report lasts only until its batch is done: there may be millions.
_PROBLEMS_AT_ONCE = 2**15
_COUNTS = ("cache_hits", "cache_misses", "kernel_evaluations")
_MOST_WEIGHTS = 2**25
# Past this ratio of C, too few coefficients stay at their bound, and huge ones lose digits.
_FURTHEST_C = 64


def class_totals(data: TrainingSet) -> Floats:
    assert data.labels is not None and data.classes is not None
    return np.bincount(data.labels, data.weights, len(data.classes)).astype(float, copy=False)


def largest_nu(totals: NDArray[np.number]) -> float:
    """The largest nu that every pair of classes allows, from the classes' total weights."""
    lightest = totals[totals > 0].min()
    return 2 * lightest / (lightest + totals.max())


def check_feasible(data: TrainingSet, settings: Settings) -> None:
    """Raise unless the problems have a feasible point."""
    if settings.formulation == "nu_svr" and math.isinf(settings.C):
        raise ValueError("NuSVR needs a finite C, since its coefficients add up to C * nu * rows.")
    if data.classes is None:
        return
    totals, has_nu = class_totals(data), settings.formulation == "nu_svc"
    if not totals.any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if np.count_nonzero(totals) == 1:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class"
            + (", so the specified nu is infeasible." if has_nu else ".")
        )
    if has_nu and settings.nu > (largest := largest_nu(totals)) * (1 + 1e-12):
        light, heavy = data.classes[
            [np.where(totals > 0, totals, np.inf).argmin(), totals.argmax()]
        ]
        usable = np.format_float_positional(largest * (1 + 1e-13), 20)[:12].rstrip("0")
        raise ValueError(
            f"The specified nu is infeasible for classes {light} and {heavy}, which differ too "
            f"much in size or weight. The largest usable nu is {usable}; "
            "class_weight='balanced' allows any."
        )


def rows_by_class(data: TrainingSet) -> tuple[NDArray[np.int32], Indices]:
    """The rows that have weight, grouped by class, and where each class starts among them."""
    members = data.weights.nonzero()[0].astype(np.int32)
    if data.labels is None or data.classes is None:
        return members, np.array([0, len(members)])
    labels = data.labels.take(members).astype(np.int16)  # small integers sort in linear time
    starts = offsets_of(np.bincount(labels, minlength=len(data.classes)))
    return members.take(labels.argsort(kind="stable")), starts


class Start(NamedTuple):
    coefficients: Floats
    columns: Indices  # each row's column among them, or -1


def _start_from(last: KernelModel, data: TrainingSet, C: float) -> Start:
    """The coefficients to start from. Rows match by position.

    When C changes, coefficients at their bound tend to stay there. The others are left alone:
    scaling them too scales the whole decision function, which is a worse start than zero.
    """
    known = np.flatnonzero((last.support >= 0) & (last.support < len(data.weights)))
    columns, coefficients = np.full(len(data.weights), -1, np.int32), last.coefficients
    columns[last.support[known]] = known
    if last.C and last.C != C and 0 < C / last.C <= _FURTHEST_C:
        bounds = min(last.C, 1e100) * data.weights.take(last.support, mode="clip") * (1 - 1e-9)
        coefficients = np.where(abs(coefficients) >= bounds, C / last.C, 1) * coefficients
    return Start(coefficients, columns)


def run_solver(
    data: TrainingSet,
    settings: Settings,
    start: Start | None,
    may_keep_weights: bool,
    wanted: Any = None,
) -> core.Solver:
    """Solve all the problems, or those that the mask `wanted` marks."""
    deadline, total = time.monotonic() + settings.max_time, data.n_problems
    keeps = may_keep_weights and not data.remote
    solver = core.Solver(data, settings, *rows_by_class(data), start, keeps, wanted)
    with solver_progress(settings, total) as watch:
        # Only a single solver can pass the time that one problem leaves on to the others.
        if data.remote and data.classes is not None and total > 1 and math.isinf(deadline):
            results = data.remote.solve_small_pairs(data, settings, start, may_keep_weights)
            with closing(results):
                for solved in results:
                    solver.adopt(solved, watch)
        for batch in batches(total, 1, _PROBLEMS_AT_ONCE):
            share = (batch.stop - batch.start) / (total - batch.start)
            solver.run(batch.stop, (deadline - time.monotonic()) * share, watch)
    return solver


def solve(data: TrainingSet, settings: Settings, last: KernelModel | None = None) -> Fit:
    """Start from the `last` model, if it has as many classes or targets."""
    n_classes = 1 if data.classes is None else len(data.classes)
    resumes = last and (len(last.counts), len(last.intercepts)) == (n_classes, data.n_problems)
    start = _start_from(last, data, settings.C) if last and resumes else None
    width = data.X.shape[1] if data.kernel.name == "linear" else math.inf
    weights_fit = width <= core.MOST_PRIMAL_FEATURES and width * data.n_problems <= _MOST_WEIGHTS
    solver = run_solver(data, settings, start, weights_fit)
    support, counts, coefficients = solver.take_support()
    has_C = settings.formulation not in ("nu_svc", "one_class")
    vectors = np.empty((0, 0))
    intercepts = solver.problems["intercept"].copy()
    if data.remote:
        data.remote.forget_problems()
        vectors = copy_rows(data.X[support], np.arange(len(support)))
    elif data.kernel.name != "precomputed":
        vectors = (copy_rows if data.kernel.has_features else take)(data.X, support)
    model = KernelModel(
        settings.formulation,
        data.kernel,
        None if data.kernel.function else data.X.shape[1],
        support,
        counts,
        vectors,
        coefficients,
        intercepts,
        data.classes,
        C=float(settings.C) if has_C else None,
    )
    if data.remote and data.remote.layout and data.kernel.name == "linear":  # its rows were centred
        shifts = to_dense(model.linear_weights()) @ data.remote.layout.centre
        model = replace(model, intercepts=intercepts - shifts * solver.wanted)
    if solver.primal_weights:
        weights = np.array(to_dense(model.linear_weights()))
        for function, row in solver.primal_weights.items():
            weights[function] = row
        model = replace(model, weights=weights)
    return Fit(model, solver.problems, {name: getattr(solver, name) for name in _COUNTS})
