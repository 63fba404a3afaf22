"""One linear SVM that serves groups or sites evenly: q-FFL, in one process or on Dask.

`_solvers` holds the coordinator's mathematics, whose exact solver runs `_lbfgs` in `_coordinates`.
`_sites` is what runs where the rows are, and `_dask` carries requests there. `_measures` describes
the result.
"""

import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

from svmcache._engine.progress import progress
from svmcache._engine.rows import Floats
from svmcache._engine.threads import thread_count
from svmcache._estimators.base import NOT_NEGATIVE, POSITIVE, all_or_nothing, declared, parameter
from svmcache._estimators.linear import LinearClassifier, as_seed
from svmcache._estimators.validation import (
    balanced_weights,
    check_rows,
    check_weights,
    class_weights,
    encode_labels,
    require_two_classes,
)
from svmcache._sklearn import Interval, StrOptions
from svmcache.fair._measures import make_group_scorer, plot_uniformity, uniformity
from svmcache.fair._sites import (
    Federation,
    Header,
    LocalSites,
    Request,
    Site,
    Summary,
    encode_groups,
    site_from_shard,
    sites_from_groups,
    summarise,
)
from svmcache.fair._solvers import HISTORY, Coordinator, FairObjective, power_mean

__all__ = ["FairSVC", "make_group_scorer", "plot_uniformity", "uniformity"]
_COUNT = Interval(Integral, 1, 2**31, closed="left")
_UNFINISHED = {
    "max_iter": "L-BFGS had not converged after {done:,} iterations. Raise max_iter.",
    "line_search": "L-BFGS stopped short of the optimum after {done:,} iterations: its line search "
    "failed. Center the features, or lower q.",
    "rounds": "{solver} had not settled after {done:,} rounds. Raise rounds, standardise the "
    "features, or use solver='lbfgs'.",
    "stalled": "{solver} stalled short of the optimum after {done:,} rounds. Standardise the "
    "features, lower local_epochs, or use solver='lbfgs'.",
}


@declared
class FairSVC(LinearClassifier):
    """A linear SVM that weights badly served groups up: q-FFL (Li et al., 2020).

    It minimises `sum(p_k * F_k^(q+1))`, where `F_k` is group k's weighted mean loss, summed over
    the one-vs-rest models, plus `alpha * |coef|^2 / 2`. This evens out losses, not accuracies.

    Parameters
    ----------
    q : float, default=1
        0 gives the usual average; a large q approaches the worst group's loss.
    alpha : float, default=1e-4
        The L2 strength. The intercept is not penalised.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    group_weight : {"size", "uniform"}, default="size"
        Whether `p_k` follows the group's number of rows, or its total weight if they have weights.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows. "balanced" evens out the classes' total weights
        over all groups together.
    fit_intercept : bool, default=True
    solver : {"lbfgs", "q-fedsgd", "q-fedavg"}, default="lbfgs"
        The exact solver, or a federated method.
    tol : float, default=1e-6
        "lbfgs" stops at this relative gradient, measured on standardised features.
    max_iter : int, default=10000
        The most iterations of "lbfgs".
    rounds : int, default=None
        The rounds of a federated solver. None goes on until the objective settles, up to 1,600.
    groups_per_round : int, default=None
        Draw this many groups by `p_k`, with replacement, in each round. None takes all.
    local_epochs : int, default=5
        Epochs of SGD at each site in a round of "q-fedavg".
    eta : float or "auto", default="auto"
        The step size of a federated solver. A local epoch shares it among its rows. "auto" takes
        the longest that is stable at every site, adds momentum at the server, and shortens local
        steps that pull the sites apart.
    random_state : int or RandomState, default=None
    n_jobs : int, default=None
        Threads in this process; None uses every core. The model does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coef_ : array of shape (1, features) for two classes, else (classes, features)
    intercept_ : array of shape (1,) or (classes,)
    classes_ : array
    groups_ : array
        The sorted groups that have weight, or the shards' numbers.
    group_losses_ : array of shape (groups,)
        Each `F_k` at the final model; NaN for a site that was lost.
    history_ : Bunch
        Arrays with an entry for each round or iteration, over the groups that reported in it:
        `objective`, `mean_loss`, `worst_loss`, `variance` and `n_groups`.
    n_iter_ : int
    fit_report_ : Bunch
        The final `objective`, `sum(p_k * F_k^(q+1))^(1/(q+1))`; whether the solver `converged`; and
        a federated solver's `eta`, or None.

    Examples
    --------
    >>> from svmcache.fair import FairSVC
    >>> model = FairSVC(q=2).fit([[0], [1], [3], [4]], [0, 0, 1, 1], groups=["a", "b", "a", "b"])
    >>> model.predict([[0.5], [5]]).tolist()
    [0, 1]
    """

    q: float = parameter(1.0, NOT_NEGATIVE, kw_only=False)
    alpha: float = parameter(1e-4, POSITIVE)
    loss: str = parameter("squared_hinge", StrOptions({"squared_hinge", "hinge"}))
    group_weight: str = parameter("size", StrOptions({"size", "uniform"}))
    class_weight: dict[Any, float] | str | None = parameter(
        None, None, dict, StrOptions({"balanced"})
    )
    solver: str = parameter("lbfgs", StrOptions({"lbfgs", "q-fedsgd", "q-fedavg"}))
    tol: float = parameter(1e-6, NOT_NEGATIVE)
    max_iter: int = parameter(10_000, _COUNT)
    rounds: int | None = parameter(None, None, _COUNT)
    groups_per_round: int | None = parameter(None, None, _COUNT)
    local_epochs: int = parameter(5, _COUNT)
    eta: float | str = parameter("auto", StrOptions({"auto"}), POSITIVE)

    __metadata_request__fit = {"groups": True}
    _added_parameters = ("class_weight",)

    @all_or_nothing
    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train on rows that each belong to one of `groups`. Without them, all rows are one.

        A weight of 2 is the same as repeating the row.
        """
        X = check_rows(self, X, reset=True)
        self.classes_, labels = encode_labels(self, y, X.shape[0])
        require_two_classes(self.classes_)
        if groups is None and self.q:
            warnings.warn(
                "FairSVC got no groups, so q has no effect. Inside a search or a pipeline, "
                "call sklearn.set_config(enable_metadata_routing=True) to pass them on.",
                stacklevel=3,
            )
        self.groups_, members = encode_groups(groups, len(labels))
        weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
        factors = self._class_factors(np.bincount(labels, weights))
        if not (kept := factors[labels] * (1 if weights is None else weights) > 0).all():
            X, labels, weights = X[kept], labels[kept], None if weights is None else weights[kept]
            present, members = np.unique(members[kept], return_inverse=True)
            self.groups_ = self.groups_[present]
        sites = list(sites_from_groups(X, labels, weights, self.classes_, members))
        self._solve_here(sites, factors)
        return self

    @all_or_nothing
    def fit_shards(self, shards: Iterable[Any]) -> Self:
        """Train on one `(X, y)` or `(X, y, sample_weight)` for each site.

        Shards are all arrays, or all on a Dask cluster: a future of the tuple, or a tuple of
        futures, as `client.scatter((X, y))` gives. X then stays on its worker. That is no guarantee
        of privacy: updates and losses can reveal rows.
        """
        shards = list(shards)
        if not shards:
            raise ValueError("fit_shards needs at least one shard.")
        if remote := _are_futures(shards):
            from svmcache.fair._dask import RemoteSites, as_shards

            shards = as_shards(shards)
        self.groups_ = np.arange(len(shards))
        if remote:
            cluster = RemoteSites(shards)
            class_weight = self._by_label(self._agree_on(cluster.headers()))
            self._solve(
                cluster, cluster.summaries(class_weight, self._needs_curvature), class_weight
            )
        else:
            sites = [site_from_shard(shard) for shard in shards]
            self._solve_here(sites, self._agree_on([site.header for site in sites]))
        return self

    @property
    def _needs_curvature(self) -> bool:
        return self.solver != "lbfgs" and self.eta == "auto"

    def _class_factors(self, totals: Any) -> Floats:
        """Return a weight for each class, given the sum of its rows' own weights."""
        if self.class_weight == "balanced":
            factors = balanced_weights(totals)
        else:
            factors = class_weights(self.class_weight, self.classes_, np.arange(len(totals)))
        if np.count_nonzero(factors * totals) < 2:
            raise ValueError("FairSVC needs two classes, and all but one have zero weight.")
        return factors

    def _by_label(self, factors: Floats) -> dict[Any, float]:
        return dict(zip(self.classes_.tolist(), factors.tolist(), strict=True))

    def _solve_here(self, sites: list[Site], factors: Floats) -> None:
        class_weight = self._by_label(factors)
        summaries = [summarise(site, class_weight, self._needs_curvature) for site in sites]
        local = LocalSites(dict(enumerate(sites)), class_weight, thread_count(self.n_jobs))
        self._solve(local, summaries, class_weight)

    def _agree_on(self, headers: list[Header]) -> Floats:
        """Set the features and classes from the shards, which must be alike. Return the classes'
        weights."""
        first = headers[0]
        for number, header in enumerate(headers):
            if header.n_features != first.n_features:
                raise ValueError(
                    f"Shard {number} has {header.n_features} features, and shard 0 has "
                    f"{first.n_features}."
                )
            if not np.array_equal(header.feature_names, first.feature_names):
                raise ValueError(f"Shards 0 and {number} differ in their feature names or order.")
            if isinstance(header.classes[0], str) != isinstance(first.classes[0], str):
                raise ValueError(f"Shards 0 and {number} mix text and numbers as labels.")
        self.n_features_in_ = first.n_features
        self.__dict__.pop("feature_names_in_", None)
        if first.feature_names is not None:
            self.feature_names_in_ = first.feature_names
        labels = np.concatenate([header.classes for header in headers])
        self.classes_, places = encode_labels(self, labels, len(labels))
        require_two_classes(self.classes_)
        totals = np.concatenate([header.totals for header in headers])
        factors = self._class_factors(np.bincount(places, totals))
        shards = np.arange(len(headers)).repeat([len(header.classes) for header in headers])
        if not (weights := np.bincount(shards, factors[places] * totals)).all():
            raise ValueError(f"class_weight leaves shard {weights.argmin()} with zero weight.")
        return factors

    def _solve(
        self, sites: Federation, summaries: list[Summary], class_weight: dict[Any, float]
    ) -> None:
        weights = np.ones(len(summaries))
        if self.group_weight == "size":
            for at, (header, *_) in enumerate(summaries):
                pairs = zip(header.classes.tolist(), header.totals.tolist(), strict=True)
                weights[at] = sum(class_weight[label] * total for label, total in pairs)
        settings = FairObjective(
            q=self.q,
            alpha=self.alpha,
            squared=self.loss == "squared_hinge",
            fit_intercept=self.fit_intercept,
            shape=(self._model_count(), self.n_features_in_ + 1),
        )
        exact, eta = self.solver == "lbfgs", None
        with progress(self.verbose, "FairSVC", None if exact else self.rounds, "round") as show:
            coordinator = Coordinator(sites, summaries, weights, settings, show)
            if exact:
                models, status = coordinator.minimise(self.tol, self.max_iter)
                losses = coordinator.final_losses(models)
            else:
                eta = coordinator.automatic_eta() if self.eta == "auto" else float(self.eta)
                request = Request(
                    np.zeros(settings.shape),
                    settings.squared,
                    epochs=self.local_epochs if self.solver == "q-fedavg" else 0,
                    eta=eta,
                    alpha=self.alpha,
                    fit_intercept=self.fit_intercept,
                    seed=as_seed(self.random_state),
                )
                try:
                    models, status = coordinator.federate(
                        request, self.rounds, self.groups_per_round, self.eta == "auto"
                    )
                    losses = coordinator.final_losses(models)
                except FloatingPointError:
                    raise ValueError(
                        f"Training diverged at a step size of eta={eta:g}. Lower eta, or "
                        "standardise the features."
                    ) from None
        self.coef_, self.intercept_ = models[:, :-1].copy(), models[:, -1].copy()
        self.group_losses_, self.n_iter_ = losses, len(coordinator.history)
        history = np.array(coordinator.history).reshape(-1, len(HISTORY)).T.copy()
        self.history_ = Bunch(**dict(zip(HISTORY, history, strict=True)))
        self.history_.n_groups = self.history_.n_groups.astype(np.int64)
        known = ~np.isnan(losses)
        objective = power_mean(losses[known], coordinator.weights[known], self.q)
        self.fit_report_ = Bunch(objective=objective, converged=status == "converged", eta=eta)
        if status != "converged":
            message = _UNFINISHED[status].format(solver=self.solver, done=self.n_iter_)
            warnings.warn(message, ConvergenceWarning, stacklevel=4 + isinstance(sites, LocalSites))


def _are_futures(shards: list[Any]) -> bool:
    # Whoever holds a future has imported Dask.
    future = getattr(sys.modules.get("distributed"), "Future", ())
    kinds = {
        isinstance(part, future)
        for shard in shards
        for part in (shard if isinstance(shard, tuple | list) else [shard])
    }
    if len(kinds) > 1:
        raise ValueError("Pass every X and y as a Dask future, or none.")
    return True in kinds
