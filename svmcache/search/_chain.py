"""Fits and scores one path on one fold, each fit starting from the one before."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from traceback import format_exc
from typing import Any

from sklearn.metrics._scorer import _MultimetricScorer

from svmcache._config import Settings, settings_of
from svmcache._kernels import KernelData, prepare
from svmcache._problems import Solutions, Task, check_feasible
from svmcache._starts import follow_C
from svmcache._training import conclude, solve
from svmcache.search._fold import Fold, needs_probabilities, sees_only_predictions
from svmcache.search._plan import Outcome, Path, Study


def failure(study: Study, seconds: float) -> Outcome:
    """The outcome of a fit that raised the exception now being handled."""
    if study.error_score == "raise":
        raise
    scores = study.error_score
    if isinstance(study.scorer, _MultimetricScorer):
        scores = dict.fromkeys(study.scorer._scorers, scores)
    parts = ["test_scores", "train_scores"][: 1 + study.return_train_score]
    times = {"fit_time": seconds, "score_time": 0.0}
    return {"fit_error": format_exc(), **times, **dict.fromkeys(parts, scores)}


def _start_is_harmless(data: KernelData, settings: Settings) -> bool:
    """A start would shape a fit that stops early, or whose kernel allows several optima."""
    kernel = data.kernel
    indefinite = kernel.name == "sigmoid" or (kernel.name == "poly" and kernel.coef0 < 0)
    return not indefinite and settings.max_iter < 0 and math.isinf(settings.max_time)


def _converged(solutions: Solutions) -> bool:
    return not solutions.reports["status"].any()


class Chain:
    """`allot` fits a solve's threads and cache to what else is running."""

    def __init__(self, fold: Fold, path: Path, allot: Callable[[Settings], Settings], watch: Any):
        self._fold, self._path, self._allot, self._watch = fold, path, allot, watch
        self._posed: tuple[dict[str, Any], KernelData, Task] | None = None
        self._last: tuple[Solutions, float] | None = None

    def __iter__(self) -> Iterator[tuple[int, Outcome]]:
        fold = self._fold
        for candidate in self._path:
            began = time.perf_counter() - fold.seconds_a_fit
            try:
                svm, work = self._fit(candidate.svm)
            except Exception:
                yield candidate.number, failure(fold.study, time.perf_counter() - began)
                continue
            outcome = {"fit_error": None, "fit_time": time.perf_counter() - began, "work": work}
            for name, part in fold.parts.items():
                began = time.perf_counter()
                outcome[name] = fold.score(svm, part)
                outcome.setdefault("score_time", time.perf_counter() - began)
            yield candidate.number, outcome

    def _pose(self, svm: Any, threads: int) -> tuple[KernelData, Task]:
        """Validate the fold's rows and labels once for the whole path."""
        fold = self._fold
        if self._posed is None:
            with fold.turn:
                data = prepare(svm, fold.X, threads)
                task = svm._pose(fold.y, fold.weights, data.n_rows)
            learned = {name: value for name, value in vars(svm).items() if name.endswith("_")}
            self._posed = learned, data, task
        learned, data, task = self._posed
        vars(svm).update(learned)
        if svm._impl == "nu_svc":
            check_feasible(task, svm.nu)
        return data, task

    def _fit(self, unfitted: Any) -> tuple[Any, dict[str, int]]:
        svm = copy.copy(unfitted)
        settings = self._allot(settings_of(svm))
        if sees_only_predictions(self._fold.study.scorer):
            svm.n_jobs = settings.threads
        if getattr(svm, "probability", False):
            svm.probability = needs_probabilities(self._fold.study.scorer)
            svm.random_state = copy.deepcopy(svm.random_state)
        began = time.perf_counter()
        data, task = self._pose(svm, settings.threads)
        start = None
        if self._last is not None and _start_is_harmless(data, settings):
            last, C = self._last
            start = follow_C(last.as_matrix(data.n_rows), C * task.weights, settings.C / C)
        (solutions,) = solve(data, [task], settings, start)
        if start is not None and not _converged(solutions):
            start, (solutions,) = None, solve(data, [task], settings)
        self._last = (solutions, settings.C) if _converged(solutions) else None
        report = svm.fit_report_ = conclude(data, task, settings, solutions)
        svm._adopt(data, task, settings, solutions)
        report["seconds"] = time.perf_counter() - began
        counts = {name: report[name] for name in ("n_iter", "kernel_evaluations")}
        return svm, {"warm_starts": start is not None, **counts}
