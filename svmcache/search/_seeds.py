"""When a fit may start from another's solution, and the first fold's solutions for the others."""

import math
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmcache._config import Settings
from svmcache._kernels import KernelData, take
from svmcache._problems import Solutions, Task
from svmcache._validation import Indices

# A seed has seen the rows that its heir holds out. The solver leaves an error of about tol, which
# may lean their way, so tol must be small, and small beside the spread of the decision values.
_LOOSEST_TOLERANCE, _LEAST_SPREAD = 1e-3, 100
_PROBED_ROWS = 32
# Below this a seed costs more to pass on than it saves.
_FEWEST_ROWS = 500


def is_indefinite(svm: Any) -> bool:
    return svm.kernel == "sigmoid" or (svm.kernel == "poly" and svm.coef0 < 0)


def start_is_harmless(svm: Any, settings: Settings) -> bool:
    """A start would shape a fit that stops early, or whose kernel allows several optima."""
    return not is_indefinite(svm) and settings.max_iter < 0 and math.isinf(settings.max_time)


def may_seed(svm: Any, settings: Settings, n_rows: int) -> bool:
    """Only for kernels known to have one optimum, which a given one is not."""
    return (
        svm.kernel in ("linear", "poly", "rbf")
        and start_is_harmless(svm, settings)
        and settings.tol <= _LOOSEST_TOLERANCE
        and n_rows >= _FEWEST_ROWS
    )


class Seed(NamedTuple):
    coefficients: sp.csr_array  # problems x the fold's training rows
    rows: Indices  # those, among the search's
    classes: Any

    def start(self, rows: Indices, task: Task, n_samples: int) -> sp.csr_array | None:
        """The coefficients of the rows that another fold trains on too."""
        if not np.array_equal(self.classes, task.classes):  # type: ignore[arg-type]
            return None
        place = np.full(n_samples, -1)
        place[rows] = np.arange(len(rows))
        entries = self.coefficients.tocoo()
        columns = place[self.rows[entries.col]]
        kept = columns >= 0
        shape = (entries.shape[0], len(rows))
        return sp.csr_array((entries.data[kept], (entries.row[kept], columns[kept])), shape=shape)


Seeds = dict[int, Future[Seed | None]]  # by candidate


def seed_of(
    svm: Any, data: KernelData, task: Task, solutions: Solutions, rows: Indices
) -> Seed | None:
    probed = np.linspace(0, data.n_rows - 1, _PROBED_ROWS, dtype=np.intp)
    try:
        decisions = svm._model().decide(take(data.X, probed), svm.intercept_, 1)
    except ValueError:  # they overflow
        return None
    if decisions.std(axis=0).min() < _LEAST_SPREAD * svm.tol:
        return None
    return Seed(solutions.as_matrix(data.n_rows), rows, task.classes)
