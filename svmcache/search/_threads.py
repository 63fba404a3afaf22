"""Runs one job in this process: its paths side by side on threads, inside one cache_size."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace
from typing import Any

from sklearn import config_context, get_config

from svmcache._engine.bridge import STOP
from svmcache._engine.reports import Settings
from svmcache._engine.rows import count_rows
from svmcache.search._fold import Fold
from svmcache.search._path import failure, walk
from svmcache.search._plan import Job, Outcome, Path, Search
from svmcache.search._tables import for_all_folds

Record = Callable[[int, int, Outcome], None]  # takes a candidate's number and a fold's


def _solve_bytes(X: Any) -> float:
    """What one more solve at a time costs beside its cache: copies of the rows, and a block."""
    rows = count_rows(X)
    values = 1.5 * X.nnz if hasattr(X, "nnz") else getattr(X, "size", rows * 100)
    return 32 * values + 200 * rows + min(rows, 4096) ** 2


class _Runner:
    """Whole solves on separate threads never wait for each other, as threads in one solve do."""

    def __init__(self, job: Job, threads: int, record: Record, shared_seconds: float = 0) -> None:
        self._job = job
        self._record = record
        self._threads = threads
        self._shared_seconds = shared_seconds
        self._unfinished = len(job.paths) * len(job.folds)
        self._width, self._extra_bytes = 1, 0.0
        self._running: set[Future[None]] = set()
        self._stop, self._lock = threading.Event(), threading.RLock()

    def _choose_width(self, X: Any) -> None:
        svms = [path[0].svm.solver_settings() for path in self._job.paths]
        self._threads = max(self._threads, min(settings.threads for settings in svms))
        if not self._job.calls_python:
            affordable = 1 + int(
                min(settings.cache_bytes for settings in svms) / 2 / _solve_bytes(X)
            )
            self._width = min(self._threads, self._unfinished, affordable)
            self._extra_bytes = (self._width - 1) * _solve_bytes(X)

    def _allot(self, settings: Settings) -> Settings:
        if self._stop.is_set():
            raise KeyboardInterrupt
        return settings._replace(
            threads=self._threads // min(self._width, self._unfinished),
            cache_share=(1 - self._extra_bytes / settings.cache_bytes) / self._width,
        )

    def _walk(self, fold: Fold, path: Path, config: dict[str, Any]) -> None:
        with config_context(**config):
            for number, outcome in walk(fold, path, None if self._job.plain else self._allot):
                outcome["fit_time"] += self._shared_seconds
                with self._lock:
                    self._record(number, fold.number, outcome)
        with self._lock:
            self._unfinished -= 1

    def _wait_until(self, most: int) -> None:
        while len(self._running) > most:
            # On Windows, Ctrl-C does not end a wait.
            done, self._running = wait(self._running, 0.05, FIRST_COMPLETED)
            for future in done:
                future.result()

    def _open(self, search: Search, number: int) -> Fold | None:
        with self._lock:
            try:
                return Fold(search, self._job, number, self._lock)
            except Exception:
                for path in self._job.paths:
                    for candidate in path:
                        self._record(candidate.number, number, failure(search, 0.0))
                self._unfinished -= len(self._job.paths)
                return None

    def run(self, search: Search) -> None:
        pool = None
        try:
            for number in self._job.folds:
                if (fold := self._open(search, number)) is None:
                    continue
                if pool is None and not self._job.plain:
                    self._choose_width(fold.X)
                    pool = ThreadPoolExecutor(self._width, "svmcache-search")
                for path in self._job.paths:
                    if pool is None or self._width == 1:
                        self._walk(fold, path, get_config())
                        continue
                    self._wait_until(self._width - 1)
                    (context := copy_context()).run(STOP.set, self._stop)
                    self._running.add(
                        pool.submit(context.run, self._walk, fold, path, get_config())
                    )
            self._wait_until(0)
        finally:
            self._stop.set()
            if pool is not None:
                pool.shutdown()


def run_job(search: Search, job: Job, threads: int, record: Record) -> None:
    """Fit and score all of a job, on the estimators' threads or on `threads` if that is more."""
    others = []
    for path in job.paths:
        began = time.perf_counter()
        if not job.plain and (tabled := for_all_folds(search, replace(job, paths=[path]))):
            seconds_a_fit = (time.perf_counter() - began) / len(job.folds) / len(path)
            _Runner(tabled[1], threads, record, seconds_a_fit).run(tabled[0])
        else:
            others.append(path)
    if others:
        _Runner(replace(job, paths=others), threads, record).run(search)
