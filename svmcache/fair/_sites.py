"""What runs where the rows are. Only a `Summary` and `Replies` go back to the coordinator.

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

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Indices, Rows
from svmcache._estimators.linear import narrowed, positive_labels
from svmcache._estimators.validation import check_rows, encode_labels
from svmcache.fair._core import SiteView, sweep_sites
from svmcache.momentum import sgd_epochs

_POWER_ITERATIONS = 12


class Header(NamedTuple):
    """The shape of a site's data."""

    n_rows: int
    n_features: int
    feature_names: Any
    classes: NDArray[Any]
    columns: Indices | None  # the features that a sparse site uses, or None for all


@dataclass(frozen=True)
class Site:
    header: Header
    X: Rows  # of the header's columns only
    labels: Floats  # indices into the header's classes


class Summary(NamedTuple):
    """What a site tells the coordinator once. It fills only the fields that the solver needs."""

    header: Header
    moments: Any = None  # the mean and the mean square of its columns: shape (2, columns)
    curvature: float = 0.0  # of its squared hinge loss, at most


@dataclass(frozen=True)
class Request:
    """Asks for losses at `models`, and for gradients, or for local models if there are `epochs`."""

    models: Floats
    squared: bool
    smoothing: float = 0.0
    epochs: int = 0
    eta: float = 0.0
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


class Shard(BaseEstimator):
    """Stands in for the estimator while a site checks its own data."""


def _site(X: Rows, labels: Indices, classes: NDArray[Any], names: Any) -> Site:
    narrow, columns = narrowed(X)
    header = Header(X.shape[0], X.shape[1], names, classes, columns)
    return Site(header, narrow, labels.astype(np.float64))


def site_from_shard(shard: Any) -> Site:
    if not (isinstance(shard, tuple | list) and len(shard) == 2):
        raise ValueError(f"Each shard must be a pair (X, y); got a {type(shard).__name__}.")
    checker = Shard()
    X = check_rows(checker, shard[0], reset=True)
    classes, labels = encode_labels(checker, shard[1], X.shape[0])
    return _site(X, labels, classes, getattr(checker, "feature_names_in_", None))


def sites_from_groups(
    X: Rows, labels: Indices, classes: NDArray[Any], members: Indices
) -> Iterator[Site]:
    """Yield a site for each group number in `members`, keeping the order of its rows."""
    if (members[1:] < members[:-1]).any():
        order = np.argsort(members, kind="stable")
        X, labels = X[order], labels[order]
    start = 0
    for end in np.bincount(members).cumsum().tolist():
        yield _site(X[start:end], labels[start:end], classes, None)
        start = end


def summarise(site: Site, moments: bool, curvature: bool) -> Summary:
    X = site.X
    summary = Summary(site.header, curvature=_curvature(X) if curvature else 0.0)
    if not moments:
        return summary
    with np.errstate(over="ignore"):
        if sp.issparse(X):
            powers = X.data, np.square(X.data, dtype=np.float64)
            sums = [np.bincount(X.indices, values, X.shape[1]) for values in powers]
        else:
            sums = [np.einsum("ij->j", X, dtype=float), np.einsum("ij,ij->j", X, X, dtype=float)]
    return summary._replace(moments=np.array(sums) / X.shape[0])


def _curvature(X: Rows) -> float:
    """Twice the top eigenvalue of the mean outer product of (x, 1), by power iteration."""

    def times(matrix: Rows, vector: Floats) -> Floats:
        return matrix @ vector if sp.issparse(matrix) else np.einsum("ij,j->i", matrix, vector)

    vector, transposed = np.random.default_rng(0).normal(size=X.shape[1] + 1), X.T
    with np.errstate(all="ignore"):
        for _ in range(_POWER_ITERATIONS):
            scores = times(X, vector[:-1]) + vector[-1]
            vector = np.append(times(transposed, scores), scores.sum()) / len(scores)
            length = np.sqrt(np.square(vector).sum())
            vector /= length
    return 2 * float(length)


class LocalSites:
    """Sites in this process, by number."""

    def __init__(self, sites: Mapping[int, Site], classes: NDArray[Any], threads: int) -> None:
        self._sites, self._threads = sites, threads
        self._positives, self._views = {}, {}
        wanted = classes[positive_labels(len(classes)).astype(int)].tolist()
        for number, site in sites.items():
            own = {label: at for at, label in enumerate(site.header.classes.tolist())}
            positives = np.array([own.get(label, -1) for label in wanted], np.float64)
            self._positives[number] = positives
            self._views[number] = SiteView(
                Matrix(site.X), site.header.columns, site.labels, positives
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

    def _train(self, request: Request, number: int) -> Floats:
        site = self._sites[number]
        columns = site.header.columns
        seeds = np.random.SeedSequence(request.seed, spawn_key=(request.round, number))
        return sgd_epochs(
            site.X,
            site.labels,
            request.models
            if columns is None
            else request.models[:, np.concatenate([columns, [-1]])],
            self._positives[number],
            step=request.eta / site.header.n_rows,
            alpha=request.alpha,
            epochs=request.epochs,
            squared=request.squared,
            fit_intercept=request.fit_intercept,
            seed=int(seeds.generate_state(1, np.uint64)[0]),
            n_jobs=self._threads,
        )
