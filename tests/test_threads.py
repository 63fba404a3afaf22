"""How many threads `n_jobs=None` means, alone and inside other libraries' workers."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from clusters import local_cluster
from samples import run_python
from threadpoolctl import threadpool_limits

from svmcache._engine.threads import thread_count

CORES = joblib.cpu_count()
IMPORT = "from svmcache._engine.threads import thread_count"
DASK = "from clusters import local_cluster\nwith local_cluster(1): pass"

pytestmark = pytest.mark.skipif(CORES < 2, reason="one core cannot show a limit")


@pytest.fixture(autouse=True)
def no_limits_in_the_environment(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)


def count_after(*lines, **environment):
    script = "\n".join([*lines, "print(thread_count(None))"])
    return int(run_python("-c", script, **environment))


def in_workers(backend, **options):
    with joblib.parallel_config(backend, **options):
        return joblib.Parallel(2)(joblib.delayed(thread_count)(n) for n in (None, 3))


@pytest.mark.parametrize(
    ("text", "expected"), [("1", 1), ("1,4", 1), ("9999", CORES), ("", CORES), ("0", CORES)]
)
def test_omp_num_threads_at_start_up(text, expected):
    assert count_after(IMPORT, OMP_NUM_THREADS=text) == expected


def test_omp_num_threads_set_before_the_import():
    assert count_after("import os; os.environ['OMP_NUM_THREADS'] = '1'", IMPORT) == 1


def test_a_limit_on_blas_alone_is_not_ours():
    assert count_after("import sklearn.svm", IMPORT, OPENBLAS_NUM_THREADS="1") == CORES


@pytest.mark.parametrize("lines", [(IMPORT, DASK), (DASK, IMPORT)], ids=["before", "after"])
def test_a_closed_dask_cluster_leaves_all_cores(lines):
    pytest.importorskip("distributed")
    assert count_after(*lines) == CORES


@pytest.mark.skipif(sys.platform != "linux", reason="needs the environment at start-up")
def test_the_user_s_limit_outlives_a_dask_cluster():
    pytest.importorskip("distributed")
    assert count_after(DASK, IMPORT, OMP_NUM_THREADS="1") == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_affinity_is_read_at_each_call():
    narrow = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert count_after(IMPORT, "thread_count(None)", narrow) == 1


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_container_s_quota(files, expected):
    container = f"""
import builtins, io
def fake_open(path, *arguments, real_open=open, **options):
    if str(path).startswith("/sys/fs/cgroup/"):
        return io.StringIO({files}.get(str(path).removeprefix("/sys/fs/cgroup/"), ""))
    return real_open(path, *arguments, **options)
builtins.open = fake_open
"""
    assert count_after(container, IMPORT) == expected


def test_threadpool_limits_hold_while_they_are_open():
    before = thread_count(None)
    with threadpool_limits(1):
        assert [thread_count(n) for n in (None, -1, -999, 3)] == [1, CORES, 1, 3]
    assert thread_count(None) == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_workers_that_are_told_no_share_take_one_thread(backend):
    assert in_workers(backend) == [1, 3]


def test_loky_workers_take_their_share():
    assert in_workers("loky") == [CORES // 2, 3]
    assert in_workers("loky", inner_max_num_threads=2) == [2, 3]


def test_threads_inside_a_loky_worker_take_one_each():
    def nested():
        return joblib.Parallel(2)([joblib.delayed(thread_count)(None)])

    with joblib.parallel_config("loky", inner_max_num_threads=2):
        assert joblib.Parallel(2)([joblib.delayed(nested)()]) == [[1]]


def test_what_is_no_worker_keeps_its_threads():
    alone = thread_count(None)
    assert joblib.Parallel(1)([joblib.delayed(thread_count)(None)]) == [alone]
    with joblib.parallel_config("threading", n_jobs=2), ThreadPoolExecutor(1) as pool:
        assert thread_count(None) == pool.submit(thread_count, None).result() == alone


def test_dask_workers_in_processes_take_one_thread():
    with local_cluster(1) as client:
        assert client.submit(thread_count, None).result() == 1


def test_dask_workers_in_this_process_take_one_thread():
    distributed = pytest.importorskip("distributed")
    alone = thread_count(None)
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=quiet,
        set_as_default=False,
    ) as client:
        assert client.submit(thread_count, None).result() == 1
        assert thread_count(None) == alone
