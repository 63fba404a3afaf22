"""The rows as the steps see them: centered, preconditioned, and with outliers weighted down."""

from typing import NamedTuple

import numpy as np

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Indices, Rows
from svmcache.momentum import _scaling
from svmcache.momentum._core import measure_rows
from svmcache.momentum._steps import Scales


class ScaledRows(NamedTuple):
    center: Floats
    factors: Floats | None  # the preconditioner, which the two below include
    along: Floats  # each row's product with the center
    squares: Floats  # each row's squared distance from it
    weights: Floats


class RowScaler(NamedTuple):
    """Its methods raise OverflowError if a row's squared length is not finite."""

    X: Rows
    matrix: Matrix
    weights: Floats
    fit_intercept: bool
    threads: int

    def unscaled(self) -> ScaledRows:
        return self._measure(np.zeros(self.X.shape[1]), None)

    def scaled(
        self,
        moments: _scaling.Moments,
        scales: Scales,
        sample: Indices,
        share: float,
        least_variance: float,
    ) -> ScaledRows:
        """Columns that the moments have missed are added to them, in place."""
        while True:
            mean, _, density = moments
            center, variance = _scaling.center_and_variance(moments, self.fit_intercept)
            factors = _scaling.preconditioner((mean, variance, density), least_variance)
            rows = self._measure(center, factors)
            far = scales.outlier_square(rows.squares[sample], self.fit_intercept)
            far = max(far, _scaling.MOST_GROWTH**2 * least_variance)
            if not (is_long := (rows.squares > far) & (self.weights > 0)).any():
                return rows
            if not _scaling.add_missed_columns(moments, self.X[is_long], share / len(is_long)):
                weights = self.weights * np.minimum(far / rows.squares, 1) ** 2
                return rows._replace(squares=np.minimum(rows.squares, far), weights=weights)

    def _measure(self, center: Floats, factors: Floats | None) -> ScaledRows:
        scaled = center if factors is None else center * factors
        along, squares = measure_rows(Call(self.threads), self.matrix, scaled, factors)
        if not np.isfinite(squares.sum()):
            raise OverflowError
        distances = squares - 2 * along + np.einsum("i,i", center, scaled)
        # The floor covers their rounding.
        distances = np.maximum(distances, 1e-14 * squares)
        return ScaledRows(center, factors, along, distances, self.weights)
