"""L-BFGS without bounds (Nocedal, 1980).

SciPy's version handles bounds too, and on a wide model that costs it several passes over the rows
in each iteration. Here an iteration is three products with the remembered steps. They avoid BLAS,
which would start threads of its own on a wide model.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg.blas import dtrsv

from svmcache._engine.rows import Floats
from svmcache.fair._core import multiply

Objective: TypeAlias = Callable[[Floats], tuple[float, Floats]]  # gives the value and the gradient

_REMEMBERED_STEPS = 20
# Wolfe's conditions: a step gains this share of what the slope promised, and flattens it to this.
_LEAST_GAIN, _MOST_SLOPE = 1e-4, 0.9
_TRIALS = 50
# A line search that fails at a gradient or a promised gain this small has only met rounding.
_NEGLIGIBLE = 1e-6


def _dot(first: Floats, second: Floats) -> float:
    return float(multiply(first[None], second)[0])


class _Curvature:
    """The inverse Hessian in the compact form of Byrd, Nocedal and Schnabel (1994)."""

    def __init__(self, size: int) -> None:
        self.pairs = np.empty((_REMEMBERED_STEPS, 2, size))  # a step, and the gradient's change
        # Each step, and each change, times the changes that are no older.
        self.products = np.zeros((2, _REMEMBERED_STEPS, _REMEMBERED_STEPS))
        self.count = 0

    def remember(self, step: Floats, change: Floats) -> None:
        place = self.count % _REMEMBERED_STEPS
        self.pairs[place, 0], self.pairs[place, 1] = step, change
        self.count += 1
        products = self._times(change)
        self.products[:, : len(products), place] = products.T
        self.products[1, place, : len(products)] = products[:, 1]

    def direction(self, gradient: Floats) -> Floats:
        if not self.count:
            return -gradient / math.sqrt(_dot(gradient, gradient))
        by_age = np.arange(max(0, self.count - _REMEMBERED_STEPS), self.count) % _REMEMBERED_STEPS
        crossed, changes = self.products[:, by_age[:, None], by_age]
        along = self._times(gradient)[by_age]
        scale = crossed[-1, -1] / changes[-1, -1]
        inner = dtrsv(crossed, along[:, 0])
        outer = crossed.diagonal() * inner + scale * (changes @ inner - along[:, 1])
        shares = np.empty_like(along)
        shares[by_age, 0], shares[by_age, 1] = -dtrsv(crossed, outer, trans=1), scale * inner
        return multiply(self._vectors(), shares.ravel(), transposed=True) - scale * gradient

    def _vectors(self) -> Floats:
        return self.pairs[: self.count].reshape(-1, self.pairs.shape[2])

    def _times(self, vector: Floats) -> Floats:
        return multiply(self._vectors(), vector).reshape(-1, 2)


def descend(
    objective: Objective,
    point: Floats,
    gtol: float,
    ftol: float,
    max_iter: int,
    on_step: Callable[[], object],
) -> tuple[Floats, str]:
    """Return the best point, and "converged", "max_iter" or "line_search" for why it is the last.

    It has converged when no entry of the gradient passes `gtol`, or when a step gains at most the
    fraction `ftol`. At `on_step()`, the last call of `objective` was at the new point.
    """
    value, gradient = objective(point)
    curvature = _Curvature(len(point))
    promised = math.inf  # what the last quasi-Newton step was to gain
    while not (steepest := np.abs(gradient).max(initial=0)) <= gtol:
        if max_iter <= 0:
            return point, "max_iter"
        direction = curvature.direction(gradient)
        promised = abs(_dot(gradient, direction)) if curvature.count else promised
        found, is_flat = _search(objective, point, value, gradient, direction)
        if not (found and is_flat):
            if found:  # up to a wall, which may be too steep for these coordinates
                point, value, gradient = point + found[0], found[1], found[2]
            if not curvature.count:
                near = steepest <= _NEGLIGIBLE or promised <= _NEGLIGIBLE
                return point, "converged" if near else "line_search"
            curvature.count = 0
            continue
        step, new_value, new_gradient = found
        point, max_iter = point + step, max_iter - 1
        on_step()
        if value - new_value <= ftol * max(abs(value), abs(new_value), 1):
            break
        curvature.remember(step, new_gradient - gradient)
        value, gradient = new_value, new_gradient
    return point, "converged"


def _search(
    objective: Objective, point: Floats, value: float, gradient: Floats, direction: Floats
) -> tuple[tuple[Floats, float, Floats] | None, bool]:
    """Return the longest step that gained, with the value and gradient after it, and whether it
    meets Wolfe's strong conditions."""
    slope = _dot(gradient, direction)
    short, short_slope, long, long_slope, length = 0.0, slope, math.inf, math.nan, 1.0
    found = None
    for _ in range(_TRIALS):
        if not value + length * slope < value:
            break
        step = length * direction
        new_value, new_gradient = objective(point + step)
        new_slope = _dot(new_gradient, direction)
        gains = new_value <= value + _LEAST_GAIN * length * slope
        if gains and abs(new_slope) <= -_MOST_SLOPE * slope:
            return (step, new_value, new_gradient), True
        if gains and new_slope < 0:
            short, short_slope = length, new_slope
            found = step, new_value, new_gradient
        else:
            long, long_slope = length, new_slope
        # Aim where a straight slope would cross zero, but not close to either end.
        share = short_slope / (short_slope - long_slope) if long_slope > 0 else 0.5
        share = 0.5 if short and share < 0.01 else share  # a wall is found sooner by halving
        length = min(short + min(max(share, 0.1), 0.9) * (long - short), 4 * length)
    return found, False
