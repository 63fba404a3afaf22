"""Step sizes that come from the data.

Steps here are effective ones: how far a gradient moves a weight once its momentum has played out.
They scale with the rows, the weights and the targets, so a change of units needs no tuning.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmcache._engine.rows import Floats, Indices, Rows
from svmcache.momentum._descent import Schedule

# How far the first step moves a typical row's own score, through the weights and the intercept.
# A squared loss has steeper slopes.
_COEF_REACH, _INTERCEPT_REACH, _SQUARED_REACH = 2.5, 0.03, 0.4
# The share of that step for schedules that fall more slowly than the default one.
_SCHEDULE_REACH = {"auto": 1.0, "invscaling": 1.0, "inverse": 0.1, "constant": 0.05}
# A squared loss diverges once a step moves a row's score by its whole slope.
_SAFE_COEF_REACH, _SAFE_INTERCEPT_REACH = 0.7, 0.2
_UPDATES_BEFORE_DECAY = 300
_SAMPLE_ROWS = 1024


class Scales(NamedTuple):
    """Figures over all rows seen so far. Rows are measured from the center."""

    rows: int = 0
    mean_weight: float = 0.0
    mean_squared_weight: float = 0.0
    mean_square: float = 0.0  # of weight times squared length
    target_spread: float = 0.0
    largest_weight: float = 0.0
    largest_square: float = 0.0
    largest_target: float = 0.0

    def including(self, weights: Floats, squares: Floats, spread: float, target: float) -> "Scales":
        """Add a batch, given its rows' squared lengths and its targets' spread and extreme."""
        squares = weights * squares
        share = len(weights) / (self.rows + len(weights))
        means = weights.mean(), np.square(weights).mean(), squares.mean(), spread
        largest = weights.max(), squares.max(), target
        return Scales(
            self.rows + len(weights),
            *(float(old + share * (new - old)) for old, new in zip(self[1:5], means, strict=True)),
            *(float(max(old, new)) for old, new in zip(self[5:], largest, strict=True)),
        )


def sample_rows(weights: Floats) -> Indices:
    """Return evenly spaced numbers of rows that count. A rough center serves as well as any."""
    rows = np.arange(0, len(weights), max(1, len(weights) // _SAMPLE_ROWS))
    if weights[rows].all():
        return rows
    rows = np.flatnonzero(weights)
    return rows[:: max(1, len(rows) // _SAMPLE_ROWS)]


def column_means(X: Rows) -> Floats:
    if sp.issparse(X):
        return np.bincount(X.indices, X.data, X.shape[1]) / X.shape[0]
    return X.mean(axis=0, dtype=np.float64)


def target_spread(deviations: Floats, sample: Indices) -> float:
    """Return a typical size of `deviations` that a few wild targets do not change."""
    sizes = np.sort(np.abs(deviations[sample]))
    return float(np.minimum(sizes, sizes[len(sizes) * 9 // 10]).mean() or np.abs(deviations).mean())


def narrow_variance(X: Rows) -> float:
    """Return about the variance of the narrowest features, where they are not zero."""
    if sp.issparse(X):
        low, high = np.zeros((2, X.shape[1]), X.dtype)
        np.minimum.at(low, X.indices, X.data)
        np.maximum.at(high, X.indices, X.data)
    else:
        low, high = X.min(axis=0), X.max(axis=0)
    ranges = np.sort((high - low)[high > low])
    return (float(ranges[len(ranges) // 10]) / 4) ** 2 if len(ranges) else math.inf


def automatic_steps(
    scales: Scales, learning_rate: str, alpha: float, squared: bool
) -> tuple[Schedule, Schedule]:
    """Return the first effective step and its delay, for the weights and for the intercept."""
    weight = math.sqrt(scales.mean_squared_weight)
    square = scales.mean_square * weight / scales.mean_weight
    reach = _SCHEDULE_REACH[learning_rate] * (_SQUARED_REACH if squared else scales.target_spread)
    if not reach:
        return Schedule(0.0), Schedule(0.0)

    def limited(inverse: float, least_inverse: float) -> Schedule:
        # A step that stability holds down starts to fall when the free step would have reached it.
        excess = max(1.0, least_inverse / inverse) if squared else 1.0
        return Schedule(1 / (inverse * excess), _UPDATES_BEFORE_DECAY * excess**2)

    coef = square / (_COEF_REACH * reach) + alpha or 1.0
    return (
        limited(coef, scales.largest_square / _SAFE_COEF_REACH + alpha),
        limited(weight / (_INTERCEPT_REACH * reach), scales.largest_weight / _SAFE_INTERCEPT_REACH),
    )


def decaying(start: Schedule, learning_rate: str, power: float, alpha: float) -> Schedule:
    """Return the schedule named `learning_rate`, from an effective first step and its delay."""
    first, delay = start.first, start.delay
    return {
        "auto": Schedule(first, delay, 0.5, first * alpha, by_updates=True),
        "inverse": Schedule(first, pull=first * alpha),
        "invscaling": Schedule(first, power=power),
        "constant": Schedule(first),
    }[learning_rate]


def given_steps(step: float) -> tuple[Schedule, Schedule]:
    return (Schedule(step, _UPDATES_BEFORE_DECAY),) * 2
