"""Step sizes that come from the data.

Steps here are effective ones: how far a gradient moves a weight once its momentum has played out.
They scale with the rows, the weights and the targets, so a change of units needs no tuning.
"""

import math
from typing import NamedTuple

import numpy as np

from svmcache._engine.rows import Floats
from svmcache.momentum._descent import Schedule
from svmcache.momentum._scaling import MOST_GROWTH, ROWS_TO_TRUST

# How far the first step moves a typical row's own score, through the weights and the intercept.
# A squared loss has steeper slopes.
_COEF_REACH, _INTERCEPT_REACH, _SQUARED_REACH = 2.5, 0.03, 0.4
# The share of that step for schedules that fall more slowly than the default one.
_SCHEDULE_REACH = {"auto": 1.0, "invscaling": 1.0, "inverse": 0.1, "constant": 0.05}
# A squared loss diverges once a step moves a row's score by its whole slope.
_SAFE_COEF_REACH, _SAFE_INTERCEPT_REACH = 0.7, 0.2
_UPDATES_BEFORE_DECAY = 300
# A row is an outlier if it is `MOST_GROWTH` times longer than all but this share of its batch.
_MOST_OUTLIERS = 0.02
# The step size suits rows with up to this many times the mean squared length.
_LONG_ROW = 4


class Scales(NamedTuple):
    """Running figures, which favour recent rows. Rows are measured from the center."""

    rows: int = 0
    mean_weight: float = 0.0
    mean_squared_weight: float = 0.0
    mean_square: float = 0.0  # of weight times squared length
    target_spread: float = 0.0
    largest_weight: float = 0.0
    largest_square: float = 0.0
    largest_target: float = 0.0  # from the targets' center

    def including(
        self, weights: Floats, squares: Floats, spread: float, target: float, share: float
    ) -> "Scales":
        """Give `share` to a batch, from its rows' squared lengths and its targets' spread and
        extreme."""
        squares = weights * squares
        means = weights.mean(), np.square(weights).mean(), squares.mean(), spread
        largest = weights.max(), squares.max(), target
        return Scales(
            self.rows + len(weights),
            *(float(old + share * (new - old)) for old, new in zip(self[1:5], means, strict=True)),
            *(
                float(max(old * (1 - share), new))
                for old, new in zip(self[5:], largest, strict=True)
            ),
        )

    def extra_squares(self, squares: Floats) -> Floats:
        """Return by how much each squared length exceeds what the step size suits."""
        return np.maximum(squares - _LONG_ROW * self.mean_square / self.mean_weight, 0)

    def outlier_square(self, squares: Floats, is_centered: bool) -> float:
        """Return the squared length beyond which a row of this sample's batch is an outlier."""
        known = self.mean_square / self.mean_weight if self.rows >= ROWS_TO_TRUST else 0
        squares = np.sort(squares)
        middle = squares[(len(squares) - 1) // 2]
        long = squares[len(squares) - 1 - int(_MOST_OUTLIERS * len(squares))]
        if known and _MOST_OUTLIERS * len(squares) < 2:
            long = middle * (len(squares) > 2)
        elif long == middle and (is_centered or not long):
            return math.inf  # nearly all rows are the same, such as empty: the rest are the data
        return MOST_GROWTH**2 * max(known, long) or math.inf


def target_spread(deviations: Floats) -> float:
    """Return a typical size of `deviations` that a few wild targets do not change."""
    sizes = np.sort(np.abs(deviations))
    return float(np.minimum(sizes, sizes[len(sizes) * 9 // 10]).mean() or sizes.mean())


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
