"""The search as an estimator. scikit-learn's class supplies what follows the fits."""

import time
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection._search import _yield_masked_array_for_each_param
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import Bunch, indexable
from sklearn.utils.validation import _check_method_params

from svmcache._progress import progress
from svmcache._state import StoredEstimator
from svmcache._validation import Indices
from svmcache.search._plan import Outcome, Study, plan
from svmcache.search._spread import spread

_COUNTS = ("warm_starts", "seeded_starts", "repeats", "n_iter", "kernel_evaluations")


def _row_numbers(rows: Indices, chosen: Any) -> Indices:
    """One side of a split may be a mask, or indices that count from either end."""
    return rows[np.asarray(chosen)] if len(chosen) else rows[:0]


class GridSearchCV(StoredEstimator, model_selection.GridSearchCV):
    """Cross-validated search over a grid of parameters, which reuses its work.

    The parameters, methods and fitted attributes are those of
    `sklearn.model_selection.GridSearchCV`, and so are the scores, within what `tol` allows. Work
    is shared for svmcache's five kernel estimators, alone or last in a `Pipeline`. Any other
    estimator is fitted from nothing each time.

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
        `fits` and `seconds`. How many fits started from a smaller C (`warm_starts`), started from
        another fold (`seeded_starts`), or needed no solve (`repeats`). The solver's `n_iter` and
        `kernel_evaluations`, summed over the splits.
    """

    __module__ = "svmcache"
    _transient = ("scorer_", "_checked_cv_orig")

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, then fit the best on all rows.

        `groups` goes to the splitter, and other `params`, such as `sample_weight`, to the
        estimator's `fit`.
        """
        # Callbacks expect each fit to stand alone, and a subclass may choose its own candidates.
        own_search = type(self)._run_search is not model_selection.GridSearchCV._run_search
        if own_search or getattr(self, "_skl_callbacks", None):
            self.__dict__.pop("fit_report_", None)
            return super().fit(X, y, **params)
        began = time.perf_counter()
        self._validate_params()
        with self._all_or_nothing():
            for stale in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, stale)
            study = self._study(X, y, params)
            grid = list(model_selection.ParameterGrid(self.param_grid))
            outcomes = self._evaluate(study, grid)
            work = [outcome.pop("work", {}) for outcome in outcomes]
            self._rank(grid, outcomes)
            if self.refit:
                self._refit(study)
            self._restore()
            self.fit_report_ = Bunch(
                fits=len(outcomes),
                **{name: sum(each.get(name, 0) for each in work) for name in _COUNTS},
                seconds=time.perf_counter() - began,
            )
        return self

    def _study(self, X: Any, y: Any, params: dict[str, Any]) -> Study:
        scorer, _ = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params))
        splitter = model_selection.check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        self.n_splits_ = splitter.get_n_splits(X, y, **routed.splitter.split)
        rows = np.arange(X.shape[0] if hasattr(X, "shape") else len(X))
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
        return Study(X, y, splits, scorer, *by_row, self.error_score, self.return_train_score)

    def _evaluate(self, study: Study, grid: list[dict[str, Any]]) -> list[Outcome]:
        """The outcome of each candidate's splits in turn."""
        if not grid or not study.splits:
            raise ValueError("No fits were performed: cv gave no splits, or the grid is empty.")
        jobs = plan(self.estimator, grid, study)
        found: dict[tuple[int, int], Outcome] = {}
        with progress(self.verbose, "search", len(grid) * self.n_splits_, "fit") as show:

            def record(candidate: int, fold: int, outcome: Outcome) -> None:
                found[candidate, fold] = outcome
                if show is not None:
                    show(len(found))

            spread(study, jobs, self.n_jobs, self.pre_dispatch, record)
        return [found[key] for key in sorted(found)]

    def _rank(self, grid: list[dict[str, Any]], outcomes: list[Outcome]) -> None:
        _warn_or_raise_about_fit_failures(outcomes, self.error_score)
        if callable(self.scoring):
            _insert_error_scores(outcomes, self.error_score)
        results = self.cv_results_ = self._format_results(grid, self.n_splits_, outcomes)
        self.multimetric_ = isinstance(outcomes[0]["test_scores"], dict)
        if self.multimetric_:
            self._check_refit_for_multimetric(outcomes[0]["test_scores"])
        if self.refit or not self.multimetric_:
            metric = self.refit if self.multimetric_ else "score"
            self.best_index_ = self._select_best_index(self.refit, metric, results)
            self.best_params_ = grid[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, study: Study) -> None:
        """From nothing, so that the model is the one that these parameters always give."""
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        began = time.perf_counter()
        best.fit(*([study.X] if study.y is None else [study.X, study.y]), **study.fit_params)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - began
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_

    def __getstate__(self) -> dict[str, Any]:
        """Masked arrays are no part of the stored format: the `param_` columns are rebuilt."""
        state = super().__getstate__()
        if "cv_results_" in vars(self):
            state["attributes"]["cv_results_"] = {
                name: None if name.startswith("param_") else column
                for name, column in self.cv_results_.items()
            }
        return state

    def _restore(self) -> None:
        if "cv_results_" in vars(self):
            scorer, _ = self._get_scorers()
            self.scorer_ = getattr(scorer, "_scorers", scorer)
            self.cv_results_.update(_yield_masked_array_for_each_param(self.cv_results_["params"]))
