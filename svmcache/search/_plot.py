"""Which of a search's parameters and scores to draw, and as what."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from svmcache.search._charts import Parameter, Scores, curve, heat_map, scatter

_USUAL = ("C", "nu", "gamma", "epsilon", "degree", "coef0")


def _axes(grid: list[dict[str, Any]], x: str | None, y: str | None) -> tuple[Any, Any, list[str]]:
    """The parameters across and up, and the others that vary. One alone needs no second axis."""
    names = sorted({name for params in grid for name in params})
    for name in {x, y} - {None, *names}:
        raise ValueError(f"{name!r} is not in the grid, which has {names}.")
    varied = [name for name in names if len(Parameter.of(grid, name).labels) > 1]
    usual = {name: _USUAL.index(end) for name in names if (end := name.split("__")[-1]) in _USUAL}
    names.sort(key=lambda name: (name not in varied, usual.get(name, len(_USUAL))))
    spare = iter(name for name in names if name not in (x, y))
    x = x or next(spare, None)
    y = y or next((name for name in spare if name in varied), None)
    return x, y, [name for name in varied if name not in (x, y)]


def _scores(search: Any, metric: str | None) -> Scores:
    results = search.cv_results_
    metrics = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    chosen_by = search.refit if search.refit in metrics else metrics[0]
    metric = metric or chosen_by
    if metric not in metrics:
        raise ValueError(f"{metric!r} is not among the search's metrics, {metrics}.")
    best = results[f"rank_test_{metric}"].argmin()
    if metric == chosen_by:
        best = getattr(search, "best_index_", best)
    name = search.scoring if isinstance(search.scoring, str) else metric
    means = np.where(np.isfinite(means := results[f"mean_test_{metric}"]), means, np.nan)
    if np.isnan(means).all():
        raise ValueError("The search has no finite score to draw.")
    deviations = results.get(f"std_test_{metric}", np.zeros(len(means)))
    return Scores(f"mean test {name}", means, deviations, best)


def plot_search(
    search: Any,
    *,
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw a fitted search's mean test scores, with the best candidate marked.

    One parameter gives a curve. More give a heat map for a grid, and a scatter for random draws.

    Parameters
    ----------
    search : GridSearchCV or RandomizedSearchCV
        svmcache's or scikit-learn's.
    x, y : str, default=None
        The parameters across and up: C and gamma, or else the first that vary. Where others vary
        too, a cell shows its best candidate. A candidate without a score is grey.
    metric : str, default=None
        Which of several scores to show. None is the one that `refit` names, or else the first.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        `ax.figure.savefig(path)` writes the picture.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from svmcache import SVC, GridSearchCV, plot_search
    >>> search = GridSearchCV(SVC(), {"C": [0.1, 1, 10]}).fit(*load_iris(return_X_y=True))
    >>> plot_search(search).get_xlabel()
    'C'
    """
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError("plot_search needs matplotlib: pip install matplotlib") from error

    check_is_fitted(search, "cv_results_")
    grid, scores = search.cv_results_["params"], _scores(search, metric)
    x, y, others = _axes(grid, x, y)
    across, up, note = Parameter.of(grid, x), Parameter.of(grid, y), ""
    if x and not y:
        ax = curve(ax, across, scores)
    elif y and hasattr(search, "param_distributions"):
        ax, note = scatter(ax, across, up, scores), "the points also differ in"
    else:
        ax, note = heat_map(ax, across, up, scores), "each cell is the best over"
    shown = [each for each in (across, up) if each.name]
    where = ", ".join(f"{each.name}={each.labels[each.places[scores.best]]}" for each in shown)
    title = f"Best {scores.means[scores.best]:.4g}" + (f" at {where}" if where else "")
    ax.set_title(title + (f"\n({note} {', '.join(others)})" if others else ""), parse_math=False)
    return ax
