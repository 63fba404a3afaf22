"""A search as an estimator. scikit-learn's classes supply what follows the fits."""

import time
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch, indexable

from svmcache import _sklearn
from svmcache._engine.progress import progress
from svmcache._engine.rows import Indices, count_rows
from svmcache._estimators.autolog import autologged
from svmcache._estimators.base import StoredEstimator, all_or_nothing
from svmcache._estimators.docstrings import documented
from svmcache.search._plan import Outcome, Search, plan
from svmcache.search._workers import spread

_COUNTS = ("warm_starts", "n_iter", "kernel_evaluations")


def _row_numbers(rows: Indices, chosen: Any) -> Indices:
    """One side of a split may be a mask, or indices that count from either end."""
    return rows[np.asarray(chosen)] if len(chosen) else rows[:0]


with_search_parts = documented(
    summary="""
The scores are those of scikit-learn's class of this name, within what `tol` allows. Work is shared
for svmcache's five kernel estimators, alone or last in a pipeline of scikit-learn or
imbalanced-learn. LinearSVC and LinearSVR start from the weights of a smaller C. Any other estimator
is fitted from nothing each time.
""",
    parameters="""
scoring : str, callable, list or dict, default=None
    One metric or several. None is the estimator's `score`.
n_jobs : int, default=None
    joblib workers. None already keeps all of the estimator's threads busy, so set it for a
    search over a pipeline's earlier steps, or for a callable kernel.
refit : bool, str or callable, default=True
    Fit the best candidate on all rows. With several metrics, name the one that decides. A
    callable takes `cv_results_` and returns the best index.
cv : int, splitter or iterable, default=None
    None is five folds, stratified for a classifier. Splits may be indices or masks.
verbose : bool or int, default=0
    Show a bar of the fits done.
pre_dispatch : int or str, default="2*n_jobs"
    How many tasks are handed to joblib ahead of its workers.
error_score : "raise" or float, default=np.nan
    The score of a fit that fails.
return_train_score : bool, default=False
    Score the training rows too.
""",
    attributes="""
cv_results_ : dict of arrays
    Each candidate's parameters, scores, rank and times.
best_estimator_ : estimator
    The best candidate, fitted on all rows if `refit`. The search predicts with it.
best_params_ : dict
    Its parameters.
best_score_ : float
    Its mean test score, unless `refit` is callable.
best_index_ : int
    Its place in `cv_results_`.
scorer_ : callable or dict
    The scorer, or one for each metric.
multimetric_ : bool
    Whether there are several metrics.
n_splits_ : int
    The number of splits.
refit_time_ : float
    Seconds that the fit on all rows took.
classes_, n_features_in_, feature_names_in_
    Those of `best_estimator_`.
fit_report_ : Bunch
    `fits` and `seconds`. How many fits started from a smaller C (`warm_starts`). The solver's
    `n_iter` and `kernel_evaluations`, summed over the splits.
""",
)


class BaseSearch(StoredEstimator):
    """It stands before one of scikit-learn's searches, which has the parameters."""

    _transient = ("scorer_", *_sklearn.SEARCH_TRANSIENTS)

    def _candidates(self) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    @autologged
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, then fit the best on all rows.

        `groups` goes to the splitter, and other `params`, such as `sample_weight`, to the
        estimator's `fit`.
        """
        if _sklearn.fits_stand_alone(self):
            self.__dict__.pop("fit_report_", None)
            return super().fit(X, y, **params)
        return self._fit_with_reuse(X, y, params)

    @all_or_nothing
    def _fit_with_reuse(self, X: Any, y: Any, params: dict[str, Any]) -> Self:
        began = time.perf_counter()
        self._forget_fit()
        search = self._describe(X, y, params)
        grid = list(self._candidates())
        outcomes = self._evaluate(search, grid)
        work = [outcome.pop("work", {}) for outcome in outcomes]
        _sklearn.rank_candidates(self, grid, outcomes)
        if self.refit:
            self._refit(search)
        self.scorer_ = _sklearn.scorers_by_name(search.scorer) or search.scorer
        counts = {name: sum(each.get(name, 0) for each in work) for name in _COUNTS}
        self.fit_report_ = Bunch(fits=len(outcomes), **counts, seconds=time.perf_counter() - began)
        return self

    def _describe(self, X: Any, y: Any, params: dict[str, Any]) -> Search:
        scorer = _sklearn.scorer_of(self)
        X, y = indexable(X, y)
        routed = _sklearn.routed_parameters(self, _sklearn.split_params(X, params))
        splitter = model_selection.check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        self.n_splits_ = splitter.get_n_splits(X, y, **routed.splitter.split)
        rows = np.arange(count_rows(X))
        splits = [
            (_row_numbers(rows, train), _row_numbers(rows, test))
            for train, test in splitter.split(X, y, **routed.splitter.split)
        ]
        if len(splits) != self.n_splits_:
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {self.n_splits_} splits, got {len(splits)}"
            )
        by_row = dict(routed.estimator.fit), dict(routed.scorer.score)
        return Search(X, y, splits, scorer, *by_row, self.error_score, self.return_train_score)

    def _evaluate(self, search: Search, grid: list[dict[str, Any]]) -> list[Outcome]:
        """The outcome of each candidate's splits in turn."""
        if not grid or not search.splits:
            raise ValueError("No fits were performed: cv gave no splits, or there is no candidate.")
        jobs = plan(self.estimator, grid, search)
        found: dict[tuple[int, int], Outcome] = {}
        with progress(self.verbose, "search", len(grid) * self.n_splits_, "fit") as show:

            def record(candidate: int, fold: int, outcome: Outcome) -> None:
                found[candidate, fold] = outcome
                if show is not None:
                    show(len(found))

            spread(search, jobs, self.n_jobs, self.pre_dispatch, record)
        return [found[key] for key in sorted(found)]

    def _refit(self, search: Search) -> None:
        """From nothing, so that the model is the one that these parameters always give."""
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        began = time.perf_counter()
        best.fit(*([search.X] if search.y is None else [search.X, search.y]), **search.fit_params)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - began
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_

    def __getstate__(self) -> dict[str, Any]:
        """Masked arrays are no part of the stored format: the `param_` columns are rebuilt."""
        state = super().__getstate__()
        if "cv_results_" in vars(self):
            state["fitted"]["cv_results_"] = {
                name: None if name.startswith("param_") else column
                for name, column in self.cv_results_.items()
            }
        return state

    def _restore(self) -> None:
        if "cv_results_" in vars(self):
            scorer = _sklearn.scorer_of(self)
            self.scorer_ = _sklearn.scorers_by_name(scorer) or scorer
            self.cv_results_.update(_sklearn.parameter_columns(self, self.cv_results_["params"]))
