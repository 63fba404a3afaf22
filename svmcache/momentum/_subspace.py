"""An exact solve for the weights of wide columns, which steps alone can leave far from the optimum.

Short steps suit the spread of such a column, but not what may matter in it: the difference of two
timestamps, or the values beside a code for "missing". The problem solved here has only the wide
columns, the intercept, and one factor on all the other weights. Where many columns are wide, it is
the whole problem.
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

# In units of the variance below which the penalty holds a weight near zero. At the default alpha,
# 8-bit pixels are wide but not very wide.
_WIDE, _VERY_WIDE = 1e5, 2e7
MOST_COLUMNS = 32
_ROWS_FOR_A_COLUMN = 32  # in the sample that is tried first
_MOST_VALUES = 2**23  # copied for a solve
_NO_ROWS = np.zeros(0, np.intp)
_GAP, _MOST_ITERATIONS = 2e-3, 200


def wide_columns(variances: Floats, least_variance: float) -> Indices:
    """Return the columns to solve for."""
    wide = np.flatnonzero(variances > _WIDE * least_variance)
    if len(wide) <= MOST_COLUMNS:
        return wide
    # So many wide columns slow the steps of all the others.
    return np.arange(len(variances) if variances.max() > _VERY_WIDE * least_variance else 0)


class Solution(NamedTuple):
    model: Floats
    value: float  # of the objective
    is_optimal: bool  # over all the weights, and all the rows


class _Minimum(NamedTuple):
    model: Floats
    gain: float  # on the rows that were used
    is_finished: bool  # rather than out of iterations


class Subspace(NamedTuple):
    objective: Objective
    columns: Indices

    @property
    def _is_whole(self) -> bool:
        return len(self.columns) == self.objective.batch.X.shape[1]

    def improved(
        self, model: Floats, at: int, value: float, least_gain: float, needed: Indices = _NO_ROWS
    ) -> Solution | None:
        """Return the subspace's best for model `at`, if it lowers that model's `value` by enough.

        A sample of rows is tried first. Any sample includes the rows that are `needed`.
        """
        weights = self.objective.batch.weights
        counted = np.flatnonzero(weights)
        sample = sample_rows(weights, _ROWS_FOR_A_COLUMN * max(len(self.columns), MOST_COLUMNS))
        copied = len(counted) * (len(self.columns) + 1)
        rows = counted if self._is_whole else counted[:: math.ceil(copied / _MOST_VALUES)]
        if 2 * len(sample) < len(rows):
            by_chance = self.overfit(len(sample)) * self.objective.constant_loss
            if self._solve(model, at, sample, needed).gain <= least_gain + by_chance:
                return None
        found = self._solve(model, at, rows, needed)
        if found.gain <= least_gain:
            return None
        is_optimal = self._is_whole and found.is_finished
        best = Solution(found.model, self.objective.value(found.model, at), is_optimal)
        return best if best.value < value - least_gain else None

    def overfit(self, n_rows: int) -> float:
        """About what share of their loss a solve takes from so many rows by chance."""
        return (len(self.columns) + 2) / n_rows

    def _solve(self, model: Floats, at: int, sample: Indices, needed: Indices) -> _Minimum:
        """Return the optimum on these rows, and by how much it lowers the objective."""
        X, _, weights, _ = self.objective.batch
        counts = np.zeros(len(weights))  # how many rows each stands for
        counts[sample], counts[needed] = np.count_nonzero(weights) / len(sample), 1
        costs = weights * counts / (len(weights) * self.objective.alpha)
        problems = LinearProblems(X, self.objective.targets(at), costs)
        if 4 * len(rows := np.flatnonzero(counts)) < len(weights):  # few enough to copy whole
            problems = LinearProblems(X[rows], problems.y[rows], costs[rows])
        if self._is_whole:
            return self._minimise(problems, model)
        return self._minimise_on_columns(problems, model)

    def _minimise_on_columns(self, problems: LinearProblems, model: Floats) -> _Minimum:
        others = model[:-1].copy()
        others[self.columns] = 0
        length = math.sqrt(np.square(others).sum())
        others /= length or 1
        scores, _ = measure_rows(Call(self.objective.threads), Matrix(problems.X), others, None)
        rows = np.flatnonzero(problems.costs)
        wide = problems.X[np.ix_(rows, self.columns)]
        design = np.empty((len(rows), len(self.columns) + 1))
        design[:, :-1], design[:, -1] = wide.toarray() if sp.issparse(wide) else wide, scores[rows]
        weights, gain, is_finished = self._minimise(
            LinearProblems(design, problems.y[rows], problems.costs[rows]),
            np.append(model[self.columns], [length, model[-1]]),
        )
        found = np.append(others * weights[-2], weights[-1])
        found[self.columns] = weights[:-2]
        return _Minimum(found, gain, is_finished)

    def _minimise(self, problems: LinearProblems, start: Floats) -> _Minimum:
        objective = self.objective
        regression, squared, epsilon = objective.loss
        settings = LinearSettings(
            regression,
            squared,
            constant=float(objective.fit_intercept),
            free_intercept=objective.fit_intercept,
            tol=_GAP,
            max_iter=_MOST_ITERATIONS,
            max_time=math.inf,
            threads=objective.threads,
            verbose=False,
            epsilon=epsilon,
        )
        weights = start[:, None].copy()
        before, after = (
            train_linear(problems, each, weights, "").report()
            for each in (settings._replace(max_iter=0), settings)
        )
        gain = objective.alpha * (before["objective"] - after["objective"])
        return _Minimum(weights[:, 0], gain, after["status"] != "max_iter")
