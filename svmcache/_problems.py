"""From labels and weights to the solver's problems, and from its solutions to a model's arrays.

A classifier has one problem for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...
with the first of the pair as its positive class. Anything else has one class and one problem.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmcache._validation import Floats, Indices


class Task(NamedTuple):
    """What a fit asks of its rows. Rows of weight zero take no part."""

    weights: Floats
    targets: Floats | None = None  # regression
    labels: Indices | None = None  # classification: indices into `classes`
    classes: NDArray[Any] | None = None


class Solutions(NamedTuple):
    """One report a problem, and the problems' support rows and coefficients one after another."""

    reports: NDArray[np.void]
    rows: NDArray[np.int32]
    coefficients: Floats

    def as_matrix(self, n_rows: int) -> sp.csr_array:
        """Problems x rows, as the solver takes a start."""
        indptr = np.concatenate([[0], self.reports["support_count"].cumsum()])
        shape = (len(self.reports), n_rows)
        return sp.csr_array((self.coefficients, self.rows, indptr), shape=shape).sorted_indices()


class Dual(NamedTuple):
    """LIBSVM's layout, with scikit-learn's signs: for two classes, above zero means the second."""

    support: NDArray[np.int32]  # grouped by class
    counts: NDArray[np.int32]
    coefficients: Any  # max(classes - 1, 1) x support
    intercepts: Floats


@lru_cache(maxsize=4)
def class_pairs(n_classes: int) -> tuple[Indices, Indices]:
    first, second = np.triu_indices(n_classes, 1)
    return first, second


def pair_number(n_classes: int, first: Any, second: Any) -> Any:
    return first * (2 * n_classes - first - 1) // 2 + second - first - 1


def problems_of(task: Task) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The rows that take part, grouped by class, and each problem's two spans among them."""
    members = task.weights.nonzero()[0].astype(np.int32)
    if task.labels is None or task.classes is None:
        return members, np.array([[0, len(members), 0, 0]], dtype=np.int64)
    labels = task.labels.take(members).astype(np.int16)  # small integers sort in linear time
    counts = np.bincount(labels, minlength=len(task.classes))
    spans = np.empty((len(counts), 2), dtype=np.int64)
    spans[:, 1] = counts.cumsum()
    spans[:, 0] = spans[:, 1] - counts
    by_pair = np.concatenate(
        [spans.take(side, axis=0) for side in class_pairs(len(counts))], axis=1
    )
    return members.take(labels.argsort(kind="stable")), by_pair


def class_totals(task: Task) -> Floats:
    assert task.labels is not None and task.classes is not None
    return np.bincount(task.labels, task.weights, len(task.classes)).astype(np.float64, copy=False)


def largest_nu(task: Task) -> tuple[float, int, int]:
    """The largest nu that every pair of classes allows, and the pair that sets it."""
    totals = class_totals(task)
    light, heavy = int(np.where(totals > 0, totals, np.inf).argmin()), int(totals.argmax())
    return 2 * totals[light] / (totals[light] + totals[heavy]), light, heavy


def check_feasible(task: Task, nu: float | None) -> None:
    """Raise unless two classes have weight and, for NuSVC, `nu` suits every pair."""
    assert task.classes is not None
    present = np.count_nonzero(class_totals(task))
    if not present:
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if present == 1:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class"
            + ("." if nu is None else ", so the specified nu is infeasible.")
        )
    if nu is not None:
        largest, light, heavy = largest_nu(task)
        if nu > largest * (1 + 1e-12):
            usable = np.format_float_positional(largest * (1 + 1e-13), 20)[:12].rstrip("0")
            raise ValueError(
                f"The specified nu is infeasible for classes {task.classes[light]} and "
                f"{task.classes[heavy]}, which differ too much in size or weight. The largest "
                f"usable nu is {usable}; class_weight='balanced' allows any."
            )


def to_dual(task: Task, solutions: Solutions) -> Dual:
    reports, rows, values = solutions
    intercepts = reports["intercept"].copy()
    if task.labels is None or task.classes is None:
        return Dual(rows, np.array([len(rows)], dtype=np.int32), values[None], intercepts)
    n_classes = len(task.classes)
    if n_classes == 2:
        counts = np.bincount(task.labels.take(rows), minlength=2).astype(np.int32)
        return Dual(rows, counts, -values[None], -intercepts)
    used = np.zeros(len(task.labels), dtype=bool)
    used[rows] = True
    support = used.nonzero()[0]
    labels = task.labels.take(support)
    support = support.take(labels.argsort(kind="stable"))
    column = np.empty(len(used), dtype=np.intp)
    column[support] = np.arange(len(support))
    # A row's coefficient against a later class c is in line c - 1, and against an earlier one in c.
    first, second = (side.repeat(reports["support_count"]) for side in class_pairs(n_classes))
    coefficients = np.zeros((n_classes - 1, len(support)))
    coefficients[np.where(values > 0, second - 1, first), column.take(rows)] = values
    counts = np.bincount(labels, minlength=n_classes).astype(np.int32)
    return Dual(support.astype(np.int32), counts, coefficients, intercepts)


def to_starts(dual: Dual, n_rows: int) -> sp.csr_array:
    """The problems x rows matrix of a model's coefficients, less any rows past `n_rows`."""
    n_classes = len(dual.counts)
    entries = sp.coo_array(dual.coefficients)
    own = np.arange(n_classes).repeat(dual.counts)[entries.col]
    other = entries.row + (entries.row >= own)
    problem = pair_number(n_classes, np.minimum(own, other), np.maximum(own, other))
    rows = dual.support[entries.col]
    kept = rows < n_rows
    values = entries.data[kept] * (-1 if n_classes == 2 else 1)
    return sp.csr_array((values, (problem[kept], rows[kept])), shape=(len(dual.intercepts), n_rows))
