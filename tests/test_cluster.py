"""Fits on Dask arrays, on a real cluster of processes."""

import contextvars
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from clusters import local_cluster
from numpy.testing import assert_allclose, assert_array_equal
from samples import (
    ESTIMATORS,
    assert_optimal,
    curved,
    problem_for,
    raw_numbers_and_one_hot_columns,
    values,
)
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from svmcache import SVC, SVR, LinearSVC, LinearSVR, NuSVC
from svmcache._engine import core
from svmcache._engine.bridge import Matrix
from svmcache._engine.kernels import Kernel
from svmcache.momentum import MomentumSVR

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

ROWS = 12_000  # too many to be brought to the coordinator


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2)
    with cluster.as_current():
        yield cluster


def spread(client, X, sizes=(0.3, 0, 0.45, 0.25)):
    """Uneven chunks, one of them empty, on each worker in turn. They cannot be computed again."""
    ends, workers = (
        (np.cumsum([0, *sizes]) * X.shape[0]).round().astype(int),
        list(client.nthreads()),
    )
    chunks = [X[start:end] for start, end in pairwise(ends)]
    futures = [
        client.scatter([chunk], workers=[workers[at // 2 % 2]], hash=False)[0]
        for at, chunk in enumerate(chunks)
    ]
    arrays = {("spread-" + futures[0].key, at, 0): future for at, future in enumerate(futures)}
    return da.Array(
        arrays,
        "spread-" + futures[0].key,
        (tuple(np.diff(ends).tolist()), (X.shape[1],)),
        meta=X[:0],
    )


def solve_whole_up_to(monkeypatch, values):
    """Larger pairs of classes are spread over the workers."""
    monkeypatch.setattr("svmcache._cluster.pairs._MOST_VALUES", values)


def leftovers(client):
    """Actors, threads of solvers and tasks that are still on the cluster after a short wait."""
    for _ in range(100):
        on_workers = client.run(
            lambda dask_worker: (
                len(dask_worker.state.actors)
                + len(dask_worker.active_threads)
                + sum("_run" in thread.name for thread in threading.enumerate())
            )
        )
        tasks = client.run_on_scheduler(
            lambda dask_scheduler: [str(key) for key in dask_scheduler.tasks]
        )
        found = sum(on_workers.values()) + sum(
            key.startswith(("Shard", "pick", "Gathered")) for key in tasks
        )
        if not found:
            return 0
        time.sleep(0.05)
    return found


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_each_kernel_estimator_reaches_the_local_optimum(client, cls):
    X, y = problem_for(cls, ROWS)
    weights = np.random.default_rng(0).choice([0, 1, 2.5], ROWS, p=[0.02, 0.9, 0.08])
    model = cls().fit(spread(client, X), da.from_array(y, 1000), da.from_array(weights, 700))
    local = cls().fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    assert model.kernel_.gamma == pytest.approx(local.kernel_.gamma, rel=1e-12)
    assert model.fit_report_.objective == pytest.approx(local.fit_report_.objective, rel=1e-5)
    assert_allclose(values(model, X[:200]), values(local, X[:200]), atol=0.02)


@pytest.mark.parametrize("kernel", ["linear", "poly", "laplacian", "chi2", "cosine"])
def test_kernels_on_shifted_rows(client, kernel):
    X, _, y = curved(9000, 3)
    X = X + (100 if kernel == "linear" else 5)
    model = SVC(kernel=kernel, C=0.1).fit(spread(client, X), y)
    assert_optimal(model, X, y)
    assert model.kernel_.gamma == pytest.approx(clone(model).fit(X, y).kernel_.gamma)


@pytest.mark.parametrize("cls", [SVC, NuSVC])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("most_rows", [600, 3000])
def test_small_pairs_of_classes_are_solved_whole(
    client, monkeypatch, capsys, cls, kernel, most_rows
):
    """With 600 rows to a task, the large class's pairs are spread. One class has no weight."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(9).repeat([150, 100, 100, 550, 100, 120, 100, 110, 130]))
    X, weights = 50 + rng.normal(size=(len(y), 4)) + 4 * rng.normal(size=(9, 4))[y], 1.0 * (y != 4)
    solve_whole_up_to(monkeypatch, most_rows * 104)
    seen = kill_a_worker_at(monkeypatch, client, None, 0)
    options = {"nu": 0.3} if cls is NuSVC else {}
    model = cls(kernel=kernel, warm_start=True, decision_function_shape="ovo", **options)
    local = clone(model).fit(X, y, weights)
    model.set_params(verbose=True).fit(spread(client, X), y, weights)
    assert "36/36" in capsys.readouterr().err and seen.count("_solve_task") > 2
    assert model.fit_report_.objective == pytest.approx(local.fit_report_.objective, rel=1e-4)
    assert_allclose(model.decision_function(X), local.decision_function(X), rtol=0.02, atol=0.02)
    cold = model.fit_report_.n_iter
    assert model.fit(spread(client, X), y, weights).fit_report_.n_iter <= cold / 10
    assert not leftovers(client)


def one_long_pair(monkeypatch, density=1):
    """Rows and labels. The pair waits for its helper, who could otherwise come too late."""
    from svmcache._cluster.whole_fits import WholeFits

    add_up, deadline = WholeFits._add_up, time.monotonic() + 30

    def patient(self, whole, own, helpers):
        while not helpers and time.monotonic() < deadline:
            time.sleep(0.01)
        return add_up(self, whole, own, helpers)

    monkeypatch.setattr(WholeFits, "_add_up", patient)
    X, _, y = curved(30_000, 20, noise=2, density=density)
    return X, np.where(np.arange(len(y)) < 50, 2, y == y[0])


@pytest.mark.parametrize("sparse", [False, True])
def test_an_idle_worker_helps_with_a_long_pair(client, monkeypatch, sparse):
    X, y = one_long_pair(monkeypatch, 0.2 if sparse else 1)
    X = sp.csr_array(X) if sparse else X
    seen = kill_a_worker_at(monkeypatch, client, None, 0)
    model, local = SVC().fit(spread(client, X), y), SVC().fit(X, y)
    assert "_add_part" in seen and not leftovers(client)
    assert model.fit_report_.objective == pytest.approx(local.fit_report_.objective, rel=1e-6)
    assert_allclose(values(model, X[:200]), values(local, X[:200]), atol=0.02)


def test_a_worker_killed_while_one_helps_another(client, monkeypatch):
    X, y = one_long_pair(monkeypatch)
    seen = kill_a_worker_at(monkeypatch, client, "_add_part", 1)
    report = SVC().fit(da.from_array(X, 1000), y).fit_report_
    assert seen.count("describe") > 1 and not leftovers(client)
    assert report.objective == pytest.approx(SVC().fit(X, y).fit_report_.objective, rel=1e-6)


@pytest.mark.parametrize("mirrored", [0, 1, 90, 200])
@pytest.mark.parametrize("count", [2, 3, 8])
def test_the_parts_of_a_sum_make_the_whole(mirrored, count):
    from svmcache._cluster.whole_fits import _Sum

    rng = np.random.default_rng(0)
    X, order, weights = rng.normal(size=(500, 3)), rng.permutation(500), rng.normal(size=200)
    rows, columns = order[:200], np.append(order[:mirrored], order[450:])
    layout = core.Layout(Kernel("rbf", gamma=0.3), Matrix(X), len(X), False)
    parts = _Sum(False, rows, weights, columns, mirrored).split(count)
    found = np.concatenate([layout.add_terms(1, *part)[0] for part in parts])
    assert_allclose(found, rbf_kernel(X[columns], X[rows], 0.3) @ weights, atol=1e-12)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("values", ["pixels", "bits", "few of many columns"])
def test_a_helper_sums_every_kind_of_rows(values, single):
    from svmcache._cluster.shard import Shard
    from svmcache._cluster.whole_fits import _add_part, _Sum

    rng = np.random.default_rng(0)
    X = rng.integers(256, size=(300, 200)) / 255
    if values != "pixels":
        X = sp.csr_array((X > 0.9) * (1.0 if values == "bits" else X))
        X.resize(300, 200 if values == "bits" else 10**6)
    shard, weights = Shard([X], 2), rng.normal(size=100)
    shard.describe()
    part = _Sum(single, np.arange(100), weights, np.arange(50, 300), 0)
    found, count = _add_part(shard, Kernel("rbf", gamma=0.03), part)
    expected = rbf_kernel(X[50:], X[:100], 0.03) @ weights
    assert_allclose(found, expected, atol=1e-5 if single else 1e-12)
    assert count == 250 * 100


def test_a_linear_kernel_on_raw_columns_keeps_its_weights(client):
    X, y = load_wine(return_X_y=True)
    X[:, -1] *= 1e5
    model = SVC(kernel="linear", C=100, decision_function_shape="ovo")
    local = clone(model).fit(X, y)
    assert local.to_model().weights is not None
    model.fit(spread(client, X), y)
    assert_allclose(model.decision_function(X), local.decision_function(X), atol=0.02)


def test_a_warm_start_that_knows_none_of_a_tasks_rows(client):
    X, score, _ = curved(600)
    y = np.r_[np.arange(60) % 6, np.digitize(score[60:], [0, 0.5, 1, 1.5, 2])]
    model = SVC(warm_start=True).fit(X[:60], y[:60])
    y[:60] = 0
    assert_optimal(model.fit(spread(client, X), y), X, y)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("bits", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sparse_chunks_of_one_class_each_with_probabilities(client, monkeypatch, bits, whole):
    if not whole:
        solve_whole_up_to(monkeypatch, 1)
    X, score, _ = curved(ROWS, 60, density=0.1)
    order = score.argsort()
    X = sp.csr_array(X[order] > 0 if bits else X[order], dtype=np.float32)
    y = np.array(["a", "b", "c"]).repeat([3600, 5400, 3000])
    model = SVC(probability=True, random_state=0, class_weight="balanced", cache_size=20)
    local = clone(model).fit(X, y)
    assert_optimal(model.fit(spread(client, X), y), X, y)
    assert_allclose(model.predict_proba(X[::50]), local.predict_proba(X[::50]), atol=0.05)


def test_any_chunking_and_a_far_row(client):
    X, score, _ = curved(5000)
    X[4321] *= 1e7
    keep = np.arange(5000) % 7 != 0
    unknown_sizes = da.from_array(X, (900, 3))[da.from_array(keep, 900)]
    assert_optimal(SVR(gamma=0.2).fit(unknown_sizes, score[keep]), X[keep], score[keep])
    assert_optimal(SVR(gamma=0.2).fit(da.from_array(X[:30], 1), score[:30]), X[:30], score[:30])


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        LinearSVC(loss="hinge", class_weight="balanced"),
        LinearSVC(penalty="l1", C=0.01),
        LinearSVC(multi_class="crammer_singer", penalize_intercept=False),
        LinearSVR(epsilon=0.1, penalize_intercept=False),
        LinearSVR(loss="squared_epsilon_insensitive"),
    ],
    ids=str,
)
@pytest.mark.parametrize("sparse", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_linear_estimators(client, model, sparse):
    X, score, _ = curved(600, 300 if sparse else 6, density=0.01 if sparse else 1)
    X = sp.csr_array(X) if sparse else X
    y = score if isinstance(model, LinearSVR) else np.digitize(score, [0.5, 1.5])
    model = clone(model).set_params(C=0.1 if sparse else model.C)
    found = clone(model).fit(spread(client, X), y).fit_report_
    assert found.status == "converged"
    assert found.objective == pytest.approx(clone(model).fit(X, y).fit_report_.objective, rel=2e-4)


@pytest.mark.parametrize(
    "model", [LinearSVC(), LinearSVC(multi_class="crammer_singer", C=0.01, tol=0.01)], ids=str
)
def test_raw_numbers_beside_many_one_hot_columns(client, model):
    X, y = raw_numbers_and_one_hot_columns(600)
    found = clone(model).fit(spread(client, X), y).fit_report_
    assert found.status == "converged"
    local = clone(model).fit(X, y).fit_report_
    assert found.objective == pytest.approx(local.objective, rel=2 * model.tol)


def test_a_linear_fit_on_chunks_that_are_read_in_place(client):
    X, _, y = curved(240_000, 3)
    model = LinearSVC(warm_start=True).fit(spread(client, X, [0.25] * 4), y)
    assert_allclose(model.coef_, LinearSVC().fit(X, y).coef_, atol=1e-3)
    assert model.fit(spread(client, X), y).n_iter_ == 0


@pytest.mark.parametrize(
    "model", [SVC(probability=True), SVR(), LinearSVC(), LinearSVR(), MomentumSVR()], ids=str
)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_predictions_are_lazy(client, model, container):
    X, score, _ = curved(300)
    X, y = container(X), np.digitize(score, [0.5, 1.5])
    model.fit(X, y if "SVR" in str(model) else y.astype(str))
    for name in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, name):
            lazy, expected = getattr(model, name)(spread(client, X)), getattr(model, name)(X)
            assert (type(lazy), lazy.shape, lazy.dtype) == (
                da.Array,
                expected.shape,
                expected.dtype,
            )
            found = client.compute(lazy).result()
            check = assert_allclose if expected.dtype.kind == "f" else assert_array_equal
            check(found, expected)
    with pytest.raises(ValueError, match="features"):
        model.predict(da.zeros((5, 7)))


@pytest.mark.parametrize("cls", [SVC, LinearSVC])
def test_bad_input_leaves_the_estimator_and_the_cluster_as_they_were(client, cls):
    X, _, y = curved(600)
    model = cls().fit(X, y)
    before, spoilt = model.decision_function(X), X.copy()
    spoilt[500, 1] = np.nan
    for rows, labels, message in [
        (spread(client, spoilt), y, "NaN"),
        (spread(client, X), y[1:], "inconsistent numbers"),
        (spread(client, X), 0 * y, "classes"),
        (da.zeros((0, 4)), y[:0], "must have rows"),
        (da.zeros(600), y, "2D"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(rows, labels)
    assert_array_equal(model.decision_function(X), before)
    assert not leftovers(client)


@pytest.mark.parametrize("kernel", ["precomputed", np.dot])
def test_kernels_that_need_all_rows_are_refused(client, kernel):
    with pytest.raises(ValueError, match="cannot be fitted on a Dask cluster"):
        SVC(kernel=kernel).fit(da.eye(4, chunks=2), [0, 1, 0, 1])


SLOW = [SVC(C=1000, gamma=1), LinearSVC(loss="hinge", tol=1e-12, C=100)]


@pytest.mark.parametrize("model", SLOW, ids=str)
def test_max_time_and_ctrl_c(client, model, capsys):
    X, _, y = curved(150_000, 20, noise=2)
    rows = spread(client, X)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = clone(model).set_params(max_time=0.05, verbose=True).fit(rows, y)
    assert "%" in capsys.readouterr().err
    before = model.decision_function(X[:5])
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        while True:
            clone(model).set_params(max_time=None).fit(rows, y)
    assert_array_equal(model.decision_function(X[:5]), before)
    assert not leftovers(client)
    assert client.compute(rows[-1]).result().tolist() == X[-1].tolist()


def test_ctrl_c_ends_the_pairs_that_workers_are_solving(client):
    X = curved(150_000, 20)[0]
    rows, y = spread(client, X), np.random.default_rng(0).integers(4, size=len(X))
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        SVC(C=1000).fit(rows, y)  # which would take hours
    assert not leftovers(client)
    assert SVC().fit(spread(client, X[:90]), y[:90]).fit_report_.status == "converged"


def kill_a_worker_at(monkeypatch, client, name, count):
    """Kill a worker when a function of this name is about to be sent for the `count`-th time.

    Return the list of the names sent, which grows.
    """
    from svmcache._cluster.workers import DaskRows

    call, seen, pids = DaskRows.call, [], client.run(os.getpid)

    def deadly(self, function, *arguments):
        seen.append(function.__name__)
        if function.__name__ == name and seen.count(name) == count:
            os.kill(pids[self._addresses[-1]], signal.SIGKILL)
        return call(self, function, *arguments)

    monkeypatch.setattr(DaskRows, "call", deadly)
    return seen


def test_a_killed_worker_costs_time_and_not_the_answer(client, monkeypatch):
    X, score, _ = curved(2 * ROWS)
    y = np.digitize(score, [0.5, 1.5])
    kill_a_worker_at(monkeypatch, client, "_solve_task", 2)
    assert_optimal(SVC().fit(da.from_array(X, 1000), y), X, y)
    client.wait_for_workers(2)
    solve_whole_up_to(monkeypatch, 1)
    seen = kill_a_worker_at(monkeypatch, client, "update", 5)
    assert_optimal(SVC(shrinking=False).fit(da.from_array(X, 1000), y), X, y)
    assert seen.count("describe") > 1
    client.wait_for_workers(2)
    seen = kill_a_worker_at(monkeypatch, client, "_resume", 4)
    assert_allclose(
        LinearSVC().fit(da.from_array(X, 1000), y).coef_, LinearSVC().fit(X, y).coef_, atol=1e-3
    )
    assert seen.count("describe") > 1
    assert not leftovers(client)


def test_an_actor_that_dask_already_knows_to_be_lost(client):
    from svmcache._cluster.shard import Shard
    from svmcache._cluster.workers import DaskRows, WorkerLostError

    with DaskRows(spread(client, curved(100)[0]), client, None) as rows:
        client.cancel(rows._futures)
        with pytest.raises(WorkerLostError):
            rows.call_all(Shard.numbers)
    assert not leftovers(client)


def test_rows_can_be_placed_by_a_thread_that_has_no_client(client):
    """As after a loss, which any of the solver's threads may be the first to see."""
    from svmcache._cluster.workers import DaskRows

    X = curved(100)[0]

    def fetch():
        with DaskRows(da.from_array(X, 30), client, None) as rows:
            return rows[np.arange(100)]

    with ThreadPoolExecutor(1) as pool:
        assert_array_equal(pool.submit(contextvars.Context().run, fetch).result(), X)


@pytest.mark.parametrize(("n_classes", "call"), [(2, "_on_rows"), (6, "_solve_task")])
def test_rows_that_cannot_be_computed_again(client, monkeypatch, n_classes, call):
    X, y = curved(ROWS)[0], np.arange(ROWS) % n_classes
    kill_a_worker_at(monkeypatch, client, call, 4)
    with pytest.raises(ConnectionError, match="cannot be computed again"):
        SVC().fit(spread(client, X), y)
    assert not leftovers(client)
