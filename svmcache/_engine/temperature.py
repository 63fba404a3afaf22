"""Temperature scaling of coupled probabilities.

Each of a class's rivals keeps the share that its sigmoid cannot rule out, and with many classes
these shares add up. One factor on every pair's logit, fitted to held-out rows, takes them back.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from svmcache._engine import core
from svmcache._engine.model import class_pairs
from svmcache._engine.rows import Floats, Indices

# One number needs few rows, and each has a value for every pair of classes.
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 4, 2000, 2**21
# Rows shared evenly among the classes. Like Platt's targets, they keep a sample without a mistake
# from asking for certainty.
_PRIOR_ROWS = 2
_STEP, _MOST_STEPS = 2**0.5, 8


def sample_rows(rows: Indices, labels: Indices, n_pairs: int) -> Indices:
    """As many of the rows as are worth coupling, stratified by class."""
    count = min(max(_MOST_VALUES // n_pairs, _FEWEST_ROWS), _MOST_ROWS, len(rows))
    by_class = rows[labels[rows].argsort(kind="stable")]
    return by_class[np.arange(count) * len(rows) // max(count, 1)]


def sharpening(logits: Floats, labels: Indices, present: NDArray[np.bool_], threads: int) -> float:
    """The factor on `logits` of least log loss. `present` marks the classes that have rows."""

    @cache
    def loss(steps: int) -> float:
        shares = core.couple(logits * _STEP**steps, len(present), threads)
        losses = -np.log(np.maximum(shares, 1e-15))
        own = losses[np.arange(len(labels)), labels]
        return own.sum() + _PRIOR_ROWS * losses[:, present].mean()

    steps = 1
    while steps < _MOST_STEPS and loss(steps + 1) < loss(steps):
        steps += 1
    before, at, after = loss(steps - 1), loss(steps), loss(steps + 1)
    bend = before - 2 * at + after
    vertex = (before - after) / (2 * bend) if bend > 0 else np.sign(before - after)
    return _STEP ** (steps + min(max(vertex, -1), 1))


def growth(held_out: Floats, full: Floats, labels: Indices, present: NDArray[np.bool_]) -> float:
    """How much larger the full model's logits are than the folds', on the same rows.

    Only pairs of two other classes count, since neither model has seen the row in those.
    """
    first, second = class_pairs(len(present))
    unseen = (labels[:, None] != first) & (labels[:, None] != second)
    unseen &= present[first] & present[second]
    before, after = abs(held_out[unseen]).sum(), abs(full[unseen]).sum()
    return after / before if after > before > 0 else 1.0
