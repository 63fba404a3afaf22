"""Textbook SMO for a binary SVM in NumPy, with its kernel rows behind `functools.lru_cache`.

It is the yardstick of the timing table and the naive oracle of the tests.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Solution(NamedTuple):
    coefficients: Floats  # y * alpha
    intercept: float
    objective: float
    steps: int
    hits: int
    misses: int


def smo(
    kernel_row: Callable[[int], Floats],
    diagonal: Floats,
    signs: Floats,
    cached_rows: int,
    C: float = 1.0,
    tol: float = 1e-3,
    max_steps: float = np.inf,
) -> Solution:
    """Minimise b'Kb / 2 - signs'b with sum(b) = 0, and each b between 0 and C * sign."""
    row = lru_cache(cached_rows)(kernel_row)
    lower, upper = np.minimum(C * signs, 0), np.maximum(C * signs, 0)
    b, gradient, steps = np.zeros(len(signs)), signs.copy(), 0
    # Added to the gradient, these hide the variables that cannot rise, or fall.
    rising, falling = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
    while True:
        i = int((gradient + rising).argmax())
        gaps = gradient[i] - (gradient + falling)
        violation = gaps.max()
        if violation <= tol or steps >= max_steps:
            break
        first = row(i)
        curvatures = np.maximum(diagonal[i] + diagonal - 2 * first, 1e-12)
        j = int((np.maximum(gaps, 0) ** 2 / curvatures).argmax())
        room_up, room_down = upper[i] - b[i], b[j] - lower[j]
        move = min(gaps[j] / curvatures[j], room_up, room_down)
        b[i] = upper[i] if move == room_up else b[i] + move
        b[j] = lower[j] if move == room_down else b[j] - move
        for k in (i, j):
            rising[k] = 0 if b[k] < upper[k] else -np.inf
            falling[k] = 0 if b[k] > lower[k] else np.inf
        gradient -= move * (first - row(j))
        steps += 1
    hits, misses, _, _ = row.cache_info()
    return Solution(
        b, gradient[i] - violation / 2, float(-b @ (signs + gradient) / 2), steps, hits, misses
    )


def linear_smo(X: Floats, y: Floats, cached_rows: int, max_steps: float = np.inf) -> Solution:
    """For labels 0 and 1. With no cached rows, the whole kernel matrix is built first."""
    kernel_row = (lambda i: X @ X[i]) if cached_rows else (X @ X.T).__getitem__
    diagonal = np.einsum("ij,ij->i", X, X)
    return smo(kernel_row, diagonal, 2.0 * y - 1, cached_rows, max_steps=max_steps)
