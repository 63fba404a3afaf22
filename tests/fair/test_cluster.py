import os
import signal
import time

import numpy as np
import pytest
import scipy.sparse as sp
from clusters import local_cluster
from numpy.testing import assert_array_equal
from samples import with_huge_columns

from svmcache.fair import FairSVC
from svmcache.fair._solvers import Coordinator

# A few rounds show what these tests ask.
pytestmark = pytest.mark.filterwarnings("ignore:q-fed")


@pytest.fixture(scope="module")
def client():
    """A cluster of this module's own, since its tests kill workers."""
    with local_cluster() as client:
        yield client


@pytest.fixture
def workers(client):
    client.wait_for_workers(2, timeout=30)
    return sorted(client.nthreads())


def make_shards():
    """Dense, sparse and single-precision sites, one of them with a single class."""
    rng = np.random.default_rng(0)
    shards = []
    for site, rows in enumerate([40, 3, 90, 25, 60]):
        X = rng.normal(site / 4, 1, (rows, 11)) * (rng.random((rows, 11)) < 0.25)
        y = np.array(["x", "y", "z"])[X[:, :3].argmax(axis=1) if site != 3 else [1] * rows]
        shards.append(([np.asarray, sp.csr_array, np.float32][site % 3](X), y))
    return shards


def scatter(client, workers, shards):
    return [
        client.scatter([shard], workers=[workers[site % 2]], hash=False)[0]
        for site, shard in enumerate(shards)
    ]


def kill_after_round(monkeypatch, client, worker, number, wait):
    """Kill the process of one of the cluster's workers, as the given round ends."""
    pid = client.run(os.getpid, workers=[worker])[worker]
    record = Coordinator._record

    def record_and_kill(self, *arguments):
        record(self, *arguments)
        if len(self.history) == number:
            os.kill(pid, signal.SIGKILL)
            while wait and worker in client.nthreads():
                time.sleep(0.01)

    monkeypatch.setattr(Coordinator, "_record", record_and_kill)


@pytest.mark.parametrize("solver", ["lbfgs", "q-fedsgd", "q-fedavg"])
def test_a_cluster_gives_the_same_bits_and_moves_no_rows(client, workers, solver):
    shards = make_shards()
    futures = scatter(client, workers, shards[:-1])
    futures.append(client.scatter(shards[-1], workers=[workers[0]], hash=False))
    options = {"alpha": 0.5, "tol": 1e-3, "rounds": 5, "groups_per_round": 4, "random_state": 1}
    remote = FairSVC(2, solver=solver, **options).fit_shards(futures)
    local = FairSVC(2, solver=solver, **options).fit_shards(shards)
    for name in "coef_", "intercept_", "classes_", "group_losses_":
        assert_array_equal(getattr(remote, name), getattr(local, name))
    assert_array_equal(remote.history_.objective, local.history_.objective)
    received = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
    assert received == dict.fromkeys(workers, 0)


def test_what_scatter_gives(client, workers):
    shards = [(X, y, 1 + np.arange(len(y)) % 3) for X, y in make_shards()]
    model = FairSVC(alpha=0.5, tol=1e-3, class_weight="balanced")
    expected = model.fit_shards(shards).coef_
    futures = [client.scatter(shard) for shard in shards[1:]]
    apart = zip(shards[0], [*workers, workers[1]], strict=True)
    first = [client.scatter(part, workers=[at], hash=False) for part, at in apart]
    assert_array_equal(model.fit_shards([first, *futures]).coef_, expected)
    assert client.who_has(first[:1])[first[0].key] == (workers[0],)
    expected = model.fit_shards([shards[0][:2]]).coef_
    assert_array_equal(model.fit_shards(client.scatter(shards[0][:2])).coef_, expected)


def test_bad_shards(client, workers):
    X, y = make_shards()[0]
    apart = [
        client.scatter(part, workers=[at], hash=False)
        for part, at in zip((X, y), workers, strict=True)
    ]
    with pytest.raises(ValueError, match="or none"):
        FairSVC().fit_shards([(apart[0], y)])
    with pytest.raises(ValueError, match="NaN"):
        FairSVC().fit_shards(scatter(client, workers, [(X * np.nan, y)]))
    with pytest.raises(ZeroDivisionError):
        FairSVC().fit_shards([client.submit(divmod, 1, 0)])


def test_a_killed_worker_is_left_out(client, workers, monkeypatch):
    futures = scatter(client, workers, make_shards())
    kill_after_round(monkeypatch, client, workers[1], 2, wait=False)
    with pytest.warns(RuntimeWarning, match=r"Sites \[1, 3\] were lost after 2 rounds"):
        model = FairSVC(solver="q-fedavg", rounds=5, random_state=0).fit_shards(futures)
    assert_array_equal(model.history_.n_groups, [5, 5, 3, 3, 3])
    assert_array_equal(np.isnan(model.group_losses_), [False, True, False, True, False])
    assert model.fit_report_.objective < model.history_.objective[2]


def test_a_shard_that_dask_rebuilds_comes_back(client, workers, monkeypatch):
    def load(shard=make_shards()[0]):  # noqa: B008
        time.sleep(0.1)
        return shard

    futures = scatter(client, workers, make_shards()[:1])
    futures.append(client.submit(load, workers=[workers[1]], allow_other_workers=True))
    kill_after_round(monkeypatch, client, workers[1], 1, wait=True)
    with pytest.warns(RuntimeWarning, match=r"Sites \[1\] were lost"):
        model = FairSVC(solver="q-fedsgd", rounds=30).fit_shards(futures)
    assert model.history_.n_groups[[0, 1, -1]].tolist() == [2, 1, 2]


def test_the_exact_solver_needs_every_site(client, workers, monkeypatch):
    futures = scatter(client, workers, make_shards())
    kill_after_round(monkeypatch, client, workers[1], 1, wait=True)
    with pytest.raises(ConnectionError, match=r"Sites \[1, 3\] were lost"):
        FairSVC().fit_shards(futures)


def test_huge_columns_give_the_model_of_one_process(client, workers):
    X, scores = with_huge_columns("codes in one row", 99999999, 200)
    shards = [(X[site::2], scores[site::2] > 0) for site in range(2)]
    remote = FairSVC().fit_shards(scatter(client, workers, shards))
    assert_array_equal(remote.coef_, FairSVC().fit_shards(shards).coef_)
