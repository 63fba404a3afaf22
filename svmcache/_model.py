"""A fitted model's arrays, checked against each other and laid out for prediction."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import Bunch, gen_batches
from sklearn.utils.validation import _num_samples

from svmcache import _core
from svmcache._bridge import Matrix
from svmcache._columns import narrow, used_columns, widen
from svmcache._kernels import call_kernel, take
from svmcache._problems import Dual, class_pairs
from svmcache._validation import Floats, Rows

_BLOCK_VALUES = 2**20
_BATCH_VALUES = 2**22
_OVERFLOW = "The decision function overflows float64 on these rows: they lie too far out."


def check_model(kernel: Bunch, dual: Dual, vectors: Any, n_features: int | None, name: str) -> None:
    """Raise unless the arrays describe one model, so that C reads none of them out of bounds."""
    support, counts, coefficients, intercepts = dual
    n_classes, n_vectors = np.size(counts), np.size(support)
    shapes = {
        "support_": (np.shape(support), (n_vectors,)),
        "n_support_": (np.shape(counts), (max(n_classes, 1),)),
        "dual_coef_": (np.shape(coefficients), (max(n_classes - 1, 1), n_vectors)),
        "intercept_": (np.shape(intercepts), (max(n_classes * (n_classes - 1) // 2, 1),)),
    }
    if kernel.name == "callable":
        shapes["support_vectors_"] = ((_num_samples(vectors),), (n_vectors,))
    elif kernel.name != "precomputed":
        shapes["support_vectors_"] = (np.shape(vectors), (n_vectors, n_features))  # type: ignore[assignment]
    faults = [
        f"{key} has shape {got}, not {due}" for key, (got, due) in shapes.items() if got != due
    ]
    if not faults:
        counts, support = np.asarray(counts), np.asarray(support)
        if (
            counts.dtype.kind not in "iu"
            or min(counts.tolist()) < 0
            or sum(counts.tolist()) != n_vectors
        ):
            faults.append(f"n_support_ does not add up to {n_vectors}")
        if (
            kernel.name == "precomputed"
            and not ((support >= 0) & (support < (n_features or 0))).all()
        ):
            faults.append("support_ points outside the training rows")
        if kernel.name not in _core.KERNELS or not (kernel.degree >= 0 and kernel.gamma >= 0):
            faults.append("kernel_ is not a kernel")
    if faults:
        raise ValueError(f"The internal representation of {name} was altered: {faults[0]}.")


class Model:
    """Predicts from arrays that passed `check_model`, for rows that have the model's width."""

    def __init__(self, kernel: Bunch, dual: Dual, vectors: Any, threads: int) -> None:
        self._function, self._vectors = kernel.function, vectors
        self._n_classes = len(dual.counts)
        support = np.ascontiguousarray(dual.support, dtype=np.int32)
        self._columns = None
        if kernel.name in ("precomputed", "callable"):
            if kernel.name == "callable":
                support = np.arange(len(support), dtype=np.int32)
            kernel, vectors = (
                Bunch(**{**kernel, "name": "precomputed"}),
                np.empty((len(support), 0)),
            )
        else:
            vectors = vectors.tocsr() if sp.issparse(vectors) else np.asarray(vectors)
            self._columns = used_columns(vectors)
        starts = np.zeros(self._n_classes + 1, dtype=np.int64)
        starts[1:] = np.cumsum(dual.counts)
        values = (
            dual.coefficients.toarray() if sp.issparse(dual.coefficients) else dual.coefficients
        )
        self._predictor = _core.Predictor(
            kernel,
            Matrix(narrow(vectors, self._columns)),
            support,
            starts[[0, -1]] if self._n_classes == 2 else starts,
            np.ascontiguousarray(values, dtype=np.float64),
            threads,
        )

    def _run(self, method: Any, X: Any, intercepts: Floats, threads: int) -> NDArray[Any]:
        if self._function is None:
            return method(Matrix(narrow(X, self._columns)), intercepts, threads)
        n_rows, n_vectors = _num_samples(X), _num_samples(self._vectors)
        parts = []
        for batch in gen_batches(n_rows, max(_BLOCK_VALUES // max(n_vectors, 1), 16)):
            rows = np.arange(batch.start, batch.stop)
            block = np.empty((len(rows), 0))
            if n_vectors:
                block = call_kernel(self._function, take(X, rows), self._vectors)
            parts.append(method(Matrix(block), intercepts, threads))
        return np.concatenate(parts)

    def decide(self, X: Any, intercepts: Floats, threads: int) -> Floats:
        """Rows x decision functions."""
        decisions = self._run(self._predictor.decide, X, intercepts, threads)
        if not np.isfinite(decisions).all():
            raise ValueError(_OVERFLOW)
        return decisions

    def reduce_decisions(
        self, X: Any, intercepts: Floats, threads: int, reduce: Callable[[Floats, slice], Floats]
    ) -> Floats:
        """Join `reduce(decisions, rows)` over batches: with many classes they dwarf the answer."""
        n_rows = len(X) if type(X) is np.ndarray else _num_samples(X)
        step, parts = max(_BATCH_VALUES // len(intercepts), 128), []
        for first in range(0, n_rows, step):
            end = min(first + step, n_rows)
            batch = X if n_rows <= step else take(X, np.arange(first, end))
            parts.append(reduce(self.decide(batch, intercepts, threads), slice(first, end)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def vote(self, X: Any, intercepts: Floats, threads: int) -> NDArray[np.int32]:
        """The winning class. For one decision function, 1 where it is at least zero, else 0."""
        winners = self._run(self._predictor.vote, X, intercepts, threads)
        if winners.min() < 0:
            raise ValueError(_OVERFLOW)
        return 1 - winners if self._n_classes <= 2 else winners

    def linear_weights(self, n_functions: int, sparse: bool) -> Rows:
        if not sparse:
            return self._predictor.linear_weights(0, n_functions)
        n_features = self._vectors.shape[1]
        width = n_features if self._columns is None else len(self._columns) + 1
        parts = [
            sp.csr_array(self._predictor.linear_weights(batch.start, batch.stop - batch.start))
            for batch in gen_batches(n_functions, max(_BLOCK_VALUES // width, 1))
        ]
        return widen(sp.vstack(parts, format="csr"), self._columns, n_features)


@lru_cache(maxsize=4)
def _signs_by_class(n_classes: int) -> sp.csr_array:
    """Classes x pairs: 1 for the first class of a pair, and -1 for the second."""
    first, second = class_pairs(n_classes)
    pairs = np.tile(np.arange(len(first)), 2)
    return sp.csr_array((np.repeat([1.0, -1.0], len(first)), (np.append(first, second), pairs)))


def one_vs_rest(decisions: Floats, n_classes: int) -> Floats:
    """scikit-learn's scores: a class's votes, plus its summed decisions squeezed below a third."""
    scores, by_class = np.empty((len(decisions), n_classes)), _signs_by_class(n_classes)
    step = max(_BLOCK_VALUES // 16 // decisions.shape[1], 16)
    for first in range(0, len(decisions), step):
        batch = slice(first, first + step)
        values = np.ascontiguousarray(decisions[batch].T)
        sums = (by_class @ values).T
        # Class c is the second of c pairs, and wins each of them unless the first does.
        votes = (by_class @ (values >= 0)).T + np.arange(n_classes)
        scores[batch] = votes + sums / (3 * (abs(sums) + 1))
    return scores
