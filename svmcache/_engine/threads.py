"""How many threads a call may use.

Other libraries are consulted only once they are imported: until then they have set no limit.
"""

import ctypes
import math
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

_PRODUCTS_FOR_ONE_THREAD = 2**19

# A container's CPU quota and its period, in cgroup v2 and v1.
_QUOTA_FILES = (
    ["/sys/fs/cgroup/cpu.max"],
    ["/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"],
)


def _read(path: str) -> str:
    with suppress(OSError), open(path, encoding="latin-1") as file:
        return file.read()
    return ""


def _as_limit(text: str) -> int:
    """A positive number, or else no limit."""
    return (int(text) if text.strip().isdecimal() else 0) or sys.maxsize


def _omp_num_threads() -> int:
    text = os.environ.get("OMP_NUM_THREADS", "")
    # A local Dask cluster overwrites this process's variable with its workers' value, and sets
    # the one below with it. Only Linux remembers what the process started with.
    if "distributed" in sys.modules and "MALLOC_TRIM_THRESHOLD_" in os.environ:
        started_with = "\0" + _read("/proc/self/environ")
        text = started_with.partition("\0OMP_NUM_THREADS=")[2].partition("\0")[0]
    return _as_limit(text.partition(",")[0])


# Read once, as OpenMP does: a later value is meant for child processes.
_OMP_NUM_THREADS = _omp_num_threads()


@cache
def _most_cores() -> int:
    """Cached, since reading a container's limit outlasts a small fit."""
    cores = min(os.cpu_count() or 1, _as_limit(os.environ.get("LOKY_MAX_CPU_COUNT", "")))
    for paths in _QUOTA_FILES:
        fields = " ".join(map(_read, paths)).split()
        if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
            return min(cores, math.ceil(int(fields[0]) / int(fields[1])))
    return cores


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return min(_most_cores(), len(os.sched_getaffinity(0)))
    if sys.platform == "win32":
        own, whole, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        ctypes.windll.kernel32.GetProcessAffinityMask(
            this_process, *map(ctypes.byref, (own, whole))
        )
        if own.value != whole.value:  # a full mask shows only one group of at most 64 processors
            return min(_most_cores(), own.value.bit_count())
    return _most_cores()


def _imported(module: str, name: str) -> Any:
    """None unless the module is imported, and has got as far as that name."""
    return getattr(sys.modules.get(module), name, None)


def _in_shared_worker() -> bool:
    """Whether this is a joblib or Dask task that was not told its share of the cores."""
    if get_worker := _imported("distributed", "get_worker"):
        try:
            get_worker()
        except ValueError:
            pass
        else:
            return True
    get_active_backend = _imported("joblib.parallel", "get_active_backend")
    depth = get_active_backend()[0].nesting_level if get_active_backend else 0
    if not depth:
        return False
    # Only loky gives each worker its share, in OMP_NUM_THREADS.
    process = _imported("multiprocessing", "current_process")
    in_loky = process and process().name.startswith("LokyProcess")
    return not (in_loky and depth == 1 and threading.current_thread() is threading.main_thread())


@cache
def _native_pools() -> list[Any]:
    """The BLAS and OpenMP libraries. Cached, since finding them takes milliseconds."""
    return sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers


def _within_threadpool_limits(threads: int) -> int:
    """`threadpool_limits` lowers every pool. One low pool is only that library's own setting."""
    if not _imported("threadpoolctl", "ThreadpoolController"):
        return threads
    widest = 0
    for pool in _native_pools():
        widest = max(widest, pool.num_threads or 0)
        if widest >= threads:
            return threads
    return widest or threads


def thread_count(n_jobs: int | None, products: float = math.inf) -> int:
    """Resolve `n_jobs`: negative values count back from all usable cores, as in joblib.

    None also honours OMP_NUM_THREADS and `threadpool_limits`, and leaves other workers their cores.
    Work of few `products` gets one thread, since it would end before the limits were looked up.
    """
    if products < _PRODUCTS_FOR_ONE_THREAD:
        return 1
    if n_jobs is not None:
        return int(n_jobs) if n_jobs > 0 else max(1, _usable_cores() + 1 + int(n_jobs))
    threads = min(_usable_cores(), _OMP_NUM_THREADS)
    if threads == 1 or _in_shared_worker():
        return 1
    return _within_threadpool_limits(threads)
