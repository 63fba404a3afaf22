"""Spreads a search's jobs over joblib's workers, or keeps them here where threads do better."""

import math
import pickle
from dataclasses import replace
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from svmcache.search._plan import Job, Outcome, Search
from svmcache.search._threads import Record, run_job

# Dask warns of a task above 10 MB.
_PIECE_BYTES = 2**23


def _divide(jobs: list[Job], workers: int) -> list[Job]:
    """A path a task, except that earlier steps are refitted only to give every worker a task."""
    spare = math.ceil(workers / sum(len(job.folds) for job in jobs))
    tasks = []
    for job in jobs:
        pieces = min(spare, len(job.paths)) if job.has_steps else len(job.paths)
        tasks += [
            replace(job, paths=job.paths[piece::pieces], folds=range(fold, fold + 1))
            for piece in range(pieces)
            for fold in job.folds
        ]
    return tasks


def _run_task(search: Search, job: Job) -> list[tuple[int, int, Outcome]]:
    records = []
    run_job(search, job, 1, lambda *record: records.append(record))
    return records


def _unpickle(*pieces: bytes) -> Search:
    return pickle.loads(b"".join(pieces))


def _publish(client: Any, search: Search) -> Any:
    """Put the data on a Dask cluster as a task's result, which each worker fetches once.

    Scattered data would be lost for good with the worker that held it.
    """
    import cloudpickle  # comes with Dask

    pickled = cloudpickle.dumps(search)
    pieces = [
        client.submit(bytes, pickled[start : start + _PIECE_BYTES], pure=False)
        for start in range(0, len(pickled), _PIECE_BYTES)
    ]
    return client.submit(_unpickle, *pieces, pure=False)


def spread(
    search: Search, jobs: list[Job], n_jobs: int | None, pre_dispatch: Any, record: Record
) -> None:
    """Call `record` once for each fit, in any order."""
    backend, _ = get_active_backend(prefer="threads")
    client = getattr(backend, "client", None)
    workers = max(effective_n_jobs(n_jobs), 1)
    # Starting processes outlasts many a search, and pays only where Python does much of the work.
    threads_do = (
        isinstance(backend, ThreadingBackend) and len(jobs) == 1 and not jobs[0].calls_python
    )
    if threads_do or (workers == 1 and (client is None or n_jobs == 1)):
        for job in jobs:
            run_job(search, job, workers, record)
        return
    shared = search if client is None else _publish(client, search)
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    parallel = Parallel(n_jobs, pre_dispatch=pre_dispatch, batch_size=1, return_as=return_as)
    for records in parallel(delayed(_run_task)(shared, task) for task in _divide(jobs, workers)):
        for each in records:
            record(*each)
