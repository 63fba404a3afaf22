"""How evenly a model serves its groups."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.utils import Bunch

from svmcache._engine.rows import Floats


def _best_first(values: Any, greater_is_better: bool) -> Floats:
    values = np.asarray(values, np.float64)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"Expected one value for each group; got shape {values.shape}.")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("The groups' values must be finite and not negative.")
    return np.sort(values)[:: -1 if greater_is_better else 1]


def uniformity(values: Any, *, greater_is_better: bool = False) -> Bunch:
    """Describe how even the groups' losses are, or their scores if `greater_is_better`.

    Returns
    -------
    Bunch
        `mean`; `worst` and `best`, the means of that tenth of the groups, rounded up; `variance`;
        `cosine` with the uniform vector, at most 1; and `entropy` of the values' shares in nats,
        at most `log(len(values))`. Even values have a low variance and a high cosine and entropy.
    """
    values = _best_first(values, greater_is_better)
    tenth = math.ceil(len(values) / 10)
    shares = values / values.max() if values.any() else np.ones(len(values))
    return Bunch(
        mean=float(values.mean()),
        worst=float(values[-tenth:].mean()),
        best=float(values[:tenth].mean()),
        variance=float(values.var()),
        cosine=float(shares.mean() / np.sqrt(np.square(shares).mean())),
        entropy=float(entr(shares / shares.sum()).sum()),
    )


def plot_uniformity(
    results: Mapping[Any, Any],
    *,
    greater_is_better: bool = False,
    ylabel: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw the groups' values from best to worst, one line for each q, and return the axes.

    `results` maps each q to its groups' losses, or to their scores if `greater_is_better`.
    A flatter line is fairer. Needs `svmcache[plot]`.
    """
    curves = {q: _best_first(values, greater_is_better) for q, values in results.items()}
    if not curves:
        raise ValueError("results is empty: map each q to its groups' values.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    for q, values in curves.items():
        ax.plot(
            np.arange(1, len(values) + 1),
            values,
            marker="." * (len(values) <= 50),
            label=f"q = {q}",
        )
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("groups, from best served to worst")
    ax.set_ylabel(ylabel or ("score" if greater_is_better else "loss"), parse_math=False)
    for text in ax.legend().get_texts():
        text.set_parse_math(False)
    return ax
