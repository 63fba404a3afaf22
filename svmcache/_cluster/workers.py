"""A Dask array's rows, as the coordinator sees them: where they lie, and calls to those workers."""

import math
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from dask.core import flatten
from distributed import Actor, KilledWorker, futures_of

from svmcache._cluster import in_whole_rows
from svmcache._cluster.shard import Gathered, Shard, pick
from svmcache._engine.bridge import ISA_NAMES
from svmcache._engine.kernels import check_finite
from svmcache._engine.rows import Indices, Rows, merge_rows, offsets_of, places_by_group

_Result = TypeVar("_Result")
# A call to a worker that has died may never end, so the wait for it looks around this often.
_WAKE_SECONDS, _ROLL_CALL_SECONDS = 0.1, 1.0
_MOST_LOSSES_IN_A_ROW = 5
_ROWS_LOST = (
    "A Dask worker was lost, and the rows that it held cannot be computed again. Build the array "
    "from a source that Dask can read again, such as files, and not from scattered data."
)


class WorkerLostError(ConnectionError):
    pass


class Copy(NamedTuple):
    """Some rows, gathered in an actor on one worker."""

    worker: int
    actor: Any
    generation: int


def _check_finite(shard: Shard) -> None:
    for chunk in shard.chunks:
        check_finite(chunk)


class DaskRows:
    """Use it in a `with` block, whose end leaves nothing of the fit on the cluster.

    Workers are known by their place in a list. When one is lost, that list and every `Shard` are
    made anew, and `generation` rises.
    """

    def __init__(self, X: Any, client: Any, most_threads: int | None) -> None:
        if X.ndim != 2:
            raise ValueError(f"Expected 2D array, got {X.ndim}D array instead.")
        self._client, self._most_threads = client, most_threads
        X = client.persist(in_whole_rows(X))
        by_key = {future.key: future for future in futures_of(X)}
        self._chunks = [by_key[key] for key in flatten(X.__dask_keys__())]
        self._actors: list[Any] = []
        self._futures: list[Any] = []  # of the actors
        self._addresses: list[str] = []
        self._idle, self._working, self._is_placed = threading.Condition(), 0, False
        self._setup: tuple[Any, ...] = ()
        self.shape: tuple[int, int] = (0, 0)
        self.generation = 0
        self.is_abandoned: Callable[[], bool] | None = None  # whether a wait should end

    def __enter__(self) -> Self:
        try:
            self.retrying(lambda: None)  # which places the rows
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._dismiss(self._actors, self._futures)
        while self._chunks:
            self._chunks.pop().release()

    def _dismiss(self, actors: list[Any], futures: list[Any]) -> None:
        for actor in actors:
            with suppress(Exception):  # its worker may be gone
                actor.stop().result(_WAKE_SECONDS)
        self._client.cancel(futures)
        actors.clear()
        futures.clear()

    def _holders(self) -> list[str]:
        """Wait for the chunks, and choose a worker for each."""
        while True:
            try:
                for chunk in self._chunks:
                    if error := chunk.exception():
                        raise error
                found = self._client.who_has(self._chunks)
            except (CancelledError, KilledWorker) as error:
                raise ConnectionError(_ROWS_LOST) from error
            places = [sorted(found.get(chunk.key, ())) for chunk in self._chunks]
            if all(places):
                return [each[at % len(each)] for at, each in enumerate(places)]
            time.sleep(_WAKE_SECONDS)  # Dask is computing a lost chunk again

    def _place(self) -> None:
        self._dismiss(self._actors, self._futures)
        holders, threads = np.array(self._holders()), self._client.nthreads()
        addresses, owners = np.unique(holders, return_inverse=True)
        self._addresses, groups = addresses.tolist(), places_by_group(owners)
        most = self._most_threads or math.inf
        self._threads = [min(threads.get(address, 1), most) for address in self._addresses]
        for worker, count in enumerate(self._threads):
            chunks = [self._chunks[at] for at in groups[worker]]
            self._futures.append(self._submit(worker, Shard, chunks, count, actor=True))
        self._actors = [self._actor(*each) for each in enumerate(self._futures)]
        found = self.call(Shard.describe, dict.fromkeys(groups, ()))
        shapes = np.empty((len(owners), 2), np.int64)
        for worker, places in groups.items():
            shapes[places] = found[worker][0]
        starts, self._owners = offsets_of(shapes[:, 0]), owners
        if self.generation and not np.array_equal(starts, self._starts):
            raise ValueError("A chunk of X has changed its size since Dask first computed it.")
        self._starts: Indices = starts
        self.shape = int(starts[-1]), int(shapes[0, 1])
        if (shapes[:, 1] != self.shape[1]).any() or 0 in self.shape:
            raise ValueError(
                f"X must have rows, and one number of columns; "
                f"its chunks have shapes {shapes[:10].tolist()}."
            )
        isas = {ISA_NAMES.index(each[2]) for each in found.values()}
        self.isa, self.has_one_isa = min(isas), len(isas) == 1
        self.workers = np.unique(owners[shapes[:, 0] > 0]).tolist()  # those that have rows
        self.is_sparse = sparse = any(each[1] for each in found.values())
        self.call(
            Shard.number_rows, {worker: (starts[groups[worker]], sparse) for worker in self.workers}
        )
        if self._setup:
            self.call_all(*self._setup)
        self.generation += 1

    def _submit(self, worker: int, *task: Any, actor: bool = False) -> Any:
        return self._client.submit(
            *task, actor=actor, workers=[self._addresses[worker]], pure=False
        )

    def _actor(self, worker: int, future: Any) -> Any:
        """As `future.result()`, whose time limit would also cancel other threads' calls of it."""

        def finish(seconds: float) -> None:
            if error := future.exception(seconds):
                raise error

        self._wait(finish)
        with self._client.as_current():  # an actor binds to its thread's client
            return Actor(Shard, self._addresses[worker], future.key)

    def _wait(self, result_within: Callable[[float], Any]) -> Any:
        roll_call = time.monotonic() + _ROLL_CALL_SECONDS
        while not (self.is_abandoned and self.is_abandoned()):
            try:
                return result_within(_WAKE_SECONDS)
            except TimeoutError:
                if time.monotonic() > roll_call:
                    roll_call = time.monotonic() + _ROLL_CALL_SECONDS
                    if not self._client.nthreads().keys() >= set(self._addresses):
                        raise WorkerLostError from None
            except (OSError, KeyError, CancelledError, KilledWorker) as error:
                raise WorkerLostError from error
        raise CancelledError

    def call(
        self,
        function: Callable[..., _Result],
        arguments: dict[int, tuple[Any, ...]],
        actors: dict[int, Any] | None = None,
    ) -> dict[int, _Result]:
        """Run `function(shard, *arguments[worker])` on those workers side by side.

        The shard is the worker's own, or else its item in `actors`.
        """
        try:
            futures = {
                worker: (actors or self._actors)[worker].run(
                    pickle.dumps((function, each), protocol=5)
                )
                for worker, each in arguments.items()
            }
        # A lost actor raises one of the first two, by Dask's version.
        except (RuntimeError, ValueError, IndexError) as error:
            raise WorkerLostError from error
        results = {}
        for worker, future in futures.items():
            results[worker], failure = pickle.loads(self._wait(future.result))
            if failure:
                raise failure
        return results

    def call_all(self, function: Callable[..., _Result], *arguments: Any) -> dict[int, _Result]:
        return self.call(function, dict.fromkeys(self.workers, arguments))

    def ask_all(self, function: Callable[..., _Result], *arguments: Any) -> dict[int, _Result]:
        """`call_all`, again if a worker is lost."""
        return self.retrying(lambda: self.call_all(function, *arguments))

    def set_up(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Run this on every worker now, and again after any loss."""
        self._setup = function, *arguments
        self.ask_all(*self._setup)

    def retrying(self, work: Callable[[], _Result]) -> _Result:
        """Do work that calls the workers, and if one is lost do it again on those that remain."""
        for _ in range(_MOST_LOSSES_IN_A_ROW):
            try:
                with self._turn():
                    return work()
            except WorkerLostError:
                pass
        raise ConnectionError(
            f"Dask workers died {_MOST_LOSSES_IN_A_ROW} times in a row during the fit. Their logs "
            "may say why; if it is memory, lower cache_size or add workers."
        )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Threads work side by side, but the rows are placed anew only when none is at work."""
        with self._idle:
            self._idle.wait_for(lambda: self._is_placed or not self._working)
            if not self._is_placed:
                self._place()
                self._is_placed = True
            self._working += 1
        try:
            yield
        except WorkerLostError:
            self._is_placed = False
            raise
        finally:
            with self._idle:
                self._working -= 1
                self._idle.notify_all()

    def split(self, numbers: Indices) -> dict[int, Indices]:
        """For each worker that holds some of these rows, their places among the `numbers`."""
        return places_by_group(self._owners[self._starts.searchsorted(numbers, "right") - 1])

    def part_of(self, by_row: Any, worker: int) -> Any:
        """The items that go with a worker's rows."""
        chunks = np.flatnonzero(self._owners == worker)
        return np.concatenate([by_row[self._starts[at] : self._starts[at + 1]] for at in chunks])

    def map(
        self, function: Callable[..., _Result], numbers: Indices, *by_row: Any
    ) -> list[tuple[Indices, _Result]]:
        """Each worker runs `function(rows, *by_row, threads)` on its part of these rows.

        Return each part's places among them, and its result.
        """

        def work() -> list[tuple[Indices, _Result]]:
            groups = self.split(numbers) or {self.workers[0]: np.zeros(0, np.intp)}
            arguments = {
                worker: (function, numbers[places], *(each[places] for each in by_row))
                for worker, places in groups.items()
            }
            return list(zip(groups.values(), self.call(_on_rows, arguments).values(), strict=True))

        return self.retrying(work)

    @contextmanager
    def copy_to(self, slot: int, numbers: Indices) -> Iterator[Copy]:
        """Copy the rows with these rising `numbers` from worker to worker.

        Each `slot` has its own worker, while there are enough.
        """
        worker, groups = self.workers[slot % len(self.workers)], self.split(numbers)
        actors: list[Any] = []
        futures = [self._pick(holder, numbers[own]) for holder, own in groups.items()]
        try:
            task = Gathered, futures.copy(), list(groups.values()), self._threads[worker]
            futures.append(self._submit(worker, *task, actor=True))
            actors.append(self._actor(worker, futures[-1]))
            yield Copy(worker, actors[0], self.generation)
        finally:
            self._dismiss(actors, futures)

    def call_copy(self, copy: Copy, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return self.call(function, {copy.worker: arguments}, {copy.worker: copy.actor})[copy.worker]

    def _pick(self, worker: int, numbers: Indices) -> Any:
        """A future of these rows, all of which that worker holds."""
        groups = places_by_group(self._starts.searchsorted(numbers, "right") - 1)
        rows = [numbers[places] - self._starts[at] for at, places in groups.items()]
        return self._submit(worker, pick, [self._chunks[at] for at in groups], rows, self.is_sparse)

    def __getitem__(self, numbers: Indices) -> Rows:
        places, parts = zip(*self.map(_same, numbers), strict=True)
        return merge_rows(list(parts), list(places))

    def check_finite(self) -> None:
        self.ask_all(_check_finite)


def _same(rows: Rows, threads: int) -> Rows:
    return rows


def _on_rows(shard: Shard, function: Callable[..., Any], numbers: Indices, *by_row: Any) -> Any:
    return function(shard.take(numbers), *by_row, threads=shard.threads)
