"""Sites that live on Dask workers. Every task is pinned to a worker that holds its rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from distributed import KilledWorker

from svmcache._engine.rows import Floats, Indices
from svmcache.fair._sites import (
    Header,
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


def as_shards(futures: list[Any]) -> list[Any]:
    """Take bare futures of X and y, as one call of `scatter` gives them, for a single shard."""
    first = futures[0]
    if isinstance(first, tuple | list) or first.exception() or len(futures) not in (2, 3):
        return futures
    return [tuple(futures)] if hasattr(first.type, "shape") else futures


class RemoteSites:
    """Each shard is a future of `(X, y)`, or a tuple of futures. A site is where its X is."""

    def __init__(self, shards: list[Any]) -> None:
        self._shards = shards
        self._parts = [list(each) if isinstance(each, tuple | list) else [each] for each in shards]
        self._client = self._parts[0][0].client
        self._prepared: dict[int, tuple[str, Any]] = {}
        for future in chain.from_iterable(self._parts):
            if error := future.exception():  # waits for the shard, and fetches none of it
                raise error

    def headers(self) -> list[Header]:
        return self._from_all(_headers)

    def summaries(self, class_weight: dict[Any, float], curvature: bool) -> list[Summary]:
        self._class_weight = class_weight
        return self._from_all(partial(_summarise_all, class_weight, curvature))

    def products(self, models: Floats, features: Indices, axes: Floats) -> dict[int, Floats]:
        task = partial(_products_all, (models, features, axes), self._class_weight)
        return dict(self._run(task, np.arange(len(self._shards))))

    def _from_all(self, task: Callable[..., list[Any]]) -> list[Any]:
        found = dict(self._run(task, np.arange(len(self._shards))))
        if missing := [number for number in range(len(self._shards)) if number not in found]:
            raise ConnectionError(f"No worker holds shards {missing[:10]}.")
        return [found[number] for number in range(len(found))]

    def ask(self, request: Request, chosen: Indices) -> Replies:
        found = dict(self._run(partial(_answer_all, request, self._class_weight), chosen))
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
            places = [set(holders.get(part.key, ())) for part in self._parts[number]]
            if not all(places):
                continue
            # Where the parts lie apart, Dask brings the labels and weights to the rows.
            workers = set.intersection(*places) or places[0]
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


def _headers(_: list[int], sites: list[Site]) -> list[Header]:
    return [site.header for site in sites]


def _summarise_all(
    class_weight: dict[Any, float], curvature: bool, _: list[int], sites: list[Site]
) -> list[Summary]:
    return [summarise(site, class_weight, curvature) for site in sites]


def _products_all(
    arguments: Any, class_weight: dict[Any, float], _: list[int], sites: list[Site]
) -> list[Floats]:
    return list(LocalSites(dict(enumerate(sites)), class_weight, 1).products(*arguments).values())


def _answer_all(
    request: Request, class_weight: dict[Any, float], numbers: list[int], sites: list[Site]
) -> list[Any]:
    """Runs on one thread, since Dask owns the worker's cores."""
    local = LocalSites(dict(zip(numbers, sites, strict=True)), class_weight, 1)
    replies = (local.ask(request, np.array([number])) for number in numbers)
    return [(reply.losses[0], reply.vectors) for reply in replies]
