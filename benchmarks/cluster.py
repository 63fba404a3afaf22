"""One fit on a local Dask cluster of one-thread workers, beside the same fit on one thread."""

import argparse
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from harness import figure, machine, markdown, median_seconds, seconds_of
from sklearn.base import clone
from workloads import LARGE, Workload, generated

import svmcache
from svmcache._cluster.workers import DaskRows

WORKLOADS = {
    **{
        f"{rows:,} rows": replace(LARGE["million"], source=generated(rows, 20, n_informative=10))
        for rows in (30_000, 100_000, 300_000)
    },
    "million": LARGE["million"],
    "covtype-7": LARGE["covtype-7"],
    "fashion-full": LARGE["fashion-full"],
    "60 classes": Workload(generated(60_000, 30, n_informative=20, n_classes=60), "dense"),
    "linear": Workload(generated(5_000_000, 50), "dense", "LinearSVC"),
}
CHUNKS = 8
REPEATS, LONG_FIT_SECONDS = 5, 15  # a longer local fit runs once
# What the projection assumes: a network of 10 Gbit/s, and workers of one thread.
BYTES_A_SECOND, PROJECTED_WORKERS = 1.25e9, (8, 64)


@dataclass
class Traffic:
    """The calls of one fit. Sizes are those of the arrays in them."""

    trips: int = 0
    rounds: int = 0
    round_bytes: list[int] = field(default_factory=list)
    to_each: float = 0  # bytes that every worker gets, however many there are
    shared: float = 0  # bytes that are divided among the workers
    waiting: float = 0  # seconds in which some worker had a call


def size_of(value: Any) -> int:
    buffers: list[Any] = []
    return len(pickle.dumps(value, 5, buffer_callback=buffers.append)) + sum(
        each.raw().nbytes for each in buffers
    )


@contextmanager
def recorded() -> Iterator[Traffic]:
    traffic, call, lock = Traffic(), DaskRows.call, threading.Lock()
    in_flight, since = 0, 0.0

    def record(rows: DaskRows, function: Any, arguments: dict[int, Any], *rest: Any) -> Any:
        nonlocal in_flight, since
        with lock:
            since, in_flight = since if in_flight else time.perf_counter(), in_flight + 1
        results = call(rows, function, arguments, *rest)
        size = size_of((arguments, results))
        terms = [each for each in next(iter(arguments.values())) if hasattr(each, "recurs")]
        common = size / len(arguments) if function.__name__ == "_resume" else size_of(terms)
        with lock:
            in_flight -= 1
            traffic.waiting += 0 if in_flight else time.perf_counter() - since
            traffic.trips += 1
            traffic.to_each += common
            traffic.shared += size - common * len(arguments)
            if function.__name__ in ("update", "_resume"):
                traffic.rounds += 1
                traffic.round_bytes.append(size)
        return results

    with patch.object(DaskRows, "call", record):
        yield traffic


def nothing(shard: Any) -> None:
    pass


def on_cluster(model: Any, X: Any, y: Any, workers: int) -> tuple[float, Traffic, float]:
    """Return the seconds of the fit, its traffic, and the seconds of an empty call."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        addresses, parts = list(client.nthreads()), np.array_split(X, CHUNKS)
        futures = {
            ("rows", at, 0): client.scatter([part], workers=[addresses[at % workers]], hash=False)[
                0
            ]
            for at, part in enumerate(parts)
        }
        rows = da.Array(futures, "rows", (tuple(map(len, parts)), (X.shape[1],)), X.dtype)
        rows = rows.map_blocks(np.copy).persist()  # as if the workers had read or computed them
        del futures
        wait(rows)
        with DaskRows(rows, client, None) as placed:  # which also imports svmcache there
            trip = median_seconds(lambda: placed.call_all(nothing), 0.1)
        with recorded() as traffic:
            return seconds_of(lambda: model.fit(rows, y)), traffic, trip


def run_each(name: str, model: Any, X: Any, y: Any) -> list[tuple[Any, ...]]:
    """On one thread, on one worker and on two. Each result begins with its seconds."""
    local = clone(model).set_params(n_jobs=1).fit(X, y).fit_report_
    runs: list[tuple[Any, ...]] = [(local.seconds,)]
    for workers in (1, 2):
        runs.append(on_cluster(model, X, y, workers))
        report = model.fit_report_
        if report.status != "converged" or abs(report.objective / local.objective - 1) > 1e-4:
            raise SystemExit(f"{name}: the cluster gave {report}, and one machine {local}.")
    return runs


def projected(seconds: float, traffic: Traffic, trip: float, workers: int) -> float:
    """From a fit on one worker: only the workers' share of the time is divided."""
    parallel = traffic.waiting - traffic.trips * trip
    network = (traffic.to_each * workers + traffic.shared) / BYTES_A_SECOND
    return (
        seconds - parallel + parallel / workers + network + traffic.trips * trip * (workers - 1) / 2
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    times, counts = [], []
    for name in options.only:
        workload = WORKLOADS[name]
        X, y = workload.load(options.data)
        model = getattr(svmcache, workload.estimator)(**workload.params)
        repeats = [run_each(name, model, X, y)]
        while len(repeats) < REPEATS and repeats[0][0][0] < LONG_FIT_SECONDS:
            repeats.append(run_each(name, model, X, y))
        (local,), (one, alone, trip), (two, traffic, _) = (
            sorted(runs, key=lambda run: run[0])[len(runs) // 2]
            for runs in zip(*repeats, strict=True)
        )
        times.append(
            [
                name,
                *map(figure, (local, one, two)),
                f"{one / local:.2f}",
                f"{local / two:.2f}",
            ]
        )
        if not traffic.rounds:  # every pair of classes was solved whole
            continue
        counts.append(
            [
                name,
                f"{traffic.rounds:,}",
                figure(np.median(traffic.round_bytes) / 1e3),
                figure(max(traffic.round_bytes) / 1e3),
                figure((traffic.shared + 2 * traffic.to_each) / 1e6),
                figure(one - alone.waiting),
                figure(1e3 * trip),
                *(figure(projected(one, alone, trip, count)) for count in PROJECTED_WORKERS),
            ]
        )
    print(machine("distributed"), end="\n\n")
    print(
        markdown(
            [
                "workload",
                "one thread, s",
                "one worker, s",
                "two workers, s",
                "one worker / one thread",
                "speed-up of two",
            ],
            times,
        ),
        end="\n\n",
    )
    header = [
        "workload",
        "rounds",
        "median round, kB",
        "largest round, kB",
        "whole fit, MB",
        "serial, s",
        "empty call, ms",
    ]
    print(
        markdown(
            [*header, *(f"{count} workers, projected s" for count in PROJECTED_WORKERS)], counts
        )
    )


if __name__ == "__main__":
    main()
