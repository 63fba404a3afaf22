"""How many threads a call may use."""

import os
from functools import lru_cache
from numbers import Integral

import joblib
from sklearn.utils._param_validation import Interval

N_JOBS_CONSTRAINT = [
    None,
    Interval(Integral, 1, None, closed="left"),
    Interval(Integral, None, -1, closed="right"),
]


@lru_cache(maxsize=8)
def _usable_cores(affinity: int) -> int:
    """Cached by the size of the affinity mask: reading container limits outlasts a small fit."""
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: negative values count back from all usable cores, as in joblib.

    None also honours OMP_NUM_THREADS, which joblib sets in its workers.
    """
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = _usable_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
    if n_jobs is not None:
        return max(1, cores + 1 + int(n_jobs))
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores
