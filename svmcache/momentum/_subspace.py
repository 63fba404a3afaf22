"""An exact solve for the weights of wide columns, which steps alone can leave far from the optimum.

Short steps suit the spread of such a column, but not what may matter in it: the difference of two
timestamps, or the values beside a code for "missing". The problem solved here has only the wide
columns, the intercept, and one factor on all the other weights.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.linear_training import LinearProblems, LinearSettings, train_linear
from svmcache._engine.rows import Floats, Indices, Rows
from svmcache.momentum._core import measure_rows
from svmcache.momentum._scaling import sample_rows

_WIDE = 1e5  # times the variance below which the penalty holds a weight near zero
# Where more columns than this are wide, as pixels are, only those count whose variance is this many
# times that of the rest.
_MOST_COLUMNS, _WIDER = 32, 100
_MOST_VALUES = 2**23  # copied for a solve
_GAP, _MOST_ITERATIONS = 2e-3, 200


def wide_columns(variances: Floats, least_variance: float) -> Indices:
    wide = np.flatnonzero(variances > _WIDE * least_variance)
    if len(wide) <= _MOST_COLUMNS:
        return wide
    return wide[variances[wide] > _WIDER * np.sort(variances[wide])[-_MOST_COLUMNS - 1]]


class Subspace(NamedTuple):
    X: Rows
    weights: Floats
    columns: Indices
    loss: tuple[bool, bool, float]  # whether it is for regression, and squared; and its epsilon
    alpha: float
    fit_intercept: bool
    constant_loss: float  # the mean loss of a model without features
    threads: int

    def best(self, model: Floats, targets: Floats, least_gain: float) -> Floats | None:
        """Return the best model in the subspace, or None if a sample shows too little to gain."""
        rows, count = sample_rows(self.weights), np.count_nonzero(self.weights)
        weights = self.weights[rows] * (count / len(self.weights))
        found, gain = self._replace(X=self.X[rows], weights=weights)._solve(model, targets[rows])
        if len(rows) == count:
            return found if gain > least_gain else None
        # A sample's own optimum is lower than the true one by about this much.
        overfit = (len(self.columns) + 2) / len(rows) * self.constant_loss
        return self._solve(model, targets)[0] if gain > least_gain + overfit else None

    def _solve(self, model: Floats, targets: Floats) -> tuple[Floats, float]:
        """Return the optimum, and by how much it lowers the objective."""
        others = model[:-1].copy()
        others[self.columns] = 0
        length = math.sqrt(np.square(others).sum())
        others /= length or 1
        scores, _ = measure_rows(Call(self.threads), Matrix(self.X), others, None)
        rows = slice(None, None, math.ceil(len(scores) * (len(self.columns) + 1) / _MOST_VALUES))
        wide = self.X[rows, self.columns]
        design = np.empty((wide.shape[0], wide.shape[1] + 1))
        design[:, :-1], design[:, -1] = wide.toarray() if sp.issparse(wide) else wide, scores[rows]
        costs = self.weights[rows] / (len(design) * self.alpha)
        problems = LinearProblems(design, targets[rows], costs)
        weights = np.append(model[self.columns], [length, model[-1]])[:, None]
        before = self._minimise(problems, weights, 0)
        after = self._minimise(problems, weights, _MOST_ITERATIONS)
        found = np.append(others * weights[-2], weights[-1])
        found[self.columns] = weights[:-2, 0]
        return found, before - after

    def _minimise(self, problems: LinearProblems, weights: Floats, max_iter: int) -> float:
        """Move the weights in place, and return their objective."""
        regression, squared, epsilon = self.loss
        settings = LinearSettings(
            regression,
            squared,
            constant=float(self.fit_intercept),
            free_intercept=self.fit_intercept,
            tol=_GAP,
            max_iter=max_iter,
            max_time=math.inf,
            threads=self.threads,
            verbose=False,
            epsilon=epsilon,
        )
        return self.alpha * train_linear(problems, settings, weights, "").report()["objective"]
