"""The settings of the C loop, and its entry point for callers that keep their own model."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Rows
from svmcache._engine.threads import thread_count
from svmcache.momentum._core import LinearProblem

ITERATE, VELOCITY, AVERAGE = range(3)

# No useful model scores a row this many times further out than its targets.
RUNAWAY_SCORE = 1e9


class Schedule(NamedTuple):
    """`svmc_schedule` of linear.h. The defaults give a constant step."""

    first: float
    delay: float = 1.0
    power: float = 0.0
    pull: float = 0.0
    by_updates: bool = False


class Descent(NamedTuple):
    """`svmc_descent` of linear.h, which describes the fields."""

    alpha: float
    beta: float
    s: float
    coef_steps: Schedule
    intercept_steps: Schedule
    features: int
    average_power: float
    score_limit: float
    shuffle: bool
    seed: int


def sgd_epochs(
    X: Rows,
    labels: Floats,
    models: Floats,
    positives: Floats,
    *,
    step: float,
    alpha: float,
    weights: Floats | None = None,
    epochs: int = 1,
    squared: bool = False,
    fit_intercept: bool = True,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Floats:
    """Return `models` after shuffled epochs of plain SGD on the hinge loss, at a constant step.

    This is the estimators' loop without their conversions, for callers that run it many times.

    Parameters
    ----------
    X : float array, or CSR matrix with sorted distinct indices, of shape (rows, features)
    labels : array of shape (rows,)
        A number for each row's class.
    models : array of shape (models, features + 1)
        The starting weights, the intercept last. They are not changed.
    positives : array of shape (models,)
        The label that each model sets against the rest.
    step, alpha : float
        The step size and the L2 strength.
    weights : array of shape (rows,), default=None
        What each row's loss is multiplied by.
    epochs : int, default=1
    squared : bool, default=False
        Square the hinge loss.
    fit_intercept : bool, default=True
    seed : int, default=0
        Fixes the order of the rows.
    n_jobs : int, default=None
        Threads, which share the models. None uses every core.

    Raises
    ------
    ValueError
        If an array is empty, or the shapes do not agree.
    FloatingPointError
        If training diverges, or X is not finite.

    Examples
    --------
    >>> import numpy as np
    >>> from svmcache.momentum import sgd_epochs
    >>> X, labels = np.array([[-1.0], [1.0]]), np.array([0.0, 1.0])
    >>> models = sgd_epochs(X, labels, np.zeros((1, 2)), np.ones(1), step=0.1, alpha=0)
    >>> models.round(1).tolist()
    [[0.2, 0.0]]
    """
    laid_out = isinstance(X, np.ndarray) or (sp.issparse(X) and X.format == "csr")
    if not laid_out or X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError("X must be a 2-D array or a CSR matrix of real numbers.")
    if np.shape(labels) != X.shape[:1] or np.ndim(positives) != 1 or np.ndim(models) != 2:
        raise ValueError("labels must have the shape (n_rows,), positives be 1-D and models 2-D.")
    if not (step >= 0 and alpha >= 0 and epochs >= 0):
        raise ValueError("step, alpha and epochs must be at least 0.")
    by_row = 1.0 if weights is None else weights
    problem = LinearProblem(Matrix(X), labels, by_row, np.zeros(X.shape[1]), False, squared, 0.0)
    state = np.zeros((3, *np.shape(models)))
    state[ITERATE] = models
    descent = Descent(
        alpha=alpha,
        beta=0.0,
        s=0.0,
        coef_steps=Schedule(step),
        intercept_steps=Schedule(step * fit_intercept),
        features=X.shape[1],
        average_power=0.0,
        score_limit=RUNAWAY_SCORE,
        shuffle=True,
        seed=seed,
    )
    positives = np.ascontiguousarray(positives, np.float64)
    call, everyone = Call(thread_count(n_jobs)), np.arange(len(positives))
    updates = np.zeros_like(everyone)
    problem.run_epochs(call, descent, state, updates, positives, everyone, 0, epochs)
    return state[ITERATE].copy()
