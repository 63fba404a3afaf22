"""A real Dask cluster of processes on loopback, for the tests that need one."""

from contextlib import contextmanager

import pytest


@contextmanager
def local_cluster(n_workers=2):
    """Yield a client of single-threaded workers on 127.0.0.1; skip the test without Dask.

    The client is not made the default one. A worker that dies is replaced by its nanny.
    """
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
