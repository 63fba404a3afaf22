"""One process's part of a kernel matrix. csrc/include/shard.h describes the requests."""

from typing import Any, NamedTuple

import numpy as np

from svmcache._cluster.shard import Shard
from svmcache._engine import core
from svmcache._engine.bridge import Matrix
from svmcache._engine.kernels import Kernel
from svmcache._engine.rows import Floats, Indices, Rows, take

_BUCKETS_A_CANDIDATE = 4


class Packing(NamedTuple):
    """What every process needs to pack rows alike."""

    kernel: Kernel
    sample: Rows
    n_rows: int
    may_shift: bool
    integral: bool = False

    def layout(self) -> core.Layout:
        return core.Layout(self.kernel, Matrix(self.sample), self.n_rows, self.may_shift)


class Terms(NamedTuple):
    numbers: Indices
    rows: Rows
    weights: Floats
    recurs: Any = None


def set_up(shard: Shard, packing: Packing) -> None:
    shard.state.update(packing=packing, layout=packing.layout())


def row_scales(shard: Shard) -> tuple[Indices, Floats, bool]:
    kernel, layout = shard.state["packing"].kernel, shard.state["layout"]
    found = [layout.row_scales(kernel.matrix(chunk, None), shard.threads) for chunk in shard.chunks]
    return shard.numbers(), np.hstack([each[0] for each in found]), all(each[1] for each in found)


def _columns(shard: Shard, numbers: Indices, *settings: Any) -> core.Columns:
    packing, rows = shard.state["packing"], Matrix(shard.take(numbers))
    return core.Columns(
        shard.state["layout"], rows, shard.threads, packing.integral, packing.n_rows, *settings
    )


def add_terms(
    shard: Shard, single: bool, terms: Terms, numbers: Indices, mirrored: Indices, seconds: float
) -> tuple[Floats, bool, int]:
    """`mirrored` are the places among the terms of this worker's first columns."""
    order = np.append(mirrored, np.delete(np.arange(len(terms.weights)), mirrored))
    sums, rows = np.zeros(len(numbers)), Matrix(take(terms.rows, order))
    is_late, counts = _columns(shard, numbers, single).add(
        rows, terms.weights[order], sums, mirrored=len(mirrored), seconds=seconds
    )
    return sums, is_late, counts[-1]


class ActiveRows:
    """Some active rows of one problem, with their gradient and their part of the cache."""

    def __init__(
        self, numbers: Indices, columns: core.Columns, gradient: Floats, offsets: Floats
    ) -> None:
        self.numbers, self.columns = numbers, columns
        self.gradient, self.offsets = gradient.copy(), offsets.copy()
        self._scores = np.empty_like(gradient)

    def add(self, terms: Terms) -> Indices:
        """Return the counts of hits, misses and kernel values."""
        keys = None if terms.recurs is None else terms.numbers
        return self.columns.add(
            Matrix(terms.rows), terms.weights, self.gradient, keys, terms.recurs
        )[1]

    def candidates(self, quota: int) -> Indices:
        """In each direction, the best of the winners of a few times as many buckets of rows."""
        count, found = len(self.gradient), []
        depth = max(count // (_BUCKETS_A_CANDIDATE * quota), 1)
        for number, offsets in enumerate(self.offsets):
            scores = np.add(self.gradient, offsets, out=self._scores)
            if not number % 2:
                np.negative(scores, out=scores)
            whole = scores[: count - count % depth].reshape(-1, depth)
            winners = np.append(
                whole.argmin(axis=1) + np.arange(0, whole.size, depth), np.arange(whole.size, count)
            )
            found.append(
                winners[scores[winners].argpartition(min(quota, len(winners) - 1))[:quota]]
            )
        return np.concatenate(found)


def load(
    shard: Shard,
    owner: int,
    settings: tuple[Any, ...],
    numbers: Indices,
    gradient: Floats,
    offsets: Floats,
    kept: Indices | None,
) -> None:
    """`kept` has the rows' places among the last ones, if they are some of those."""
    last = shard.state.pop(owner, None)
    if kept is not None:
        columns = last.columns
        columns.keep(kept)
    else:
        del last
        columns = _columns(shard, numbers, *settings)
    shard.state[owner] = ActiveRows(numbers, columns, gradient, offsets)


def update(
    shard: Shard,
    owner: int,
    terms: Terms,
    moved: Indices,
    offsets: Floats,
    block: Indices,
    sampled: Indices,
    quota: int,
) -> tuple[Floats, Indices, Floats, Rows, Indices]:
    """Return the `block`'s gradient; the places, gradient and values of the `sampled` rows and the
    candidates, which are all that the next block can draw on; and counts."""
    active: ActiveRows = shard.state[owner]
    active.offsets[:, moved] = offsets
    counts = active.add(terms)
    places = np.setdiff1d(np.append(sampled, active.candidates(quota)), block)
    return (
        active.gradient[block],
        places,
        active.gradient[places],
        shard.take(active.numbers[places]),
        counts,
    )


def gradient_of(shard: Shard, owner: int) -> Floats:
    return shard.state[owner].gradient


def unload(shard: Shard) -> None:
    shard.state = {name: shard.state[name] for name in ("packing", "layout")}
