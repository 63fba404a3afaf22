"""The estimator: its parameters, and the ways in which data reaches it."""

import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, assert_all_finite

from svmcache._engine.progress import progress
from svmcache._engine.rows import Indices
from svmcache._engine.threads import thread_count
from svmcache._estimators.base import NOT_NEGATIVE, POSITIVE, all_or_nothing, declared, parameter
from svmcache._estimators.linear import LinearClassifier, draw_seed
from svmcache._estimators.validation import check_rows, encode_labels, require_two_classes
from svmcache._sklearn import Interval, StrOptions
from svmcache.fair._sites import (
    Federation,
    LocalSites,
    Request,
    Site,
    Summary,
    site_from_shard,
    sites_from_groups,
    summarise,
)
from svmcache.fair._solvers import HISTORY, Coordinator, FairObjective, power_mean

_COUNT = Interval(Integral, 1, 2**31, closed="left")


@declared("svmcache.fair")
class FairSVC(LinearClassifier):
    """A linear SVM that weights badly served groups up: q-FFL (Li et al., 2020).

    It minimises `sum(p_k * F_k^(q+1))`, where `F_k` is group k's mean loss, summed over the
    one-vs-rest models, plus `alpha * |coef|^2 / 2`. This evens out losses, not accuracies.

    Parameters
    ----------
    q : float, default=1
        0 gives the usual average; a large q approaches the worst group's loss.
    alpha : float, default=1e-4
        The L2 strength. The intercept is not penalised.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    group_weight : {"size", "uniform"}, default="size"
        Whether `p_k` follows the group's number of rows.
    fit_intercept : bool, default=True
    solver : {"lbfgs", "q-fedsgd", "q-fedavg"}, default="lbfgs"
        The exact solver, or a federated method.
    tol : float, default=1e-6
        "lbfgs" stops at this relative gradient, measured on standardised features.
    max_iter : int, default=10000
        The most iterations of "lbfgs".
    rounds : int, default=100
        The rounds of a federated solver.
    groups_per_round : int, default=None
        Draw this many groups by `p_k`, with replacement, in each round. None takes all.
    local_epochs : int, default=5
        Epochs of SGD at each site in a round of "q-fedavg".
    eta : float or "auto", default="auto"
        The step size of a federated solver. A local epoch shares it among its rows. "auto" takes
        the longest that is stable at every site.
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
        The sorted groups, or the shards' numbers.
    group_losses_ : array of shape (groups,)
        Each `F_k` at the final model; NaN for a site that was lost.
    history_ : Bunch
        Arrays with an entry for each round or iteration, over the groups that reported in it:
        `objective`, `mean_loss`, `worst_loss`, `variance` and `n_groups`.
    n_iter_ : int
    fit_report_ : Bunch
        The final `objective`, `sum(p_k * F_k^(q+1))^(1/(q+1))`; whether "lbfgs" `converged`; and a
        federated solver's `eta`. What does not apply is None.
    """

    q: float = parameter(1.0, NOT_NEGATIVE, kw_only=False)
    alpha: float = parameter(1e-4, POSITIVE)
    loss: str = parameter("squared_hinge", StrOptions({"squared_hinge", "hinge"}))
    group_weight: str = parameter("size", StrOptions({"size", "uniform"}))
    solver: str = parameter("lbfgs", StrOptions({"lbfgs", "q-fedsgd", "q-fedavg"}))
    tol: float = parameter(1e-6, NOT_NEGATIVE)
    max_iter: int = parameter(10_000, _COUNT)
    rounds: int = parameter(100, _COUNT)
    groups_per_round: int | None = parameter(None, None, _COUNT)
    local_epochs: int = parameter(5, _COUNT)
    eta: float | str = parameter("auto", StrOptions({"auto"}), POSITIVE)

    __metadata_request__fit = {"groups": True}

    @all_or_nothing
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on rows that each belong to one of `groups`. Without them, all rows are one."""
        X = check_rows(self, X, reset=True)
        self.classes_, labels = encode_labels(self, y, X.shape[0])
        require_two_classes(self.classes_)
        if groups is None and self.q:
            warnings.warn(
                "FairSVC got no groups, so q has no effect. Inside a search or a pipeline, "
                "call sklearn.set_config(enable_metadata_routing=True) to pass them on.",
                stacklevel=3,
            )
        self.groups_, members = _encode_groups(groups, len(labels))
        sites = list(sites_from_groups(X, labels, self.classes_, members))
        summaries = [summarise(site, *self._needs()) for site in sites]
        self._solve(self._local(sites), summaries)
        return self

    @all_or_nothing
    def fit_shards(self, shards: Iterable[Any]) -> Self:
        """Train on one `(X, y)` for each site.

        Shards are all arrays, or all on a Dask cluster: a future of the pair, or a pair of futures
        on one worker. Rows then stay on their worker. That is no guarantee of privacy: updates and
        losses can reveal them.
        """
        shards = list(shards)
        if not shards:
            raise ValueError("fit_shards needs at least one shard.")
        self.groups_ = np.arange(len(shards))
        if _are_futures(shards):
            from svmcache.fair._dask import RemoteSites

            remote = RemoteSites(shards)
            summaries = remote.summaries(*self._needs())
            self._agree_on(summaries)
            remote.classes = self.classes_
            self._solve(remote, summaries)
        else:
            sites = [site_from_shard(shard) for shard in shards]
            summaries = [summarise(site, *self._needs()) for site in sites]
            self._agree_on(summaries)
            self._solve(self._local(sites), summaries)
        return self

    def _needs(self) -> tuple[bool, bool]:
        """Whether the solver needs the sites' moments, and their curvature."""
        return self.solver == "lbfgs", self.solver != "lbfgs" and self.eta == "auto"

    def _local(self, sites: list[Site]) -> LocalSites:
        return LocalSites(dict(enumerate(sites)), self.classes_, thread_count(self.n_jobs))

    def _agree_on(self, summaries: list[Summary]) -> None:
        """Set the features and classes from the shards, which must be alike."""
        headers = [summary.header for summary in summaries]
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
        self.classes_ = encode_labels(self, labels, len(labels))[0]
        require_two_classes(self.classes_)

    def _solve(self, sites: Federation, summaries: list[Summary]) -> None:
        settings = FairObjective(
            q=self.q,
            alpha=self.alpha,
            squared=self.loss == "squared_hinge",
            fit_intercept=self.fit_intercept,
            uniform=self.group_weight == "uniform",
            shape=(self._model_count(), self.n_features_in_ + 1),
        )
        exact, converged, eta = self.solver == "lbfgs", None, None
        with progress(self.verbose, "FairSVC", None if exact else self.rounds, "round") as show:
            coordinator = Coordinator(sites, summaries, settings, show)
            if exact:
                models, converged = coordinator.minimise(self.tol, self.max_iter)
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
                    seed=draw_seed(self.random_state),
                )
                try:
                    models = coordinator.federate(request, self.rounds, self.groups_per_round)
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
        self.fit_report_ = Bunch(objective=objective, converged=converged, eta=eta)
        if converged is False:
            message = (
                f"L-BFGS had not converged after {self.max_iter:,} iterations. Raise max_iter."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _encode_groups(groups: Any, n_rows: int) -> tuple[NDArray[Any], Indices]:
    groups = np.zeros(n_rows, np.int64) if groups is None else np.asarray(groups)
    if groups.shape != (n_rows,):
        raise ValueError(f"groups has shape {groups.shape}, expected {(n_rows,)}.")
    try:
        assert_all_finite(groups, input_name="groups")
        return np.unique(groups, return_inverse=True)
    except TypeError as error:
        raise ValueError("groups must be all numbers or all text, with none missing.") from error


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
