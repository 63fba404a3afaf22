"""The coordinates in which the exact solver works. They never change the problem.

Every column is standardised. That can hide what matters in a huge column, such as the difference of
two timestamps, or the values beside a code for "missing". So huge columns are also whitened: made
uncorrelated, for each model, over the rows that are not yet far on the right side of its margin.
"""

from collections.abc import Callable

import numpy as np

from svmcache._engine.rows import Floats, Indices
from svmcache.fair._sites import Summary

# A column is huge if its mean square is this many times alpha. Below that, the penalty keeps the
# problem well enough conditioned. Whitening costs the square of their number, which is limited.
_HUGE, _MOST_HUGE = 1e9, 64
# Beside a column this large, a gradient that passes for zero can still hold a large gain.
_HIDES_GRADIENT = 1e15
_WHITE = 100  # variances within this factor of 1 are left alone
_LEAST_VARIANCE = 1e-13  # of the largest; any less is rounding, and needs another pass
_RESOLUTION = 1e-11  # of a column's size: a finer difference would drown in the scores' rounding
_PASSES = 4


class Coordinates:
    """`used` lists the features that hold a value, and `huge` the whitened ones. Both end with
    the intercept. `sizes` holds the root mean squares of the huge features."""

    def __init__(
        self,
        summaries: list[Summary],
        weights: Floats,
        shape: tuple[int, int],
        alpha: float,
        fit_intercept: bool,
    ) -> None:
        moments = np.zeros((2, shape[1]))
        for weight, summary in zip(weights, summaries, strict=True):
            columns = summary.header.columns
            moments[:, slice(-1) if columns is None else columns] += weight * summary.moments
        if not np.isfinite(moments).all():
            raise ValueError("The squares of X overflow. Scale it down.")
        self.used = np.append(np.flatnonzero(moments.any(axis=0)), shape[1] - 1)
        means, squares = moments[:, self.used]
        self._shape, self._alpha, self._center = shape, alpha, means * fit_intercept
        # The floor covers the rounding of the difference.
        self._scale = 1 / np.sqrt(np.maximum(squares - self._center**2, 1e-15 * squares) + alpha)
        self._scale[-1] = fit_intercept
        huge = np.flatnonzero(squares > _HUGE * alpha)
        self._block = np.append(huge[np.argsort(-squares[huge])[:_MOST_HUGE]], len(squares) - 1)
        self.huge = self.used[self._block]
        self.sizes = np.sqrt(squares[self._block[:-1]])
        self.may_hide_gradient = squares.max() > _HIDES_GRADIENT * alpha
        # For each model, the columns of this matrix are its axes in the standardised huge weights.
        self._axes = np.tile(np.eye(len(self._block)), (shape[0], 1, 1))

    def step_of(self, point: Floats) -> Floats:
        """Return the change in the models that a step of `point` makes."""
        narrow, models = point.reshape(self._shape[0], -1).copy(), np.zeros(self._shape)
        narrow[:, self._block] = np.einsum("mij,mj->mi", self._axes, narrow[:, self._block])
        narrow *= self._scale
        narrow[:, -1] -= (narrow * self._center).sum(axis=1)
        models[:, self.used] = narrow
        return models

    def gradient(self, raw: Floats) -> Floats:
        """From a gradient on the `used` columns."""
        gradient = (raw - raw[:, -1:] * self._center) * self._scale
        gradient[:, self._block] = np.einsum("mij,mi->mj", self._axes, gradient[:, self._block])
        return gradient.ravel()

    def whiten(self, mean_products: Callable[[Indices, Floats], Floats]) -> bool:
        """Return whether the axes had to change.

        `mean_products(huge, axes)` gives each model's mean outer product of its rows on those axes.
        """
        scale, changed = self._scale[self._block], False
        ridge = self._alpha + (_RESOLUTION * self.sizes) ** 2
        for _ in range(_PASSES * (len(scale) > 1)):
            axes = self._axes * scale[:, None]
            axes[:, -1] -= np.einsum("mij,i->mj", axes, self._center[self._block])
            products = mean_products(self.huge, axes)
            products += np.einsum("i,mij,mik->mjk", ridge, axes[:, :-1], axes[:, :-1])
            products[:, -1, -1] += not scale[-1]
            variances, directions = np.linalg.eigh(products)
            if variances.min() > 1 / _WHITE and variances.max() < _WHITE:
                break
            variances = np.maximum(variances, _LEAST_VARIANCE * variances[:, -1:])
            root = np.einsum("mij,mj,mkj->mik", directions, variances**-0.5, directions)
            self._axes, changed = np.einsum("mij,mjk->mik", self._axes, root), True
        return changed
