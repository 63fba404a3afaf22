"""An exact solve for a regressor's rows of high leverage, if the steps have left them a large loss.

Such a row has a rare or a very large value, and may be the best evidence for that column's weight.
But steps meet it seldom, or weight it down as an outlier. It is fitted here, unless the other rows
contradict it, as they do a wild value that has nothing to do with the target.
"""

import numpy as np
import scipy.sparse as sp

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Indices
from svmcache.momentum._core import measure_rows
from svmcache.momentum._objective import Objective
from svmcache.momentum._scaling import sample_rows
from svmcache.momentum._steps import target_spread
from svmcache.momentum._subspace import MOST_COLUMNS, Solution, Subspace

_LARGE_ERROR = 4  # times the typical one
_FAR_DEVIATIONS = 4
_LEAST_SHARE = 0.1  # of the least gain: the loss that a column must account for


def refitted(
    subspace: Subspace,
    whole: Objective,
    model: Floats,
    value: float,
    moments: tuple[Floats, Floats],
    least_gain: float,
) -> Solution | None:
    """Return a model that lowers the `whole` objective from `value`, if there is one.

    The subspace's own objective has outliers weighted down. `moments` are the columns' centers and
    variances.
    """
    rows, losses = _worst_rows(whole, model)
    if losses.sum() <= least_gain:
        return None
    far_rows, far_columns = _far_entries(sp.coo_array(whole.batch.X[rows]), *moments)
    columns, places = np.unique(far_columns, return_inverse=True)
    shares = np.bincount(places, losses[far_rows])
    chosen = np.argsort(-shares, kind="stable")[:MOST_COLUMNS]
    chosen = chosen[shares[chosen] > _LEAST_SHARE * least_gain]
    if shares[chosen].sum() <= least_gain:
        return None
    wider = Subspace(whole, np.union1d(subspace.columns, columns[chosen]))
    best = wider.improved(model, 0, value, least_gain, rows[far_rows])
    if best is None:
        return None
    before, after = (subspace.objective.value(each) for each in (model, best.model))
    by_chance = 2 * wider.overfit(len(whole.batch.labels)) * before
    return best if after - before < least_gain + by_chance else None


def _worst_rows(objective: Objective, model: Floats) -> tuple[Indices, Floats]:
    """Return the rows with large errors, and about what each adds to the objective."""
    X, targets, weights, _ = objective.batch
    scores, _ = measure_rows(Call(objective.threads), Matrix(X), model[:-1].copy(), None)
    errors = np.abs(scores + model[-1] - targets)
    large = _LARGE_ERROR * target_spread(errors[sample_rows(weights)]) + objective.loss.epsilon
    rows = np.flatnonzero((errors > large) & (weights > 0))
    return rows, weights[rows] * errors[rows] ** (1 + objective.loss.squared) / len(errors)


def _far_entries(
    entries: sp.coo_array, center: Floats, variances: Floats
) -> tuple[Indices, Indices]:
    """Return the rows and the columns of the values that lie far out."""
    deviations = np.abs(entries.data - center[entries.col]) / np.sqrt(variances[entries.col])
    is_far = deviations > _FAR_DEVIATIONS
    return entries.row[is_far], entries.col[is_far]
