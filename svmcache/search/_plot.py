"""A search's mean scores as a heat map."""

import math
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

_USUAL = ("C", "nu", "gamma", "epsilon", "degree", "coef0")
_MOST_TICKS, _MOST_WRITTEN_CELLS = 20, 16


def _levels(grid: list[dict[str, Any]], name: str | None) -> tuple[list[str], list[int]]:
    """An axis's labels, numbers first and ascending, and each candidate's place on it."""
    values = [params.get(name, "-") if name else "" for params in grid]
    keys = [(0, value) if isinstance(value, Real) else (1, str(value)) for value in values]
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    labels = [str(value) if is_text else f"{value:.4g}" for is_text, value in places]
    labels = [label if len(label) <= 24 else label[:21] + "..." for label in labels]
    return labels, [places[key] for key in keys]


def _axes(grid: list[dict[str, Any]], x: str | None, y: str | None) -> tuple[Any, Any, list[str]]:
    """The parameters across and up, and the others that vary."""
    names = sorted({name for params in grid for name in params})
    for name in {x, y} - {None, *names}:
        raise ValueError(f"{name!r} is not in the grid, which has {names}.")
    varied = [name for name in names if len(_levels(grid, name)[0]) > 1]
    usual = {name: _USUAL.index(end) for name in names if (end := name.split("__")[-1]) in _USUAL}
    names.sort(key=lambda name: (name not in varied, usual.get(name, len(_USUAL))))
    spare = iter(name for name in names if name not in (x, y))
    x, y = x or next(spare, None), y or next(spare, None)
    return x, y, [name for name in varied if name not in (x, y)]


def _scores(search: Any, metric: str | None) -> tuple[Any, int, str]:
    """Each candidate's mean score, the candidate to mark, and the score's name."""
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
    return results[f"mean_test_{metric}"], best, name


def plot_search(
    search: Any,
    *,
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw a fitted search's mean test scores as a heat map, with the best cell marked.

    Parameters
    ----------
    search : GridSearchCV
        svmcache's or scikit-learn's.
    x, y : str, default=None
        The parameters across and up: C and gamma, or else the first that vary. Where others vary
        too, a cell shows its best candidate. A cell without a score is grey.
    metric : str, default=None
        Which of several scores to show. None is the one that `refit` names, or else the first.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        `ax.figure.savefig(path)` writes the picture.
    """
    try:
        import matplotlib
    except ImportError as error:
        raise ImportError("plot_search needs matplotlib: pip install matplotlib") from error
    from matplotlib.patches import Rectangle

    check_is_fitted(search, "cv_results_")
    grid = search.cv_results_["params"]
    scores, best, score_name = _scores(search, metric)
    x, y, others = _axes(grid, x, y)
    (x_labels, columns), (y_labels, rows) = _levels(grid, x), _levels(grid, y)
    cells = np.full((len(y_labels), len(x_labels)), np.nan)
    np.fmax.at(cells, (rows, columns), np.where(np.isfinite(scores), scores, np.nan))
    known = cells[~np.isnan(cells)]
    if not known.size:
        raise ValueError("The search has no finite score to draw.")

    if ax is None:
        from matplotlib import pyplot

        height, width = np.minimum(cells.shape, _MOST_WRITTEN_CELLS)
        size = (max(6.4, 2.4 + 0.62 * width), max(3.2, 1.6 + 0.42 * height))
        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    # The worst quarter shares one colour, which leaves the scale to the cells that compete.
    floor = np.quantile(known, 0.25, method="lower")
    floor = floor if floor < known.max() else known.min()
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="0.85")
    image = ax.imshow(cells, cmap=colours, vmin=floor, origin="lower", aspect="auto")
    bar = ax.figure.colorbar(image, ax=ax, extend="min" if floor > known.min() else "neither")
    bar.set_label(f"mean test {score_name}", parse_math=False)
    for axis, name, labels in ((ax.xaxis, x, x_labels), (ax.yaxis, y, y_labels)):
        step = math.ceil(len(labels) / _MOST_TICKS)
        axis.set_ticks(range(0, len(labels), step), labels[::step], parse_math=False)
        axis.set_label_text(name or "", parse_math=False)
    if len(x_labels) * max(map(len, x_labels)) > 48:
        ax.tick_params(axis="x", labelrotation=45)
    if max(cells.shape) <= _MOST_WRITTEN_CELLS:
        for row, column in np.argwhere(~np.isnan(cells)):
            ink = "black" if image.norm(cells[row, column]) >= 0.5 else "white"
            text = f"{cells[row, column]:#.4g}"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)

    corner = (columns[best] - 0.5, rows[best] - 0.5)
    ax.add_patch(
        Rectangle(corner, 1, 1, fill=False, color="red", linewidth=2.5, clip_on=False, zorder=3)
    )
    where = [(x, x_labels[columns[best]]), (y, y_labels[rows[best]])]
    title = f"Best {scores[best]:.4g} at " + ", ".join(f"{n}={v}" for n, v in where if n)
    if others:
        title += f"\n(each cell is the best over {', '.join(others)})"
    ax.set_title(title, parse_math=False)
    return ax
