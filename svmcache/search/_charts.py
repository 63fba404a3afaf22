"""The three pictures of a search's scores. matplotlib is imported only to draw."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

_MOST_TICKS, _MOST_WRITTEN_CELLS = 20, 16
_LOGARITHMIC_RANGE = 20
_BEST: dict[str, Any] = {"s": 220, "facecolors": "none", "edgecolors": "red", "linewidths": 2.5}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


class Parameter(NamedTuple):
    name: str
    values: list[Any]  # by candidate; empty unless all are finite numbers
    labels: list[str]  # of the distinct values: numbers first, and ascending
    places: list[int]  # each candidate's, among the labels

    @classmethod
    def of(cls, grid: list[dict[str, Any]], name: str | None) -> "Parameter":
        values: list[Any] = [params.get(name, "-") if name else "" for params in grid]
        keys = [(0, value) if _is_number(value) else (1, str(value)) for value in values]
        places = {key: place for place, key in enumerate(sorted(set(keys)))}
        labels = [str(value) if is_text else f"{float(value):.4g}" for is_text, value in places]
        labels = [label if len(label) <= 24 else label[:21] + "..." for label in labels]
        values = values if all(_is_number(v) and math.isfinite(v) for v in values) else []
        return cls(name or "", values, labels, [places[key] for key in keys])


class Scores(NamedTuple):
    name: str
    means: Any  # NaN where there is no finite score
    deviations: Any  # over the splits
    best: int


def _figure(ax: Any, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def _label_places(axis: Any, parameter: Parameter) -> None:
    labels = parameter.labels
    step = math.ceil(len(labels) / _MOST_TICKS)
    axis.set_ticks(range(0, len(labels), step), labels[::step], parse_math=False)
    axis.set_label_text(parameter.name, parse_math=False)
    if axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 48:
        axis.set_tick_params(labelrotation=45)


def _positions(ax: Any, side: str, parameter: Parameter) -> Any:
    """Set up an axis, with numbers to scale, and return where each candidate lies on it."""
    axis = getattr(ax, f"{side}axis")
    if not parameter.values:
        _label_places(axis, parameter)
        ax.set(**{f"{side}lim": (-0.5, len(parameter.labels) - 0.5)})
        return np.array(parameter.places)
    values = np.array(parameter.values, float)
    if 0 < _LOGARITHMIC_RANGE * values.min() <= values.max():
        ax.set(**{f"{side}scale": "log"})
    elif all(isinstance(value, Integral) for value in parameter.values):
        axis.get_major_locator().set_params(integer=True)
    axis.set_label_text(parameter.name, parse_math=False)
    return values


def _colours(scores: Any) -> dict[str, Any]:
    """The worst quarter shares one colour, which leaves the scale to the scores that compete."""
    from matplotlib import colormaps

    known = scores[~np.isnan(scores)]
    floor = np.quantile(known, 0.25, method="lower")
    return {
        "cmap": colormaps["viridis"].with_extremes(bad="0.85"),
        "vmin": floor if floor < known.max() else known.min(),
    }


def _colour_bar(ax: Any, drawn: Any, scores: Any, name: str) -> None:
    extend = "min" if drawn.norm.vmin > np.nanmin(scores) else "neither"
    ax.figure.colorbar(drawn, ax=ax, extend=extend).set_label(name, parse_math=False)


def heat_map(ax: Any, x: Parameter, y: Parameter, scores: Scores) -> Any:
    from matplotlib.patches import Rectangle

    cells = np.full((len(y.labels), len(x.labels)), np.nan)
    np.fmax.at(cells, (y.places, x.places), scores.means)
    height, width = np.minimum(cells.shape, _MOST_WRITTEN_CELLS)
    ax = _figure(ax, (max(6.4, 2.4 + 0.62 * width), max(3.2, 1.6 + 0.42 * height)))
    image = ax.imshow(cells, **_colours(cells), origin="lower", aspect="auto")
    _colour_bar(ax, image, cells, scores.name)
    _label_places(ax.xaxis, x)
    _label_places(ax.yaxis, y)
    if max(cells.shape) <= _MOST_WRITTEN_CELLS:
        for row, column in np.argwhere(~np.isnan(cells)):
            ink = "black" if image.norm(cells[row, column]) >= 0.5 else "white"
            text = f"{cells[row, column]:#.4g}"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)
    corner = (x.places[scores.best] - 0.5, y.places[scores.best] - 0.5)
    ax.add_patch(
        Rectangle(corner, 1, 1, fill=False, color="red", linewidth=2.5, clip_on=False, zorder=3)
    )
    return ax


def curve(ax: Any, x: Parameter, scores: Scores) -> Any:
    """Only numbers are joined by a line. A value without a score leaves a gap."""
    ax = _figure(ax)
    across = _positions(ax, "x", x)
    order = across.argsort(kind="stable")
    at, means, deviations = across[order], scores.means[order], scores.deviations[order]
    (line,) = ax.plot(at, means, "o-" if x.values else "o", markersize=5)
    if deviations.any():
        style = {"color": line.get_color(), "label": "one standard deviation over the splits"}
        if x.values:
            ax.fill_between(at, means - deviations, means + deviations, alpha=0.2, lw=0, **style)
        else:
            ax.vlines(at, means - deviations, means + deviations, **style)
        ax.legend(frameon=False, fontsize=8)
    ax.scatter(across[scores.best], scores.means[scores.best], zorder=3, **_BEST)
    ax.set_ylabel(scores.name, parse_math=False)
    ax.grid(alpha=0.3)
    return ax


def scatter(ax: Any, x: Parameter, y: Parameter, scores: Scores) -> Any:
    """Better candidates are drawn over worse ones."""
    ax = _figure(ax)
    across, up = _positions(ax, "x", x), _positions(ax, "y", y)
    order = np.nan_to_num(scores.means, nan=-np.inf).argsort(kind="stable")
    style = {"s": 60, "edgecolors": "0.3", "linewidths": 0.5, "plotnonfinite": True}
    points = ax.scatter(
        across[order], up[order], c=scores.means[order], **_colours(scores.means), **style
    )
    _colour_bar(ax, points, scores.means, scores.name)
    ax.scatter(across[scores.best], up[scores.best], zorder=3, **_BEST)
    return ax
