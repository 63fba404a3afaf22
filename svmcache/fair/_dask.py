"""Sites that live on Dask workers. Every task is pinned to a worker that holds its rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from distributed import KilledWorker, futures_of
from numpy.typing import NDArray

from svmcache._engine.rows import Indices
from svmcache.fair._sites import (
    LocalSites,
    Replies,
    Request,
    Site,
    Summary,
    site_from_shard,
    summarise,
)

# A pinned task waits for ever if its worker is gone, so the wait looks this often.
_PATIENCE_SECONDS = 0.5


class RemoteSites:
    """Each shard is a future of `(X, y)`, or a pair of futures on one worker."""

    classes: NDArray[Any]  # set by the coordinator before the first request

    def __init__(self, shards: list[Any]) -> None:
        self._shards = shards
        self._parts = [futures_of(shard) for shard in shards]
        self._client = self._parts[0][0].client
        self._prepared: dict[int, tuple[str, Any]] = {}
        for future in chain.from_iterable(self._parts):
            if error := future.exception():  # waits for the shard, and fetches none of it
                raise error

    def summaries(self, moments: bool, curvature: bool) -> list[Summary]:
        task = partial(_summarise_all, moments, curvature)
        found = dict(self._run(task, np.arange(len(self._shards))))
        if missing := [number for number in range(len(self._shards)) if number not in found]:
            raise ValueError(f"No single worker holds both X and y of shards {missing[:10]}.")
        return [found[number] for number in range(len(found))]

    def ask(self, request: Request, chosen: Indices) -> Replies:
        found = dict(self._run(partial(_answer_all, request, self.classes), chosen))
        sites = sorted(found)
        return Replies(
            np.array(sites, np.intp),
            np.array([found[number][0] for number in sites]),
            np.concatenate([np.empty(0), *(found[number][1] for number in sites)]),
        )

    def _run(self, task: Callable[..., list[Any]], chosen: Indices) -> Iterator[tuple[int, Any]]:
        """Run one task on each worker, and yield (site, result) for each site that is not lost."""
        batches = self._place(chosen.tolist())
        futures = {
            worker: self._submit(worker, task, numbers, [self._prepared[at][1] for at in numbers])
            for worker, numbers in batches.items()
        }
        for worker, future in futures.items():
            results = self._result(worker, future)
            if results is None:
                for number in batches[worker]:
                    del self._prepared[number]
            else:
                yield from zip(batches[worker], results, strict=True)

    def _place(self, chosen: list[int]) -> dict[str, list[int]]:
        """Group sites by a worker that holds them now. A shard that Dask rebuilds comes back."""
        holders = self._holders([part for number in chosen for part in self._parts[number]])
        batches: dict[str, list[int]] = {}
        for number in chosen:
            workers = set.intersection(*(set(holders.get(f.key, ())) for f in self._parts[number]))
            if not workers:
                continue
            if number not in self._prepared or self._prepared[number][0] not in workers:
                worker = sorted(workers)[number % len(workers)]
                site = self._submit(worker, site_from_shard, self._shards[number])
                self._prepared[number] = worker, site
            batches.setdefault(self._prepared[number][0], []).append(number)
        return batches

    def _holders(self, futures: list[Any]) -> Any:
        """Dask refuses a cancelled future, and cancels lost data at any moment."""
        while futures := [future for future in futures if not future.cancelled()]:
            try:
                return self._client.who_has(futures)
            except CancelledError:
                if not any(future.cancelled() for future in futures):
                    raise
        return {}

    def _submit(self, worker: str, task: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(task, *arguments, workers=[worker], pure=False)

    def _result(self, worker: str, future: Any) -> list[Any] | None:
        """Return None if the worker is lost. The limit grows, to let a slow transfer finish."""
        patience = _PATIENCE_SECONDS
        while True:
            try:
                return future.result(timeout=patience)
            except (CancelledError, KilledWorker):
                return None
            except TimeoutError:
                if worker not in self._client.nthreads():
                    return None
                patience *= 2 if future.done() else 1


def _summarise_all(moments: bool, curvature: bool, _: list[int], sites: list[Site]) -> list[Any]:
    return [summarise(site, moments, curvature) for site in sites]


def _answer_all(
    request: Request, classes: NDArray[Any], numbers: list[int], sites: list[Site]
) -> list[Any]:
    """Runs on one thread, since Dask owns the worker's cores."""
    local = LocalSites(dict(zip(numbers, sites, strict=True)), classes, 1)
    replies = (local.ask(request, np.array([number])) for number in numbers)
    return [(reply.losses[0], reply.vectors) for reply in replies]
