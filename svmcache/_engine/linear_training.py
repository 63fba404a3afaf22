"""A linear SVM's fit: what is asked of the solver, and how it ended."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcache._engine import linear_core
from svmcache._engine.progress import progress
from svmcache._engine.rows import Floats, Rows, take

_SAMPLE_RATIO, _SAMPLE_GAP = 8, 0.1
_FEWEST_ROWS, _AMPLE_ROWS, _ROWS_FOR_A_COLUMN = 1500, 30_000, 10
_MOST_FETCHED_VALUES = 2**23  # from the workers of a cluster
_GAP = "at a relative duality gap of {gap:.3g}"
_WARNINGS = {
    "max_iter": "Solver terminated early (max_iter={max_iter}), " + _GAP + ". Raise max_iter.",
    "max_time": "Solver terminated early (max_time={max_time}), " + _GAP + ". Raise max_time.",
    "precision_limit": "float64 cannot resolve tol={tol}: the solver stopped " + _GAP + ". Try a "
    "larger tol or a smaller C, or pre-process your data with StandardScaler.",
}


class LinearSettings(NamedTuple):
    regression: bool
    squared: bool
    constant: float  # the value of the intercept's column, or 0 for none
    free_intercept: bool
    tol: float
    max_iter: int
    max_time: float
    threads: int
    verbose: bool
    epsilon: float = 0.0
    l1: bool = False
    crammer_singer: bool = False


class LinearProblems(NamedTuple):
    X: Rows
    y: NDArray[Any]  # targets, class indices, or a 0/1 matrix with a column for each model
    costs: Floats  # by row: C times its weight. A broadcast number takes no memory.
    n_models: int = 1
    positive_costs: Floats | None = None  # by model: a factor on the costs of its own class


class LinearFit(NamedTuple):
    weights: Floats  # a row for each column and then for the constant, and a column for each model
    problems: NDArray[np.void]

    def report(self) -> dict[str, Any]:
        statuses, passes, steps, objectives, gaps = zip(*self.problems.tolist(), strict=True)
        pairs = zip(gaps, objectives, strict=True)
        return {
            "status": linear_core.STATUSES[max(statuses)],
            "objective": sum(objectives),
            "duality_gap": max(gap / objective if objective else 0.0 for gap, objective in pairs),
            "n_iter": max(map(sum, zip(passes, steps, strict=True))),
            "passes": sum(passes),
            "newton_steps": sum(steps),
        }


def warning_for(report: dict[str, Any], settings: LinearSettings) -> str | None:
    text = _WARNINGS.get(report["status"])
    return text and text.format(gap=report["duality_gap"], **settings._asdict())


def start_from_sample(
    problems: LinearProblems, settings: LinearSettings, is_remote: bool
) -> Floats | None:
    """For many rows of few columns, the rough solution for a sample of them.

    It spares Newton's method its first steps, in which every row is in the Hessian. Costs that
    stood for all the rows would overfit the sample, which is slower and a worse start.
    """
    n_rows, width = problems.X.shape
    count = min(n_rows // _SAMPLE_RATIO, max(_AMPLE_ROWS, 20 * _ROWS_FOR_A_COLUMN * width))
    if is_remote:
        count = min(count, _MOST_FETCHED_VALUES // width)
    if count < max(_FEWEST_ROWS, _ROWS_FOR_A_COLUMN * width) or math.isfinite(settings.max_time):
        return None
    # One row from each run, at a place that no period in the labels can follow.
    runs = np.arange(count)
    rows = ((runs + np.modf(runs * 0.6180339887)[0]) * (n_rows / count)).astype(np.intp)
    sample = problems._replace(
        X=take(problems.X, rows), y=problems.y[rows], costs=problems.costs[rows]
    )
    weights = np.zeros((width + 1, problems.n_models))
    linear_core.fit(sample, settings._replace(tol=_SAMPLE_GAP), weights, False)
    return weights if np.isfinite(weights).all() else None


def train_linear(
    problems: LinearProblems,
    settings: LinearSettings,
    start: Floats | None,
    title: str,
    solve: Callable[..., Any] = linear_core.fit,
) -> LinearFit:
    """Solve from zero, or from the weights `start`, which it overwrites."""
    weights = np.zeros((problems.X.shape[1] + 1, problems.n_models)) if start is None else start
    if not settings.verbose:
        return LinearFit(weights, solve(problems, settings, weights, start is not None))
    count, reached = 1 if settings.crammer_singer else problems.n_models, 0
    with progress(True, title, 100, "%") as show:
        assert show is not None

        def watch(done: int, gap: float) -> None:
            """Within a problem, the bar follows the logarithm of the gap as it closes on tol."""
            nonlocal reached
            part = math.log(gap) / math.log(settings.tol) if settings.tol < gap < 1 else 0
            reached = max(reached, min(int(100 * (done + part) / count), 100))
            show(reached, gap=f"{gap:.2g}", tol=f"{settings.tol:.2g}")

        fit = LinearFit(weights, solve(problems, settings, weights, start is not None, watch))
        report = fit.report()
        watch(count if report["status"] == "converged" else 0, report["duality_gap"])
    return fit
