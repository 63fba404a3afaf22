"""Runs the solver on a task, and turns how it ended into a report, a warning or an error."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

from svmcache import _core
from svmcache._bridge import Matrix
from svmcache._config import Settings
from svmcache._kernels import NOT_FINITE, KernelData
from svmcache._problems import Solutions, Task, class_pairs, problems_of
from svmcache._progress import Show, progress

_SCALE = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
_WARNINGS = {
    "max_iter": "Solver terminated early (max_iter={max_iter}).  " + _SCALE,
    "max_time": "Solver terminated early (max_time={max_time}){where}. Raise max_time, or fit "
    "again with warm_start=True to continue.",
    "stalled": "The solver stalled{where} at violation {violation:.3g}, with {kernel}: the problem "
    "is too ill-conditioned. Try {gentler}. " + _SCALE,
    "precision_limit": "float64 cannot resolve tol={tol}{where}, with {kernel}: the coefficients "
    "and kernel values are so large that rounding hides it. Try {gentler}, or a larger tol. "
    + _SCALE,
    "margin_collapsed": "The margin collapsed{where}: with {kernel}, the classes overlap in more "
    "than the share nu={nu} of their rows, so this model tells them apart by chance. Raise nu.",
}
_ERRORS = {
    "overflow": NOT_FINITE + "{where}: {kernel} overflows float64 on this data. Lower these "
    "parameters, or rescale the data.",
    "no_hard_margin": "No hard margin exists{where} that float64 can resolve: {kernel} cannot fit "
    "every row, as C=inf demands. Use a finite C.",
}


def _watcher(show: Show, n_problems: int) -> Callable[[dict[str, Any]], None]:
    """Within a problem, the bar follows the logarithm of the violation as it closes on tol."""
    worst = done = 0.0

    def watch(now: dict[str, Any]) -> None:
        nonlocal worst, done
        if now["tolerance"] > 0:
            left = math.log(max(now["violation"] / now["tolerance"], 1))
            worst = max(worst, left)
            done = max(done, now["problems_done"] + (1 - left / worst if worst else 0))
        show(
            min(int(100 * done / n_problems), 100),
            violation=f"{now['violation']:.2g}",
            tol=f"{now['tolerance']:.2g}",
            active=now["active_rows"],
            hit_rate=f"{now['cache_hits'] / max(now['cache_hits'] + now['cache_misses'], 1):.0%}",
        )

    return watch


def solve(
    data: KernelData,
    tasks: list[Task],
    settings: Settings,
    starts: Any = None,
    verbose: object = False,
    watch: Callable[[dict[str, Any]], None] | None = None,
) -> list[Solutions]:
    """Solve tasks that differ only in which rows have weight zero, sharing threads and points.

    `starts` is a CSR matrix with a row for each problem of each task in turn. Unless
    `verbose`, `watch` sees the solver's progress about every 20 ms, and may raise to stop it.
    """
    members, spans = problems_of(tasks[0])
    weights = tasks[0].weights
    for task in tasks[1:]:
        more_members, more_spans = problems_of(task)
        spans = np.concatenate([spans, more_spans + len(members)])
        members = np.concatenate([members, more_members])
        weights = np.maximum(weights, task.weights)
    # A class without weight loses every one of its pairs, by a constant.
    first, second = spans[:, 1] > spans[:, 0], spans[:, 3] > spans[:, 2]
    posed = first & second if tasks[0].labels is not None else first
    every = posed.all()
    if starts is not None:
        starts = Matrix(starts if every else starts[posed.nonzero()[0]])
    problems = (data, weights, tasks[0].targets, members, spans if every else spans[posed])
    if verbose:
        with progress(verbose, settings.formulation, 100, "%") as show:
            assert show is not None
            watch = _watcher(show, int(posed.sum()))
            reports, rows, values = _core.fit(*problems, settings, starts, watch)
            ended = {name: reports[name].sum() for name in ("cache_hits", "cache_misses")}
            watch(
                {
                    **ended,
                    "problems_done": np.count_nonzero(reports["status"] == 0),
                    "active_rows": len(members),
                    "violation": reports["violation"].max(),
                    "tolerance": settings.tol,
                }
            )
    else:
        reports, rows, values = _core.fit(*problems, settings, starts, watch)
    if not every:
        solved, reports = reports, np.zeros(len(spans), _core.REPORT)
        reports["intercept"] = first.astype(np.float64) - second
        reports[posed] = solved
    if len(tasks) == 1:
        return [Solutions(reports, rows, values)]
    by_task = reports.reshape(len(tasks), -1)
    ends = by_task["support_count"].sum(axis=1).cumsum()[:-1]
    return list(map(Solutions, by_task, np.split(rows, ends), np.split(values, ends)))


def left_no_model(solutions: Solutions) -> bool:
    return _core.STATUSES[solutions.reports["status"].max()] in _ERRORS


def _describe(kernel: Bunch) -> str:
    shown = {"poly": ("degree", "gamma", "coef0"), "rbf": ("gamma",), "sigmoid": ("gamma", "coef0")}
    values = ", ".join(f"{name}={kernel[name]:g}" for name in shown.get(kernel.name, ()))
    return f"the {kernel.name} kernel" + (f" ({values})" if values else "")


def conclude(data: KernelData, task: Task, settings: Settings, solutions: Solutions) -> Bunch:
    """Raise if a problem left no model, warn if one stopped early, and sum up the reports."""
    reports = solutions.reports
    columns = dict(zip(_core.REPORT.names or (), zip(*reports.tolist(), strict=True), strict=True))
    status = _core.STATUSES[max(columns["status"])]
    if not (math.isfinite(sum(columns["intercept"])) and np.isfinite(solutions.coefficients).all()):
        status = "overflow"
    if status != "converged":
        worst, where = reports["status"].argmax(), ""
        if task.classes is not None and len(task.classes) > 2:
            first, second = (task.classes[side[worst]] for side in class_pairs(len(task.classes)))
            where = f" for classes {first} and {second}"
        message = (_WARNINGS | _ERRORS)[status].format(
            where=where,
            kernel=_describe(data.kernel),
            violation=reports["violation"][worst],
            gentler="a larger nu"
            if settings.formulation in ("nu_svc", "one_class")
            else "a smaller C",
            **settings._asdict(),
        )
        if status in _ERRORS:
            raise ValueError(message)
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    totals = ("objective", "n_iter", "cache_hits", "cache_misses", "kernel_evaluations")
    summed = {name: sum(columns[name]) for name in totals}
    return Bunch(status=status, violation=max(columns["violation"]), **summed)
