"""What runs where the rows are. Only a `Header`, a `Summary`, `Replies` and products go back.

Nothing here calls BLAS, whose sums depend on its threads: a worker must give the same bits as the
coordinator's own process would.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Indices, Rows, batches
from svmcache._estimators.linear import narrowed, positive_labels
from svmcache._estimators.validation import check_rows, check_weights, encode_labels
from svmcache.fair._core import SiteView, sweep_sites
from svmcache.momentum import sgd_epochs

_POWER_ITERATIONS = 12
_FAR_SCORE = 2.0  # twice the margin
_BLOCK_VALUES = 2**16


class Header(NamedTuple):
    """The shape of a site's data."""

    n_rows: int
    n_features: int
    feature_names: Any
    classes: NDArray[Any]
    columns: Indices | None  # the features that a sparse site uses, or None for all
    totals: Floats  # of the sample weights, by class


@dataclass(frozen=True)
class Site:
    header: Header
    X: Rows  # of the header's columns only
    labels: Floats  # indices into the header's classes
    sample_weight: Floats | None

    def on_own_columns(self, models: Floats) -> Floats:
        columns = self.header.columns
        return models if columns is None else models[:, np.append(columns, -1)]

    def weights(self, class_weight: Mapping[Any, float]) -> Floats | None:
        """Return the rows' weights with a mean of 1, or None if they are all alike."""
        factors = np.array([class_weight[label] for label in self.header.classes.tolist()])
        if self.sample_weight is None and (factors == factors[0]).all():
            return None
        weights = factors[self.labels.astype(np.intp)]
        weights *= 1 if self.sample_weight is None else self.sample_weight
        return weights / weights.mean()


class Summary(NamedTuple):
    """What a site tells the coordinator once."""

    header: Header
    moments: Floats  # its columns' means and mean squares
    curvature: float = 0.0  # of its squared hinge loss, at most; only for an automatic step


@dataclass(frozen=True)
class Request:
    """Asks for losses at `models`, and for gradients, or for local models if there are `epochs`."""

    models: Floats
    squared: bool
    smoothing: float = 0.0
    epochs: int = 0
    eta: float = 0.0
    local_share: float = 1.0  # of eta, that local epochs use
    alpha: float = 0.0
    fit_intercept: bool = True
    seed: int = 0
    round: int = 0


class Replies(NamedTuple):
    """The sites that answered, in rising order, and their mean losses without the penalty.

    `vectors` joins their gradients or local models, each of shape (models, own columns + 1).
    """

    sites: Indices
    losses: Floats
    vectors: Floats


class Federation(Protocol):
    def ask(self, request: Request, chosen: Indices) -> Replies: ...

    def products(self, models: Floats, features: Indices, axes: Floats) -> dict[int, Floats]: ...


class Shard(BaseEstimator):
    """Stands in for the estimator while a site checks its own data."""


def _site(
    X: Rows, labels: Indices, weights: Floats | None, classes: NDArray[Any], names: Any
) -> Site:
    narrow, columns = narrowed(X)
    totals = np.bincount(labels, weights, len(classes)).astype(np.float64)
    header = Header(X.shape[0], X.shape[1], names, classes, columns, totals)
    return Site(header, narrow, labels.astype(np.float64), weights)


def site_from_shard(shard: Any) -> Site:
    if not (isinstance(shard, tuple | list) and len(shard) in (2, 3)):
        raise ValueError(
            "Each shard must be a pair (X, y), or (X, y, sample_weight); "
            f"got a {type(shard).__name__}."
        )
    checker = Shard()
    X = check_rows(checker, shard[0], reset=True)
    classes, labels = encode_labels(checker, shard[1], X.shape[0])
    weights = check_weights(shard[2], len(labels)) if len(shard) == 3 else None
    return _site(X, labels, weights, classes, getattr(checker, "feature_names_in_", None))


def encode_groups(groups: Any, n_rows: int) -> tuple[NDArray[Any], Indices]:
    groups = np.zeros(n_rows, np.int64) if groups is None else np.asarray(groups)
    if groups.shape != (n_rows,):
        raise ValueError(f"groups has shape {groups.shape}, expected {(n_rows,)}.")
    try:
        assert_all_finite(groups, input_name="groups")
        return np.unique(groups, return_inverse=True)
    except TypeError as error:
        raise ValueError("groups must be all numbers or all text, with none missing.") from error


def sites_from_groups(
    X: Rows, labels: Indices, weights: Floats | None, classes: NDArray[Any], members: Indices
) -> Iterator[Site]:
    """Yield a site for each group number in `members`, keeping the order of its rows."""
    if (members[1:] < members[:-1]).any():
        order = np.argsort(members, kind="stable")
        X, labels, weights = X[order], labels[order], None if weights is None else weights[order]
    start = 0
    for end in np.bincount(members).cumsum().tolist():
        own = None if weights is None else weights[start:end]
        yield _site(X[start:end], labels[start:end], own, classes, None)
        start = end


def summarise(site: Site, class_weight: Mapping[Any, float], curvature: bool) -> Summary:
    X, weights = site.X, site.weights(class_weight)
    with np.errstate(all="ignore"):
        bound = _curvature(X, weights) if curvature else 0.0
        return Summary(site.header, _moments(X, weights), bound)


def _moments(X: Rows, weights: Floats | None) -> Floats:
    if sp.issparse(X):
        terms = X.data if weights is None else X.data * weights.repeat(np.diff(X.indptr))
        powers = terms, np.multiply(terms, X.data, dtype=np.float64)
        sums = [np.bincount(X.indices, values, X.shape[1]) for values in powers]
    else:
        by_row, given = ("", ()) if weights is None else (",i", (weights,))
        sums = [
            np.einsum(f"ij{by_row}->j", X, *given, dtype=float),
            np.einsum(f"ij,ij{by_row}->j", X, X, *given, dtype=float),
        ]
    return np.array(sums) / X.shape[0]


def _times(matrix: Rows, vector: Floats) -> Floats:
    return matrix @ vector if sp.issparse(matrix) else np.einsum("ij,j->i", matrix, vector)


def _curvature(X: Rows, weights: Floats | None) -> float:
    """Twice the top eigenvalue of the mean outer product of (x, 1), by power iteration."""
    vector, transposed = np.random.default_rng(0).normal(size=X.shape[1] + 1), X.T
    for _ in range(_POWER_ITERATIONS):
        scores = (_times(X, vector[:-1]) + vector[-1]) * (1 if weights is None else weights)
        vector = np.append(_times(transposed, scores), scores.sum()) / len(scores)
        length = np.sqrt(np.square(vector).sum())
        vector /= length
    return 2 * float(length)


class LocalSites:
    """Sites in this process, by number. `class_weight` has every class, in order."""

    def __init__(
        self, sites: Mapping[int, Site], class_weight: Mapping[Any, float], threads: int
    ) -> None:
        self._sites, self._threads = sites, threads
        self._positives, self._weights, self._views = {}, {}, {}
        classes = list(class_weight)
        wanted = [classes[int(at)] for at in positive_labels(len(classes))]
        for number, site in sites.items():
            own = {label: at for at, label in enumerate(site.header.classes.tolist())}
            positives = np.array([own.get(label, -1) for label in wanted], np.float64)
            self._positives[number], self._weights[number] = positives, site.weights(class_weight)
            self._views[number] = SiteView(
                Matrix(site.X), site.header.columns, site.labels, self._weights[number], positives
            )

    def ask(self, request: Request, chosen: Indices) -> Replies:
        views = [self._views[number] for number in chosen.tolist()]
        losses, vectors = sweep_sites(
            Call(self._threads), views, request.models, request.squared, request.smoothing
        )
        if request.epochs:
            vectors = np.concatenate(
                [self._train(request, number) for number in chosen.tolist()], None
            )
        return Replies(chosen, losses, vectors)

    def products(self, models: Floats, features: Indices, axes: Floats) -> dict[int, Floats]:
        """Return the mean outer product of the rows for each model, by site that answers.

        A row is taken as its `features`, of which the last is the intercept, on the model's `axes`,
        followed by a 1. Rows far on the right side of the model's margin count as zero.
        """
        return {at: self._products(at, models, features[:-1], axes) for at in self._sites}

    def _products(self, number: int, models: Floats, features: Indices, axes: Floats) -> Floats:
        site, weights = self._sites[number], self._weights[number]
        columns, n_rows, size = site.header.columns, site.header.n_rows, axes.shape[2] + 1
        if columns is not None:
            is_held = np.isin(features, columns)
            axes = axes[:, np.append(is_held, True)]
            features = np.searchsorted(columns, features[is_held])
        products = np.zeros((len(models), size, size))
        for at, model in enumerate(site.on_own_columns(models)):
            signs = np.where(site.labels == self._positives[number][at], 1, -1)
            near = np.flatnonzero(signs * (_times(site.X, model[:-1]) + model[-1]) < _FAR_SCORE)
            for part in batches(len(near), size, _BLOCK_VALUES):
                values = site.X[np.ix_(near[part], features)]
                values = values.toarray() if sp.issparse(values) else values
                rows = np.ones((size, len(values)))
                rows[:-1] = np.einsum("ij,jk->ki", values, axes[at, :-1]) + axes[at, -1:].T
                weighted = rows if weights is None else rows * weights[near[part]]
                products[at] += np.einsum("ji,ki->jk", weighted, rows)
        return products / n_rows

    def _train(self, request: Request, number: int) -> Floats:
        site = self._sites[number]
        seeds = np.random.SeedSequence(request.seed, spawn_key=(request.round, number))
        return sgd_epochs(
            site.X,
            site.labels,
            site.on_own_columns(request.models),
            self._positives[number],
            step=request.eta * request.local_share / site.header.n_rows,
            alpha=request.alpha,
            weights=self._weights[number],
            epochs=request.epochs,
            squared=request.squared,
            fit_intercept=request.fit_intercept,
            seed=int(seeds.generate_state(1, np.uint64)[0]),
            n_jobs=self._threads,
        )
