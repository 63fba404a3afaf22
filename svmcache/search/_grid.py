"""The search as an estimator. scikit-learn's class supplies what follows the fits."""

import time
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch, indexable

from svmcache import _sklearn
from svmcache._engine.progress import progress
from svmcache._engine.rows import Indices, count_rows
from svmcache._estimators.base import StoredEstimator, all_or_nothing
from svmcache.search._plan import Outcome, Search, plan
from svmcache.search._workers import spread

_COUNTS = ("warm_starts", "n_iter", "kernel_evaluations")


def _row_numbers(rows: Indices, chosen: Any) -> Indices:
    """One side of a split may be a mask, or indices that count from either end."""
    return rows[np.asarray(chosen)] if len(chosen) else rows[:0]


class GridSearchCV(StoredEstimator, model_selection.GridSearchCV):
    """Cross-validated search over a grid of parameters, which reuses its work.

    The parameters, methods and fitted attributes are those of
    `sklearn.model_selection.GridSearchCV`, and so are the scores, within what `tol` allows. Work
    is shared for svmcache's five kernel estimators, alone or last in a `Pipeline`. LinearSVC and
    LinearSVR start from the weights of a smaller C. Any other estimator is fitted from nothing.

    Parameters
    ----------
    n_jobs : int, default=None
        joblib workers. None already keeps all of the estimator's threads busy, so set it for a
        grid over a pipeline's earlier steps, or for a callable kernel.
    verbose : bool or int, default=0
        Show a bar of the fits done.

    Attributes
    ----------
    fit_report_ : Bunch
        `fits` and `seconds`. How many fits started from a smaller C (`warm_starts`). The solver's
        `n_iter` and `kernel_evaluations`, summed over the splits.
    """

    __module__ = "svmcache"
    _transient = ("scorer_", *_sklearn.SEARCH_TRANSIENTS)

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
        grid = list(model_selection.ParameterGrid(self.param_grid))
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
            raise ValueError("No fits were performed: cv gave no splits, or the grid is empty.")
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
