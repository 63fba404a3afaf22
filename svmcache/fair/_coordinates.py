"""The standardised coordinates in which the exact solver works. They never change the problem.

A few far values, such as a code for "missing", can give a column a spread that hides all its other
values. That scale suits a model only while those far rows have a loss. A model that can leave them
behind gets the scale of the other values, which are called the inner ones.
"""

from collections.abc import Iterator

import numpy as np

from svmcache._engine.rows import Floats
from svmcache.fair._sites import Summary

_HIDDEN = 100  # inner values are hidden if their spread is this many times smaller
_TRIAL_STEP = 1e-3  # on their scale


class Coordinates:
    def __init__(
        self,
        summaries: list[Summary],
        weights: Floats,
        shape: tuple[int, int],
        alpha: float,
        fit_intercept: bool,
    ) -> None:
        moments = np.zeros((2, 2, shape[1]))
        for weight, summary in zip(weights, summaries, strict=True):
            columns = summary.header.columns
            moments[..., slice(-1) if columns is None else columns] += weight * summary.moments
        if not np.isfinite(moments).all():
            raise ValueError("The squares of X overflow. Scale it down.")
        # The features that hold a value, and then the intercept.
        self.used = np.append(np.flatnonzero(moments[0].any(axis=0)), shape[1] - 1)
        means, squares = moments[..., self.used].swapaxes(0, 1)
        centers = means * fit_intercept
        # The floor covers the rounding of the difference.
        variances = np.maximum(squares - centers**2, 1e-15 * squares)
        scales = 1 / np.sqrt(variances + alpha)
        scales[:, -1] = fit_intercept
        self._shape, self._inner = shape, (centers[1], scales[1])
        self._center, self._scale = (np.tile(each[0], (shape[0], 1)) for each in (centers, scales))
        self._hidden = np.flatnonzero((variances[1] > 0) & (scales[1] > _HIDDEN * scales[0]))

    def models_at(self, point: Floats) -> Floats:
        narrow, models = point.reshape(self._scale.shape) * self._scale, np.zeros(self._shape)
        narrow[:, -1] -= (narrow * self._center).sum(axis=1)
        models[:, self.used] = narrow
        return models

    def point_of(self, models: Floats) -> Floats:
        narrow = models.take(self.used, axis=1)
        narrow[:, -1] += (narrow * self._center).sum(axis=1)
        return np.divide(narrow, self._scale, out=narrow, where=self._scale > 0).ravel()

    def gradient(self, raw: Floats) -> Floats:
        """From a gradient on the `used` columns."""
        return ((raw - raw[:, -1:] * self._center) * self._scale).ravel()

    def trial_steps(self) -> Iterator[tuple[tuple[int, int], Floats]]:
        """Yield each weight that hides inner values, and a short step on their scale."""
        center, scale = self._inner
        for at in self._hidden.tolist():
            for model in np.flatnonzero(self._scale[:, at] != scale[at]).tolist():
                step = np.zeros(self._shape)
                step[model, [self.used[at], -1]] = 1, -center[at]
                yield (model, at), _TRIAL_STEP * scale[at] * step

    def use_inner_scale(self, weight: tuple[int, int]) -> None:
        self._center[weight], self._scale[weight] = (each[weight[1]] for each in self._inner)
