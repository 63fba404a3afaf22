"""Fits and scores one path on one fold, each fit starting from a related one."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from traceback import format_exc
from typing import Any, NamedTuple

from sklearn.metrics._scorer import _MultimetricScorer
from sklearn.utils.validation import _num_samples

from svmcache._config import Settings, settings_of, wants_probabilities
from svmcache._kernels import KernelData, prepare
from svmcache._problems import Solutions, Task, check_feasible
from svmcache._starts import at_bound, follow_C
from svmcache._training import conclude, solve
from svmcache._validation import check_rows
from svmcache.search import _gram
from svmcache.search._fold import Fold, Part, needs_probabilities, sees_only_predictions
from svmcache.search._plan import Candidate, Outcome, Path, Study
from svmcache.search._seeds import Seeds, may_seed, seed_of, start_is_harmless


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


def _converged(solutions: Solutions) -> bool:
    return not solutions.reports["status"].any()


class Share(NamedTuple):
    """What a chain has of its job."""

    allot: Callable[[Settings], Settings]  # fits threads and cache to what else is running
    watch: Callable[[object], None]  # raises when the job is given up
    seeds: Seeds


class _Posed(NamedTuple):
    """What all fits of a chain have in common."""

    attributes: dict[str, Any]  # to set on each estimator
    data: KernelData
    task: Task
    parts: dict[str, Part]
    table_bytes: int


class Chain:
    """The chain that `leads` provides its path's seeds, and those of other folds wait for them."""

    def __init__(self, fold: Fold, path: Path, share: Share, leads: bool) -> None:
        self.fold, self._path, self._share, self._leads = fold, path, share, leads
        self._blind = sees_only_predictions(fold.study.scorer)
        self._posed: _Posed | None = None
        self._last: tuple[Solutions, float] | None = None

    def __iter__(self) -> Iterator[tuple[int, Outcome]]:
        scores: dict[str, Any] = {}
        for candidate in self._path:
            began = time.perf_counter() - self.fold.seconds_a_fit
            try:
                svm, work = self._fit(candidate)
            except Exception:
                self._last = None
                yield candidate.number, failure(self.fold.study, time.perf_counter() - began)
                continue
            outcome = {"fit_error": None, "fit_time": time.perf_counter() - began, "work": work}
            same = work["repeats"] and self._blind and not wants_probabilities(svm)
            assert self._posed is not None
            for name, part in self._posed.parts.items():
                began = time.perf_counter()
                if not same:
                    scores[name] = self.fold.score(svm, part)
                outcome.setdefault("score_time", time.perf_counter() - began)
            yield candidate.number, outcome | scores

    def release(self) -> None:
        """Leave no other chain waiting for a seed that was not found."""
        for candidate in self._path if self._leads else ():
            if not self._share.seeds[candidate.number].done():
                self._share.seeds[candidate.number].set_result(None)

    def _pose(self, svm: Any, settings: Settings) -> _Posed:
        fold, parts = self.fold, self.fold.parts
        with fold.turn:
            data = prepare(svm, fold.X, settings.threads)
            task = svm._pose(fold.y, fold.weights, data.n_rows)
            scored = [part.X for part in parts.values()]
            room = settings.cache_bytes * settings.cache_share
            tables = _gram.for_chain(svm, data, fold.y, scored, len(self._path), room)
            if not (tables or callable(svm.kernel)) and all(X is not None for X in scored):
                # scikit-learn's checks swap the process's warning filters, so `predict` must not
                # need them on several threads. What fails here fails again in the scorer.
                with suppress(Exception):
                    parts = {
                        name: part._replace(X=check_rows(svm, part.X, reset=False))
                        for name, part in parts.items()
                    }
                    vars(svm).pop("feature_names_in_", None)
        if tables:
            svm.kernel = "precomputed"
            vars(svm).pop("feature_names_in_", None)
            data = prepare(svm, tables[0], settings.threads)
            parts = {
                name: parts[name]._replace(X=X) for name, X in zip(parts, tables[1:], strict=True)
            }
        learned = {name: value for name, value in vars(svm).items() if name.endswith("_")}
        size = sum(table.nbytes for table in tables)
        return _Posed(learned | {"kernel": svm.kernel}, data, task, parts, size)

    def _solve(self, candidate: Candidate, settings: Settings) -> tuple[Solutions, str]:
        """The solutions, and the name in the report of how they were reached."""
        assert self._posed is not None
        _, data, task, *_ = self._posed
        start, how = None, "cold_starts"
        if self._last is not None and start_is_harmless(candidate.svm, settings):
            last, C = self._last
            found, bounds = last.as_matrix(data.n_rows), min(C, 1e100) * task.weights
            # An optimum that touches no bound stays one as the bounds grow.
            if settings.formulation != "nu_svr" and not at_bound(found, bounds).any():
                return last, "repeats"
            start, how = follow_C(found, bounds, settings.C / C), "warm_starts"
        elif not self._leads and self._is_seeded(candidate, settings):
            seed = self._share.seeds[candidate.number].result()
            if seed is not None:
                start, how = (
                    seed.start(self.fold.train, task, _num_samples(self.fold.study.X)),
                    "seeded_starts",
                )
        if start is not None:
            (solutions,) = solve(data, [task], settings, start, watch=self._share.watch)
            if _converged(solutions):
                return solutions, how
        return solve(data, [task], settings, watch=self._share.watch)[0], "cold_starts"

    def _is_seeded(self, candidate: Candidate, settings: Settings) -> bool:
        """A smaller C is as good a start as another fold, but another nu is no help."""
        first = candidate is self._path[0] or not hasattr(candidate.svm, "C")
        return first and may_seed(candidate.svm, settings, len(self.fold.train))

    def _fit(self, candidate: Candidate) -> tuple[Any, Counter[str]]:
        began = time.perf_counter()
        svm = copy.copy(candidate.svm)
        settings = self._share.allot(settings_of(svm))
        if self._blind:
            svm.n_jobs = settings.threads
        if wants_probabilities(svm):
            svm.probability = needs_probabilities(self.fold.study.scorer)
            svm.random_state = copy.deepcopy(svm.random_state)
        if self._posed is None:
            self._posed = self._pose(copy.copy(svm), settings)
        attributes, data, task, _, table_bytes = self._posed
        vars(svm).update(attributes)
        if settings.formulation == "nu_svc":
            check_feasible(task, settings.nu)
        left = settings.cache_share - table_bytes / settings.cache_bytes
        settings = settings._replace(cache_share=max(left, 1e-9))

        solutions, how = self._solve(candidate, settings)
        self._last = (solutions, svm.C) if hasattr(svm, "C") and _converged(solutions) else None
        report = svm.fit_report_ = conclude(data, task, settings, solutions)
        svm._adopt(data, task, settings, solutions)
        report["seconds"] = time.perf_counter() - began
        if self._leads and _converged(solutions) and self._is_seeded(candidate, settings):
            seed = seed_of(svm, data, task, solutions, self.fold.train)
            self._share.seeds[candidate.number].set_result(seed)
        work = Counter({how: 1})
        if how != "repeats":
            work.update({name: report[name] for name in ("n_iter", "kernel_evaluations")})
        return svm, work
