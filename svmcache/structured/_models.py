"""The built-in models."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import LinearConstraint

from svmcache._engine.rows import Floats, Indices
from svmcache._estimators.base import StoredEstimator
from svmcache._estimators.validation import check_rows, encode_labels, require_two_classes
from svmcache.structured import _core
from svmcache.structured._feasible import FeasibleSet, solve_milp
from svmcache.structured._task import (
    StructuredModel,
    Task,
    Weights,
    as_list,
    check_same_count,
    check_values,
    naming,
    stack,
)

MAX_LABELS = 100


class Chain(StructuredModel, StoredEstimator):
    """Sequence labelling with first-order transitions, solved by Viterbi.

    An example is a dense or sparse matrix of shape (n_tokens, n_features), and its output is a
    sequence of n_tokens labels. The fitted estimator gains `classes_`, `coef_` (n_classes,
    n_features), `intercept_`, `transitions_` (from, to), and `start_` and `end_`, which score the
    first and last label.
    """

    __module__ = "svmcache.structured"

    def _task(self, owner: Any, X: Any, y: Any, *, reset: bool) -> Task:
        rows, offsets = stack(owner, X, reset=reset)
        gold = None
        if y is not None:
            classes, gold = encode_labels(owner, _join_labels(y, offsets), rows.shape[0])
            if reset:
                require_two_classes(classes)
                owner.classes_ = classes
            known = {label: index for index, label in enumerate(owner.classes_.tolist())}
            gold = np.array([known.get(label, -1) for label in classes.tolist()])[gold]
        width = len(owner.classes_)
        return Task(_core.CHAIN, rows, offsets, width, (width + 1) ** 2 + width, gold)

    def _attributes(self, features: Floats, constants: Floats) -> dict[str, Floats]:
        width = len(features)
        table = constants[:-width].reshape(width + 1, width + 1)
        return {
            "coef_": features,
            "intercept_": constants[-width:].copy(),
            "transitions_": table[:-1, :-1].copy(),
            "start_": table[-1, :-1].copy(),
            "end_": table[:-1, -1].copy(),
        }

    def _weights(self, owner: Any) -> Weights:
        inner = np.column_stack([owner.transitions_, owner.end_])
        return owner.coef_, np.concatenate([inner.ravel(), owner.start_, [0.0], owner.intercept_])

    def _outputs(self, owner: Any, X: Any, task: Task, structures: Indices) -> list[Any]:
        return task.split(owner.classes_[structures])


def _join_labels(y: Any, offsets: Indices) -> Any:
    sequences = as_list(y, "y")
    check_same_count(len(offsets) - 1, len(sequences))
    joined: list[Any] = []
    for example, tokens in enumerate(np.diff(offsets).tolist()):
        with naming(example):
            labels = np.asarray(sequences[example])
            if labels.shape != (tokens,):
                raise ValueError(f"it has {tokens} tokens, but labels of shape {labels.shape}.")
            if tokens:
                joined.append(labels)
                if isinstance(labels[0], str) != isinstance(joined[0][0], str):
                    raise ValueError("its labels and earlier ones mix strings and numbers.")
    return np.concatenate(joined)


class MultiLabel(StructuredModel, StoredEstimator):
    """Label sets, with a term for each pair of labels.

    X is a dense or sparse matrix of shape (n_examples, n_features), and y a 0-1 matrix of shape
    (n_examples, n_labels). Inference is by enumeration while that is quicker, which up to 32 labels
    is always, and else by integer program. The limit is 100 labels.

    The fitted estimator gains `coef_` (n_labels, n_features), `intercept_` and the symmetric
    `pairwise_`, which scores two labels being on together.
    """

    __module__ = "svmcache.structured"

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
        assert width is not None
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

    def _attributes(self, features: Floats, constants: Floats) -> dict[str, Floats]:
        width = len(features)
        pairwise = np.zeros((width, width))
        pairwise[np.tril_indices(width, -1)] = constants[width:]
        intercept = constants[:width].copy()
        return {"coef_": features, "intercept_": intercept, "pairwise_": pairwise + pairwise.T}

    def _weights(self, owner: Any) -> Weights:
        pairs = owner.pairwise_[np.tri(len(owner.pairwise_), k=-1, dtype=bool)]
        return owner.coef_, np.concatenate([owner.intercept_, pairs])

    def _outputs(self, owner: Any, X: Any, task: Task, structures: Indices) -> Indices:
        return structures.reshape(-1, task.width)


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
        raise ValueError(f"y has {labels.shape[1]:,} labels; the limit is {MAX_LABELS}.")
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
