"""A fitted kernel SVM. Training and the file readers make one, and nothing changes it later."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from svmcache._engine import core
from svmcache._engine.bridge import Matrix, canonical
from svmcache._engine.kernels import PRECOMPUTED, Kernel, check_finite
from svmcache._engine.rows import (
    Csr,
    Floats,
    Indices,
    Rows,
    batches,
    count_rows,
    freeze,
    is_sparse,
    kernel_columns,
    offsets_of,
    take,
    to_csr,
)
from svmcache._engine.threads import thread_count


@lru_cache(maxsize=4)
def class_pairs(n_classes: int) -> NDArray[np.int32]:
    """The first and the second class of the pairs (0, 1), (0, 2), ..., (1, 2), ..."""
    return np.array(np.triu_indices(n_classes, 1), np.int32)


def pair_number(n_classes: int, one: Any, other: Any) -> Any:
    first, second = np.minimum(one, other), np.maximum(one, other)
    return first * (2 * n_classes - first - 1) // 2 + second - first - 1


def line_of(own: Any, rival: Any) -> Any:
    """The line of the coefficients that a class's support vectors have against a rival class."""
    return rival - (rival > own)


def rival_of(own: Any, line: Any) -> Any:
    """The inverse of `line_of`."""
    return line + (line >= own)


@dataclass(frozen=True, eq=False, repr=False)
class KernelModel:
    """A fitted kernel SVM that predicts without scikit-learn. `svmcache.load_model` gives one.

    The layout and the signs are LIBSVM's. A classifier has a decision function for each pair of
    classes, above zero for the first. The support vectors are grouped by class, and one of class c
    has its coefficient against class d in line d if d < c, and in line d - 1 otherwise. Any other
    model has one class, and a function for each line: one, or one for each target of a regression.

    Attributes
    ----------
    formulation : {"c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr"}
    classes : ndarray or None
        A classifier's labels, in the order of the columns of `predict_proba`.
    n_features : int
        The number of columns that X must have.
    feature_names : ndarray or None
        Their names, which a data frame must match.

    Examples
    --------
    >>> import svmcache
    >>> model = svmcache.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> svmcache.save(model, "model.npz")
    >>> svmcache.load_model("model.npz").predict([[6]]).tolist()
    [1]
    """

    formulation: str
    kernel: Kernel
    n_features: int | None  # for a precomputed kernel the training rows, and None for a callable
    support: Indices  # each support vector's training row
    counts: Indices  # of support vectors, by class
    vectors: Any  # rows, or a callable kernel's samples; unused if precomputed
    coefficients: Floats  # lines x support vectors
    intercepts: Floats
    classes: NDArray[Any] | None = None
    feature_names: NDArray[Any] | None = None
    sigmoids: Floats | None = None  # 2 x pairs: P(first class) = 1 / (1 + exp(A * decision + B))
    C: float | None = None  # that it was fitted with
    vote_order: Indices | None = None  # the classes in the order in which they win a tie
    weights: Floats | None = None  # a linear model's, where its coefficients cannot carry them
    samples: Any = None  # all training samples, for a callable kernel that depends on its batch
    sigma: float | None = None  # LIBSVM's Laplace scale of a regressor's errors
    density_marks: list[float] | None = None  # LIBSVM's bins of one-class decision values

    def __post_init__(self) -> None:
        freeze(self.support, self.counts, self.vectors, self.coefficients, self.intercepts)
        freeze(self.sigmoids, self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def predict(self, X: Any, n_jobs: int | None = None) -> NDArray[Any]:
        """Each row's class or value; or 1 for an inlier and -1 for an outlier."""
        return self.answers(self._checked(X), thread_count(n_jobs))

    def decision_function(self, X: Any, n_jobs: int | None = None) -> Floats:
        """The values that the estimator of the same model gives by default."""
        return self.scores(self._checked(X), thread_count(n_jobs))

    def predict_proba(self, X: Any, n_jobs: int | None = None) -> Floats:
        """The probability of each of `classes`."""
        return self.probabilities(self._checked(X), thread_count(n_jobs))

    def _checked(self, X: Any) -> Rows:
        if self.kernel.function is not None:
            return X
        names = self.feature_names
        if names is not None and list(getattr(X, "columns", names)) != list(names):
            raise ValueError(f"The columns of X must be these, in this order: {list(names)}.")
        X = X.tocsr() if hasattr(X, "tocsr") else X if is_sparse(X) else np.asarray(X)
        if len(X.shape) != 2 or X.shape[1] != self.n_features:
            raise ValueError(f"X has shape {X.shape}, and needs {self.n_features} columns.")
        if (X.data if is_sparse(X) else X).dtype.kind == "c":
            raise ValueError("X holds complex numbers.")
        X = canonical(X) if is_sparse(X) else X if X.dtype.kind == "f" else X.astype(np.float64)
        check_finite(X)
        return X

    # The methods below take rows that are checked already.

    def answers(self, X: Rows, threads: int) -> NDArray[Any]:
        if self.formulation.endswith("svr"):
            return self.scores(X, threads)
        winners = self.votes(X, threads)
        return (
            1 - 2 * winners.astype(np.intp)
            if self.classes is None
            else self.classes.take(winners, mode="clip")
        )

    def votes(self, X: Rows, threads: int) -> Indices:
        """The place of each row's class. For one class, 0 is an inlier."""
        winners = self._run(self._predictor(threads).vote, X, threads)
        if winners.min(initial=0) < 0:
            self._refuse(X)
        return winners

    def decisions(self, X: Rows, threads: int) -> Floats:
        """Rows x decision functions."""
        decisions = self._run(self._predictor(threads).decide, X, threads)
        if not np.isfinite(decisions).all():
            self._refuse(X)
        return decisions

    def needs_finite_rows(self, X: Any) -> bool:
        """False where every value of X reaches a decision value, which then shows any fault."""
        return (
            self.kernel.name != "linear"
            or len(self.intercepts) > 3
            or type(X) is not np.ndarray
            or self._columns is not None
        )

    def _refuse(self, X: Rows) -> NoReturn:
        if self.kernel.function is None:
            check_finite(X)
        raise ValueError(
            "The decision function overflows float64 on these rows: they lie too far out."
        )

    def scores(self, X: Rows, threads: int) -> Floats:
        """scikit-learn's: one value a row, above zero for the second of two classes; or for each
        class its votes, plus its summed decisions squeezed below a third."""
        if len(self.counts) <= 2:
            values = self.decisions(X, threads)
            values = values.ravel() if len(self.intercepts) == 1 else values
            return -values if len(self.counts) == 2 else values
        return self.reduce(X, threads, lambda part, _: core.one_vs_rest(part, len(self.counts)))

    def probabilities(self, X: Rows, threads: int) -> Floats:
        if self.sigmoids is None:
            raise ValueError("This model was fitted without probabilities.")
        (slopes, offsets), n_classes = self.sigmoids, len(self.counts)
        if n_classes == 1:
            return np.ones((count_rows(X), 1))
        shares = self.reduce(
            X, threads, lambda part, _: core.couple(part * slopes + offsets, n_classes, threads)
        )
        absent = self.counts == 0  # classes that had no weight
        if absent.any() and not absent.all():
            shares[:, absent] = 0
            shares /= shares.sum(axis=1, keepdims=True)
        return shares

    def reduce(self, X: Rows, threads: int, reduce: Callable[[Floats, slice], Floats]) -> Floats:
        """Join `reduce(decisions, rows)` over batches: with many classes they dwarf the answer."""
        parts = batches(count_rows(X), len(self.intercepts))
        if len(parts) <= 1 or self.samples is not None:
            return reduce(self.decisions(X, threads), slice(None))
        rows = np.arange(count_rows(X))
        return np.concatenate([reduce(self.decisions(take(X, rows[p]), threads), p) for p in parts])

    def kernel_values(self, X: Rows, threads: int) -> Floats:
        """Rows x support vectors, for a kernel with features. None stands for those vectors."""
        rows = None if X is None else self.kernel.matrix(X, self._columns)
        return self._lay_out(threads, for_kernel_values=True).kernel_values(rows, threads)

    def linear_weights(self) -> Rows:
        """Each decision function's weight vector, as sparse as the support vectors are."""
        count, columns = len(self.intercepts), self._columns
        if not is_sparse(self.vectors) and columns is None:
            return self._predictor(1).linear_weights(0, count)
        width = self.vectors.shape[1]
        parts = [
            to_csr(self._predictor(1).linear_weights(part.start, part.stop - part.start))
            for part in batches(count, width if columns is None else len(columns))
        ]
        indices = np.concatenate([part.indices for part in parts])
        return Csr(
            np.concatenate([part.data for part in parts]),
            indices if columns is None else columns[indices],
            offsets_of(np.concatenate([np.diff(part.indptr) for part in parts])),
            (count, width),
        )

    def with_sorted_classes(self) -> "KernelModel":
        """For a model from a LIBSVM file, whose `support` only numbers its vectors."""
        if self.classes is None:
            return self
        model = self.reordered(self.classes.argsort())
        return replace(model, support=self.support) if self.kernel.has_features else model

    def reordered(self, order: Indices) -> "KernelModel":
        """The same classifier with class `order[i]` in place i. Ties go as they did."""
        assert self.classes is not None
        n_classes, starts = len(order), offsets_of(self.counts)
        if (order == np.arange(n_classes)).all():
            return self
        members, blocks = [np.arange(starts[own], starts[own + 1]) for own in order], []
        for place, own in enumerate(order):
            others = np.delete(order, place)
            turned = (np.arange(n_classes - 1) < place) != (others < own)
            block = self.coefficients[np.ix_(line_of(own, others), members[place])]
            blocks.append(np.where(turned[:, None], -block, block))
        first, second = order[class_pairs(n_classes)]
        pairs, signs = pair_number(n_classes, first, second), np.where(first < second, 1.0, -1.0)
        moved, places = np.concatenate(members), order.argsort()
        return replace(
            self,
            support=self.support[moved],
            counts=self.counts[order],
            vectors=take(self.vectors, moved) if self.kernel.has_features else self.vectors,
            coefficients=np.hstack(blocks),
            intercepts=signs * self.intercepts[pairs],
            classes=self.classes[order],
            sigmoids=None if self.sigmoids is None else self.sigmoids[:, pairs] * [signs**2, signs],
            vote_order=places if self.vote_order is None else places[self.vote_order],
            weights=None if self.weights is None else signs[:, None] * self.weights[pairs],
        )

    @cached_property
    def _columns(self) -> Indices | None:
        if (
            not self.kernel.has_features
            or self.vectors.shape[1] <= 2**16
            or self.weights is not None
        ):
            return None
        values = self.vectors.data if is_sparse(self.vectors) else self.vectors
        return kernel_columns(self.vectors, int(np.count_nonzero(values)))

    def _predictor(self, threads: int) -> core.Predictor:
        """Laid out on first use."""
        if "_laid_out" not in vars(self):
            vars(self)["_laid_out"] = self._lay_out(threads, for_kernel_values=False)
        return vars(self)["_laid_out"]

    def _lay_out(self, threads: int, for_kernel_values: bool) -> core.Predictor:
        kernel, support, weights = self.kernel, self.support, self.weights
        if kernel.has_features:
            vectors: Any = kernel.matrix(self.vectors, self._columns)
        else:
            if kernel.function is not None and self.samples is None:
                support = np.arange(len(support))
            width = self.n_features or (
                len(support) if self.samples is None else count_rows(self.samples)
            )
            kernel, vectors = PRECOMPUTED, (len(support), width)
        # One-class is a pair whose first class, the inliers, takes a decision of zero.
        ranks = np.array([1, 0]) if self.classes is None else np.arange(len(self.counts) + 1)
        if self.vote_order is not None:
            ranks[self.vote_order] = np.arange(len(self.counts))
        arrays = support, offsets_of(self.counts), self.coefficients, self.intercepts, ranks
        return core.Predictor(kernel, vectors, *arrays, weights, for_kernel_values, threads)

    def _run(self, method: Callable[[Matrix, int], Any], X: Rows, threads: int) -> NDArray[Any]:
        if self.kernel.function is None:
            return method(self.kernel.matrix(X, self._columns), threads)
        if self.samples is not None:
            return method(Matrix(self.kernel.call(X, self.samples)), threads)
        rows = np.arange(count_rows(X))
        if not len(self.support):
            return method(Matrix(np.empty((len(rows), 0))), threads)
        parts = (take(X, rows[part]) for part in batches(len(rows), len(self.support), 2**20))
        return np.concatenate(
            [method(Matrix(self.kernel.call(part, self.vectors)), threads) for part in parts]
        )


def kernel_values(kernel: Kernel, rows: Rows, columns: Rows, threads: int) -> Floats:
    """The kernel's value for each of `rows` with each of `columns`."""
    if kernel.function is not None:
        return kernel.call(rows, columns)
    count, width = columns.shape
    view = to_csr(columns) if is_sparse(columns) else columns[:]  # which becomes read-only
    arrays = np.arange(count), np.array([count]), view, np.zeros((1, count)), np.zeros(1)
    return KernelModel("one_class", kernel, width, *arrays).kernel_values(
        None if rows is columns else rows, threads
    )
