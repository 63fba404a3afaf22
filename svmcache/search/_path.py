"""Fits and scores one path on one fold, each fit starting from the last.

Only a smaller C gives a start. One from the next nu is often slower than none, and one from the
next gamma or from another fold gains under 10%.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator
from traceback import format_exc
from typing import Any

from sklearn.base import clone

from svmcache._engine.kernels import PRECOMPUTED, training_set
from svmcache._engine.reports import Settings
from svmcache._estimators.validation import check_rows
from svmcache._sklearn import scorers_by_name
from svmcache.search import _tables
from svmcache.search._fold import Fold
from svmcache.search._plan import Candidate, Outcome, Path, Search, starts_warm, walked

Allot = Callable[[Settings], Settings]  # fits threads and cache to what else is running


def failure(search: Search, seconds: float) -> Outcome:
    """The outcome of a fit that raised the exception now being handled."""
    if search.error_score == "raise":
        raise
    names = scorers_by_name(search.scorer)
    scores = search.error_score if names is None else dict.fromkeys(names, search.error_score)
    parts = ["test_scores", "train_scores"][: 1 + search.return_train_score]
    times = {"fit_time": seconds, "score_time": 0.0}
    return {"fit_error": format_exc(), **times, **dict.fromkeys(parts, scores)}


class _SharedFits:
    """The checked rows of a fold, and the last model fitted on them."""

    def __init__(self, fold: Fold, path: Path, allot: Allot) -> None:
        self.allot, self.parts, self.last = allot, fold.parts, None
        self.svm = svm = path[0].svm.shallow_copy()
        self.responses, settings = fold.responses, allot(svm.solver_settings())
        if svm.wants_probabilities() and fold.responses is not None:
            svm.probability = any("proba" in method for method in fold.responses)
        scored = [part.X for part in fold.parts.values()]
        with fold.lock:
            self.data = data = svm.training_set(fold.X, fold.y, fold.weights, settings)
            # A start would shape a fit that stops early, or whose kernel allows several optima.
            runs_to_the_end = settings.max_iter < 0 and math.isinf(settings.max_time)
            self.warm = walked(svm) == "C" and runs_to_the_end and not data.kernel.is_indefinite
            self.table_bytes = 0
            if any(rows is None for rows in scored):
                return
            # scikit-learn's checks swap the process's warning filters, so `predict` must not need
            # them on several threads. What fails here fails again in the scorer.
            if not callable(svm.kernel):
                try:
                    scored = [check_rows(svm, rows, reset=False) for rows in scored]
                except (ValueError, TypeError):
                    return
            vars(svm).pop("feature_names_in_", None)
            if tables := _tables.for_path(data, scored, len(path), settings):
                table = training_set(tables[0], PRECOMPUTED, settings.threads, 0)
                self.data = data._replace(
                    X=table.X, kernel=PRECOMPUTED, matrix=table.matrix, tabulated=None
                )
                scored, self.table_bytes = tables[1:], sum(each.nbytes for each in tables)
        self.parts = {
            name: part._replace(X=X)
            for (name, part), X in zip(fold.parts.items(), scored, strict=True)
        }

    def fit(self, candidate: Candidate) -> tuple[Any, dict[str, int]]:
        """Return the fitted estimator, and the counts of its work."""
        svm, name, last, self.last = self.svm.shallow_copy(), walked(self.svm), self.last, None
        setattr(svm, name, getattr(candidate.svm, name))
        settings = self.allot(svm.solver_settings())
        if self.responses is not None:
            svm.n_jobs = settings.threads
        if svm.wants_probabilities():
            svm.random_state = copy.deepcopy(svm.random_state)
        left = max(settings.cache_share - self.table_bytes / settings.cache_bytes, 1e-9)
        svm.fit_checked(self.data, settings._replace(cache_share=left), last, time.perf_counter())
        if self.warm and not svm.fit_status_:
            self.last = svm.to_model()
        return svm, svm.fit_report_ | {"warm_starts": int(last is not None)}


def walk(fold: Fold, path: Path, allot: Allot | None) -> Iterator[tuple[int, Outcome]]:
    """Yield each candidate's number and outcome. Without `allot`, each runs its own `fit`."""
    shared = last = None
    work: dict[str, int]
    for candidate in path:
        began = time.perf_counter() - fold.seconds_a_fit
        try:
            if allot is None:
                model, work = clone(candidate.estimator), {}
                svm = Candidate(0, model).svm if starts_warm(candidate) else None
                if svm is not None and last is not None:
                    svm.warm_start, svm.coef_, svm.intercept_ = True, last.coef_, last.intercept_
                model.fit(*([fold.X] if fold.y is None else [fold.X, fold.y]), **fold.params)
                if svm is not None:
                    work, last = {"warm_starts": int(last is not None), "n_iter": svm.n_iter_}, svm
            else:
                shared = shared or _SharedFits(fold, path, allot)
                model, work = shared.fit(candidate)
        except Exception:
            yield candidate.number, failure(fold.search, time.perf_counter() - began)
            continue
        outcome = {"fit_error": None, "fit_time": time.perf_counter() - began, "work": work}
        for name, part in (shared or fold).parts.items():
            began = time.perf_counter()
            outcome[name] = fold.score(model, part)
            outcome.setdefault("score_time", time.perf_counter() - began)
        yield candidate.number, outcome
