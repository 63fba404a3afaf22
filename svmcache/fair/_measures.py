"""How evenly a model serves its groups."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn import config_context
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.utils import Bunch

from svmcache._engine.rows import Floats, places_by_group
from svmcache.fair._sites import encode_groups


def _best_first(values: Any, greater_is_better: bool) -> Floats:
    values = np.asarray(values, np.float64)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"Expected one value for each group; got shape {values.shape}.")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("The groups' values must be finite and not negative.")
    return np.sort(values)[:: -1 if greater_is_better else 1]


def uniformity(values: Any, *, greater_is_better: bool = False) -> Bunch:
    """Describe how even the groups' losses are, or their scores if `greater_is_better`.

    Parameters
    ----------
    values : array of shape (n_groups,)
    greater_is_better : bool, default=False
        Whether the values are scores, and not losses.

    Returns
    -------
    Bunch
        `mean`; `worst` and `best`, the means of that tenth of the groups, rounded up; `variance`;
        `cosine` with the uniform vector, at most 1; and `entropy` of the values' shares in nats,
        at most `log(len(values))`. Even values have a low variance and a high cosine and entropy.

    Examples
    --------
    >>> from svmcache.fair import uniformity
    >>> float(uniformity([0.25, 0.25, 1.0]).worst)
    1.0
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


def make_group_scorer(
    metric: Callable[..., float] = accuracy_score,
    *,
    summary: str = "worst",
    greater_is_better: bool = True,
    response_method: str = "predict",
) -> Any:
    """Return a scorer that judges a model by its worst group, or by the spread between groups.

    It asks for `groups`, so a search needs `sklearn.set_config(enable_metadata_routing=True)`.

    Parameters
    ----------
    metric : callable, default=accuracy_score
        Called as `metric(y_true, y_pred)` on each group's rows.
    summary : {"worst", "spread"}, default="worst"
        The worst group's value, or the distance between the best and the worst. A useless model
        can have no spread, so choose by "worst", or bound the mean as well.
    greater_is_better : bool, default=True
        False if the metric is a loss. As usual, a loss or a spread is negated.
    response_method : str, default="predict"
        The estimator's method whose result the metric takes.

    Returns
    -------
    scorer
        Called as `scorer(estimator, X, y, groups=groups)`.

    Examples
    --------
    >>> from sklearn import config_context
    >>> from svmcache.fair import FairSVC, make_group_scorer
    >>> X, y, groups = [[0], [1], [3], [4]], [0, 0, 1, 1], [0, 1, 0, 1]
    >>> model = FairSVC().fit(X, y, groups)
    >>> with config_context(enable_metadata_routing=True):
    ...     make_group_scorer()(model, X, [0, 0, 1, 0], groups=groups)
    0.5
    """
    if summary not in ("worst", "spread"):
        raise ValueError(f"summary must be 'worst' or 'spread'; got {summary!r}.")
    scorer = make_scorer(
        _group_score,
        response_method=response_method,
        metric=metric,
        summary=summary,
        sign=1 if greater_is_better else -1,
    )
    with config_context(enable_metadata_routing=True):
        return scorer.set_score_request(groups=True, sample_weight=True)


def _group_score(
    y_true: Any,
    y_pred: Any,
    *,
    metric: Callable[..., float],
    summary: str,
    sign: int,
    groups: Any = None,
    sample_weight: Any = None,
) -> float:
    if groups is None:
        raise ValueError(
            "This scorer got no groups. Pass them to the search's fit, after "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    members, values = encode_groups(groups, len(y_true))[1], []
    for rows in places_by_group(members).values():
        given = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[rows]}
        if all(weights.any() for weights in given.values()):
            values.append(sign * metric(y_true[rows], y_pred[rows], **given))
    return float(np.min(values) if summary == "worst" else -np.ptp(values))


def plot_uniformity(
    results: Mapping[Any, Any],
    *,
    greater_is_better: bool = False,
    ylabel: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw the groups' values from best to worst, one line for each q, and return the axes.

    A flatter line is fairer. Needs `svmcache[plot]`.

    Parameters
    ----------
    results : dict
        Maps each q to its groups' values.
    greater_is_better : bool, default=False
        Whether the values are scores, and not losses.
    ylabel : str, default=None
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Examples
    --------
    >>> from svmcache.fair import plot_uniformity
    >>> len(plot_uniformity({0: [0.1, 0.9], 5: [0.4, 0.6]}).lines)
    2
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
