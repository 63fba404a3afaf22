"""Runs one job in this process: its chains side by side on threads, inside one cache_size."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import scipy.sparse as sp
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.model_selection._validation import _fit_and_score
from sklearn.utils.validation import _num_samples

from svmcache._config import Settings, settings_of
from svmcache.search import _gram
from svmcache.search._chain import Chain, Share, failure
from svmcache.search._fold import Fold
from svmcache.search._plan import Job, Outcome, Study
from svmcache.search._seeds import Seeds

Record = Callable[[int, int, Outcome], None]  # takes a candidate's number and a fold's


class _Stopped(BaseException):
    """Ends a lane after an error or Ctrl-C elsewhere. It is no failure of a fit."""


def _lane_bytes(X: Any) -> float:
    """What one more solve at a time costs beside its cache: copies of the rows, and a block."""
    rows = _num_samples(X)
    values = 1.5 * X.nnz if sp.issparse(X) else getattr(X, "size", rows * 100)
    return 32 * values + 200 * rows + min(rows, 4096) ** 2


class _Lanes:
    """Whole solves on separate threads never wait for each other, as threads in one solve do."""

    def __init__(self, job: Job, threads: int, record: Record) -> None:
        self._job, self._record = job, record
        svms = [settings_of(path[0].svm) for path in job.paths]
        self._threads = max(threads, min(settings.threads for settings in svms))
        self._cache_bytes = min(settings.cache_bytes for settings in svms)
        self._unfinished = len(job.paths) * len(job.folds)
        self._width, self._extra_bytes = 0, 0.0
        self._running: set[Future[None]] = set()
        self._stopped = False
        self.turn = threading.RLock()

    def _choose_width(self, X: Any) -> None:
        self._width = 1
        if not self._job.calls_python:
            each = _lane_bytes(X)
            affordable = 1 + int(self._cache_bytes / 2 / each)
            self._width = min(self._threads, self._unfinished, affordable)
            self._extra_bytes = (self._width - 1) * each

    def _allot(self, settings: Settings) -> Settings:
        self._watch()
        return settings._replace(
            threads=self._threads // min(self._width, self._unfinished),
            cache_share=(1 - self._extra_bytes / settings.cache_bytes) / self._width,
        )

    def _watch(self, _: object = None) -> None:
        if self._stopped:
            raise _Stopped

    def _walk(self, chain: Chain, config: dict[str, Any]) -> None:
        try:
            with config_context(**config):
                for number, outcome in chain:
                    with self.turn:
                        self._record(number, chain.fold.number, outcome)
        finally:
            chain.release()
        with self.turn:
            self._unfinished -= 1

    def _wait_until(self, most: int) -> None:
        while len(self._running) > most:
            done, self._running = wait(self._running, return_when=FIRST_COMPLETED)
            for future in done:
                future.result()

    def _open(self, study: Study, number: int) -> Fold | None:
        with self.turn:
            try:
                return Fold(study, self._job, number, self.turn)
            except Exception:
                for path in self._job.paths:
                    for candidate in path:
                        self._record(candidate.number, number, failure(study, 0.0))
                self._unfinished -= len(self._job.paths)
                return None

    def run(self, study: Study) -> None:
        seeds: Seeds = {each.number: Future() for path in self._job.paths for each in path}
        share = Share(self._allot, self._watch, seeds)
        pool = ThreadPoolExecutor(self._threads, "svmcache-search")
        try:
            for number in self._job.folds:
                if (fold := self._open(study, number)) is None:
                    continue
                if leads := not self._width:
                    self._choose_width(fold.X)
                for path in self._job.paths:
                    walk = (Chain(fold, path, share, leads), get_config())
                    if self._width == 1:
                        self._walk(*walk)
                    else:
                        self._wait_until(self._width - 1)
                        self._running.add(pool.submit(copy_context().run, self._walk, *walk))
            self._wait_until(0)
        finally:
            self._stopped = True
            pool.shutdown()


def _run_on_table(study: Study, job: Job, threads: int, record: Record) -> None:
    began = time.perf_counter()
    study, job = _gram.for_all_folds(study, job)
    seconds_a_fit = (time.perf_counter() - began) / len(job.folds) / len(job.paths[0])

    def charge(number: int, fold: int, outcome: Outcome) -> None:
        record(number, fold, outcome | {"fit_time": outcome["fit_time"] + seconds_a_fit})

    _Lanes(job, threads, charge).run(study)


def run_job(study: Study, job: Job, threads: int, record: Record) -> None:
    """Fit and score all of a job, on the estimators' threads or on `threads` if that is more."""
    if job.plain:
        _run_plain(study, job, record)
        return
    others = []
    for path in job.paths:
        if _gram.suits_all_folds(study, single := replace(job, paths=[path])):
            _run_on_table(study, single, threads, record)
        else:
            others.append(path)
    if others:
        _Lanes(replace(job, paths=others), threads, record).run(study)


def _run_plain(study: Study, job: Job, record: Record) -> None:
    for number in job.folds:
        train, test = study.splits[number]
        outcome = _fit_and_score(
            clone(job.first.estimator),
            study.X,
            study.y,
            scorer=study.scorer,
            train=train,
            test=test,
            verbose=0,
            parameters=None,
            fit_params=study.fit_params,
            score_params=study.score_params,
            return_train_score=study.return_train_score,
            return_times=True,
            error_score=study.error_score,
        )
        record(job.first.number, number, outcome)
