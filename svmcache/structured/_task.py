"""What a model hands to the compiled loops, and the checks on examples that models share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmcache._engine.rows import Floats, Indices, Rows, offsets_of, places_by_group, to_dense
from svmcache._estimators.validation import check_rows
from svmcache.structured._feasible import FeasibleSet

# Feature weights of shape (width, n_features), and the weights that multiply no feature.
Weights: TypeAlias = tuple[Floats, Floats]

LARGEST_VALUE = 1e60  # no score or squared norm can overflow below this
SOLUTIONS_PER_EXAMPLE = 64
WIDE_COLUMN = 2
FAR_COLUMN = 2  # standard deviations between its mean and zero


class CacheLayout(NamedTuple):
    """`svmc_feasible_sets` in structured.h."""

    of_example: Indices
    capacity: Indices
    offsets: Indices
    leader: Indices
    required: NDArray[np.bool_]
    by_variable: Rows = None
    lower: Floats | None = None
    upper: Floats | None = None


@dataclass
class Task:
    """`svmc_task` in structured.h. Only a task with `solve` has `feasible`, one set an example."""

    kind: int
    rows: Rows
    offsets: Indices
    width: int
    n_constants: int
    gold: Indices | None = None
    loss: Floats | None = None
    solve: Callable[[int, Floats], Indices] | None = None
    feasible: Sequence[FeasibleSet] = ()
    local_search: bool = False
    edges: Indices | None = None
    slack_weight: float = 1.0
    forbidden: NDArray[np.bool_] | None = None  # a chain's transitions, as they lie in its weights

    def split(self, parts: NDArray[Any]) -> list[NDArray[Any]]:
        ends = self.offsets.tolist()
        return [parts[start:end] for start, end in pairwise(ends)]

    def rescale(self) -> tuple[Floats, Floats]:
        """Bring wide columns to a size of about 1. Return what was subtracted from each, and what
        it was then divided by.

        A column's size is the root mean square of its non-zeros. Powers of two round nothing.
        """
        rows = self.rows
        centers, scales = np.zeros(rows.shape[1]), np.ones(rows.shape[1])
        values = rows.data if sp.issparse(rows) else rows
        if not values.size or max(-values.min(), values.max()) <= WIDE_COLUMN:
            return centers, scales
        if sp.issparse(rows):
            powers = values != 0, np.square(values, dtype=np.float64)
            counts, squares = (np.bincount(rows.indices, each, len(scales)) for each in powers)
        else:
            counts = np.count_nonzero(rows, axis=0)
            squares = np.einsum("ij,ij->j", rows, rows, dtype=np.float64)
        sizes = np.sqrt(squares / np.maximum(counts, 1))
        full = np.flatnonzero((sizes > WIDE_COLUMN) & (counts == rows.shape[0]))
        # Divided by its size, a column far from zero, such as a year, would hardly vary. Where
        # there are intercepts, they can make up for centering it.
        if self.n_constants and len(full):
            columns = to_dense(rows[:, full])
            means, spreads = columns.mean(0, np.float64), columns.std(0, np.float64)
            far = abs(means) > FAR_COLUMN * spreads
            centers[full[far]], sizes[full[far]] = means[far], spreads[far]
        if (wide := sizes > WIDE_COLUMN).any() or centers.any():
            scales[wide] = np.exp2(np.ceil(np.log2(sizes[wide])))
            at = rows.indices if sp.issparse(rows) else slice(None)
            values = values - centers[at]
            values /= scales[at]
            self.rows = (
                sp.csr_array((values, rows.indices, rows.indptr), rows.shape)
                if sp.issparse(rows)
                else values
            )
        return centers, scales

    def mean_square(self) -> float:
        """The mean squared length of the rows that are not empty."""
        if sp.issparse(self.rows):
            values, count = self.rows.data, np.count_nonzero(np.diff(self.rows.indptr))
        else:
            values, count = self.rows.ravel(), np.count_nonzero(self.rows.any(axis=1))
        return float(np.einsum("i,i", values, values, dtype=np.float64) / max(count, 1))

    def worst_losses(self) -> Floats:
        """Each example's loss if every part were wrong."""
        totals = (
            self.offsets if self.loss is None else np.append(0, self.loss.cumsum())[self.offsets]
        )
        return np.diff(totals).astype(np.float64)

    def trees(self) -> list[Indices]:
        """The labels of each tree of a forest. They share no weight, so each is its own problem."""
        if self.edges is None:
            return []
        roots = np.arange(self.width)
        for child, parent in self.edges[::-1].tolist():
            roots[child] = roots[parent]
        return list(places_by_group(roots).values())

    def on_labels(self, labels: Indices) -> tuple["Task", Indices]:
        """Return the task of one tree, and the places of its constant weights among all."""
        assert self.edges is not None and self.gold is not None
        own = np.flatnonzero(np.isin(self.edges[:, 0], labels))
        task = replace(
            self,
            offsets=self.offsets // self.width * len(labels),
            width=len(labels),
            n_constants=len(labels) + len(own),
            gold=self.gold.reshape(-1, self.width)[:, labels].ravel(),
            # Or tied labels would count as the square of their number.
            slack_weight=1 / len(labels),
            edges=labels.searchsorted(self.edges[own]),
        )
        return task, np.concatenate([labels, self.width + own])

    def cache_layout(self, megabytes: float) -> CacheLayout:
        """Give each feasible set one entry, and share the rest by its number of examples."""
        numbers: dict[FeasibleSet, int] = {}
        of_example = np.array([numbers.setdefault(each, len(numbers)) for each in self.feasible])
        members, sizes = np.bincount(of_example), np.array([each.size for each in numbers])
        spare = max(0, megabytes * 2**20 / 16 - sizes.sum())
        depth = min(SOLUTIONS_PER_EXAMPLE, spare / max(1, members @ sizes))
        leaders, required = zip(*(each.groups() for each in numbers), strict=True)
        layout = CacheLayout(
            of_example,
            1 + (depth * members).astype(np.int64),
            offsets_of(sizes),
            np.concatenate(leaders),
            np.concatenate(required),
        )
        if not self.local_search:
            return layout
        constraints = [each.constraints for each in numbers]
        return layout._replace(
            by_variable=sp.block_diag([each.A.T for each in constraints], format="csr"),
            lower=np.concatenate([each.lb for each in constraints]),
            upper=np.concatenate([each.ub for each in constraints]),
        )


class StructuredModel(ABC):
    """A kind of output. It holds no fitted state: that lies on the estimator, `owner`."""

    _usual_c = 1.0  # for rows of length 1

    @abstractmethod
    def _task(self, owner: Any, X: Any, y: Any, *, reset: bool) -> Task:
        """Check the examples, and their outputs unless y is None. `reset` starts a fit."""

    @abstractmethod
    def _attributes(self, owner: Any, features: Floats, constants: Floats) -> dict[str, Floats]:
        """Name the weights, as fitted attributes."""

    @abstractmethod
    def _weights(self, owner: Any) -> Weights:
        """The reverse of `_attributes`."""

    @abstractmethod
    def _outputs(self, owner: Any, X: Any, task: Task, structures: Indices) -> Any:
        """Turn structures into what `predict` returns."""

    def _examples(self, X: Any) -> Any:
        """Return the examples in a form that can be read twice."""
        return as_list(X, "X")


@contextmanager
def naming(example: int) -> Iterator[None]:
    """Say which example an error is about."""
    try:
        yield
    except Exception as error:
        if type(error) is ValueError:
            raise ValueError(f"Example {example}: {error}") from error
        error.add_note(f"Raised on example {example}.")
        raise


def as_list(examples: Any, name: str) -> list[Any]:
    if sp.issparse(examples) or hasattr(examples, "columns") or not np.iterable(examples):
        raise ValueError(f"{name} must be a list of examples, not {type(examples).__name__}.")
    listed = list(examples)
    if not listed:
        raise ValueError(f"{name} holds no examples.")
    return listed


def check_same_count(n_examples: int, n_outputs: int) -> None:
    if n_examples != n_outputs:
        raise ValueError(
            f"Example {min(n_examples, n_outputs)} is missing from one side: "
            f"X has {n_examples} examples and y has {n_outputs}."
        )


def check_values(rows: Rows, offsets: Indices) -> None:
    """Refuse NaN and huge values. Example i has rows offsets[i] to offsets[i + 1] - 1."""
    values = rows.data if sp.issparse(rows) else rows.reshape(-1)
    if not values.size or max(-float(values.min()), float(values.max())) <= LARGEST_VALUE:
        return
    at = np.argmin(np.abs(values, dtype=np.float64) <= LARGEST_VALUE)
    row = rows.indptr.searchsorted(at, "right") - 1 if sp.issparse(rows) else at // rows.shape[1]
    raise ValueError(
        f"Example {offsets.searchsorted(row, 'right') - 1}: a feature is {values[at]}. Features "
        f"cannot be NaN or infinity, or exceed {LARGEST_VALUE:g} in size."
    )


def as_matrix(features: Any) -> Any:
    matrix = features if sp.issparse(features) else np.asarray(features)
    if matrix.ndim != 2:
        raise ValueError(f"its features must be a 2-D matrix, but have shape {matrix.shape}.")
    if matrix.dtype.kind == "c":
        raise ValueError("its features are complex.")
    return matrix if matrix.dtype.kind in "biuf" else matrix.astype(np.float64)


def stack(owner: Any, examples: list[Any], *, reset: bool) -> tuple[Rows, Indices]:
    """Return the examples' feature matrices as one, and the row at which each starts."""
    matrices = []
    columns = None if reset else owner.n_features_in_
    for example, features in enumerate(examples):
        with naming(example):
            matrices.append(matrix := as_matrix(features))
            columns = matrix.shape[1] if columns is None else columns
            if matrix.shape[1] != columns:
                raise ValueError(f"it has {matrix.shape[1]} features, but {columns} are expected.")
    offsets = offsets_of([matrix.shape[0] for matrix in matrices])
    if not offsets[-1] and not reset:
        return sp.csr_array((0, columns)), offsets
    if any(sp.issparse(matrix) for matrix in matrices):
        blocks = [each.tocsr() if sp.issparse(each) else sp.csr_array(each) for each in matrices]
        rows = sp.vstack(blocks, format="csr", dtype=np.float64)
    else:
        rows = np.concatenate(matrices, dtype=np.float64)
    rows = check_rows(owner, rows, reset=reset, finite=False)
    check_values(rows, offsets)
    return rows, offsets
