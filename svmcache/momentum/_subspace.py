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
from svmcache._engine.rows import Floats, Indices
from svmcache.momentum._core import measure_rows
from svmcache.momentum._objective import Objective
from svmcache.momentum._scaling import sample_rows

_WIDE = 1e5  # times the variance below which the penalty holds a weight near zero
# Where more columns than this are wide, as pixels are, only those count whose variance is this many
# times that of the rest.
MOST_COLUMNS, _WIDER = 32, 100
_MOST_VALUES = 2**23  # copied for a solve
_NO_ROWS = np.zeros(0, np.intp)
_GAP, _MOST_ITERATIONS = 2e-3, 200


def wide_columns(variances: Floats, least_variance: float) -> Indices:
    wide = np.flatnonzero(variances > _WIDE * least_variance)
    if len(wide) <= MOST_COLUMNS:
        return wide
    return wide[variances[wide] > _WIDER * np.sort(variances[wide])[-MOST_COLUMNS - 1]]


class Solution(NamedTuple):
    model: Floats
    value: float  # of the objective


class Subspace(NamedTuple):
    objective: Objective
    columns: Indices

    def improved(
        self, model: Floats, at: int, value: float, least_gain: float, needed: Indices = _NO_ROWS
    ) -> Solution | None:
        """Return the subspace's best for model `at`, if it lowers that model's `value` by enough.

        A sample of rows is tried first. Any sample includes the rows that are `needed`.
        """
        weights = self.objective.batch.weights
        counted, sample = np.flatnonzero(weights), sample_rows(weights)
        found, gain = self._solve(model, at, sample, needed)
        if len(sample) < len(counted):
            if gain <= least_gain + self.overfit(len(sample)) * self.objective.constant_loss:
                return None
            stride = math.ceil(len(counted) * (len(self.columns) + 1) / _MOST_VALUES)
            found, gain = self._solve(model, at, counted[::stride], needed)
        best = Solution(found, self.objective.value(found, at))
        return best if best.value < value - least_gain else None

    def overfit(self, n_rows: int) -> float:
        """About what share of their loss a solve takes from so many rows by chance."""
        return (len(self.columns) + 2) / n_rows

    def _solve(
        self, model: Floats, at: int, sample: Indices, needed: Indices
    ) -> tuple[Floats, float]:
        """Return the optimum on these rows, and by how much it lowers the objective."""
        X, _, weights, _ = self.objective.batch
        counts = np.zeros(len(weights))  # how many rows each stands for
        counts[sample], counts[needed] = np.count_nonzero(weights) / len(sample), 1
        rows = np.flatnonzero(counts)
        # A few rows are copied whole. Of many, only the wide columns are.
        X, taken = (X[rows], np.arange(len(rows))) if 8 * len(rows) < len(weights) else (X, rows)
        costs = weights[rows] * counts[rows] / (len(weights) * self.objective.alpha)
        others = model[:-1].copy()
        others[self.columns] = 0
        length = math.sqrt(np.square(others).sum())
        others /= length or 1
        scores, _ = measure_rows(Call(self.objective.threads), Matrix(X), others, None)
        wide = X[np.ix_(taken, self.columns)]
        design = np.empty((wide.shape[0], wide.shape[1] + 1))
        design[:, :-1], design[:, -1] = wide.toarray() if sp.issparse(wide) else wide, scores[taken]
        problems = LinearProblems(design, self.objective.targets(at)[rows], costs)
        weights = np.append(model[self.columns], [length, model[-1]])[:, None]
        before = self._minimise(problems, weights, 0)
        after = self._minimise(problems, weights, _MOST_ITERATIONS)
        found = np.append(others * weights[-2], weights[-1])
        found[self.columns] = weights[:-2, 0]
        return found, before - after

    def _minimise(self, problems: LinearProblems, weights: Floats, max_iter: int) -> float:
        """Move the weights in place, and return their objective."""
        objective = self.objective
        regression, squared, epsilon = objective.loss
        settings = LinearSettings(
            regression,
            squared,
            constant=float(objective.fit_intercept),
            free_intercept=objective.fit_intercept,
            tol=_GAP,
            max_iter=max_iter,
            max_time=math.inf,
            threads=objective.threads,
            verbose=False,
            epsilon=epsilon,
        )
        return objective.alpha * train_linear(problems, settings, weights, "").report()["objective"]
