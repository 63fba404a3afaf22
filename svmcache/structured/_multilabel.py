"""Label sets."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import LinearConstraint
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.special import entr

from svmcache._engine.rows import Floats, Indices
from svmcache._estimators.base import StoredEstimator, check_parameters
from svmcache._estimators.validation import check_rows
from svmcache.structured import _core
from svmcache.structured._feasible import FeasibleSet, solve_milp
from svmcache.structured._task import (
    StructuredModel,
    Task,
    Weights,
    check_same_count,
    check_values,
    naming,
)

MAX_LABELS, MAX_LABELS_WITH_ALL_PAIRS = 2000, 100
FEW_LABELS = 12
# A forest joins labels whose mutual information is this share of the larger entropy, into trees of
# at most this many. One slack for many labels acts as an unsquared hinge, and ignores rare ones.
LEAST_DEPENDENCE, LARGEST_TREE = 0.1, 4


class BaseMultiLabel(StructuredModel, StoredEstimator):
    """All of `MultiLabel` but its parameter and its docstring."""

    pairs: str

    _added_parameters = ("pairs",)
    _usual_c = 4.0

    def _examples(self, X: Any) -> Any:
        return X

    def _task(self, owner: Any, X: Any, y: Any, *, reset: bool) -> Task:
        rows = check_rows(owner, X, reset=reset, finite=False)
        starts = np.arange(rows.shape[0] + 1)
        check_values(rows, starts)
        gold = None
        width = None if reset else len(owner.coef_)
        if y is not None:
            labels = _check_label_sets(y, rows.shape[0], width)
            gold, width = labels.ravel(), labels.shape[1]
            if reset:
                check_parameters(self)
                if self.pairs != "all" and (self.pairs != "auto" or width > FEW_LABELS):
                    owner.edges_ = _chow_liu(labels, whole=self.pairs == "tree")
                elif width > MAX_LABELS_WITH_ALL_PAIRS:
                    raise ValueError(
                        f"y has {width:,} labels; with pairs='all' the limit is "
                        f"{MAX_LABELS_WITH_ALL_PAIRS}."
                    )
        assert width is not None
        if (edges := getattr(owner, "edges_", None)) is not None:
            size = width + len(edges)
            return Task(_core.LABEL_TREE, rows, starts * width, width, size, gold, edges=edges)
        task = Task(_core.LABEL_SET, rows, starts * width, width, width * (width + 1) // 2, gold)
        if width > _core.ALWAYS_ENUMERATED:
            feasible = _pair_products(width)

            def solve(example: int, coefficients: Floats) -> Indices:
                if (labels := _core.best_subset(coefficients, width)) is not None:
                    return labels
                with naming(example):
                    z = solve_milp(coefficients, feasible.constraints)
                    return feasible.check(z, "the solver's answer")

            task.solve, task.feasible = solve, [feasible] * rows.shape[0]
        return task

    def _attributes(self, owner: Any, features: Floats, constants: Floats) -> dict[str, Floats]:
        width = len(features)
        pairwise = np.zeros((width, width))
        pairwise[_pairs(owner, width)] = constants[width:]
        intercept = constants[:width].copy()
        return {"coef_": features, "intercept_": intercept, "pairwise_": pairwise + pairwise.T}

    def _weights(self, owner: Any) -> Weights:
        pairs = owner.pairwise_[_pairs(owner, len(owner.pairwise_))]
        return owner.coef_, np.concatenate([owner.intercept_, pairs])

    def _outputs(self, owner: Any, X: Any, task: Task, structures: Indices) -> Indices:
        return structures.reshape(-1, task.width)


def _pairs(owner: Any, width: int) -> tuple[Indices, ...]:
    return tuple(owner.edges_.T) if hasattr(owner, "edges_") else np.tril_indices(width, -1)


def _chow_liu(labels: Indices, *, whole: bool) -> Indices:
    """Return the edges of the tree, or of a forest within it, leaves first."""
    on = labels.astype(np.float64)
    count, each, both = len(on), on.sum(axis=0), on.T @ on
    cells = both, each - both, each[:, None] - both, count - each - each[:, None] + both
    entropies = entr(each / count) + entr(1 - each / count)
    information = entropies + entropies[:, None] - sum(entr(cell / count) for cell in cells)
    # Information is below 1, and SciPy takes a cost of zero for no edge.
    tree = minimum_spanning_tree(np.tril(1 - information, -1))
    order, parents = breadth_first_order(tree, 0, directed=False)
    edges = np.column_stack([order, parents[order]])[:0:-1].copy()
    if whole:
        return edges
    shared = information[*edges.T]
    kept = shared > LEAST_DEPENDENCE * entropies[edges].max(axis=1)
    trees = np.arange(len(each))
    for at in np.argsort(-shared, kind="stable"):
        joined = np.isin(trees, trees[edges[at]])
        kept[at] &= joined.sum() <= LARGEST_TREE
        if kept[at]:
            trees[joined] = trees[edges[at, 0]]
    return edges[kept]


def _check_label_sets(y: Any, n_examples: int, width: int | None) -> Indices:
    if isinstance(y, list | tuple):
        for example, row in enumerate(y):
            if np.shape(row) != np.shape(y[0]):
                raise ValueError(
                    f"Example {example}: its row of y differs in length from the first."
                )
    labels: Any = y if sp.issparse(y) else np.asarray(y)
    if labels.ndim != 2 or labels.shape[1] != (width or max(1, labels.shape[1])):
        raise ValueError(
            f"y must be a 0-1 matrix of shape (n_examples, {width or 'n_labels'}), "
            f"but has shape {labels.shape}."
        )
    if labels.shape[1] > MAX_LABELS:
        raise ValueError(f"y has {labels.shape[1]:,} labels; the limit is {MAX_LABELS:,}.")
    check_same_count(n_examples, labels.shape[0])
    labels = labels.toarray() if sp.issparse(labels) else labels
    if not (valid := ((labels == 0) | (labels == 1)).all(axis=1)).all():
        raise ValueError(f"Example {valid.argmin()}: its labels hold values other than 0 and 1.")
    return labels.astype(np.int32)


def _pair_products(width: int) -> FeasibleSet:
    """Variables for the labels and then their pairs, in which a pair is 1 when both labels are."""
    size = width * (width + 1) // 2
    variables = sp.eye_array(size, format="csr")
    first, second = (variables[labels] for labels in np.tril_indices(width, -1))
    both = variables[width:]
    limits = [(both - first, 0), (both - second, 0), (first + second - both, 1)]
    return FeasibleSet([LinearConstraint(rows, ub=most) for rows, most in limits], size)
