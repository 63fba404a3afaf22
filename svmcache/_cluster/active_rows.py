"""One process's part of a kernel matrix. csrc/include/shard.h describes the requests."""

from typing import Any, NamedTuple

import numpy as np

from svmcache._cluster.shard import Shard
from svmcache._engine import core
from svmcache._engine.bridge import Matrix
from svmcache._engine.kernels import Kernel
from svmcache._engine.rows import Floats, Indices, Rows, take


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

    def add(self, terms: Terms) -> Indices:
        """Return the counts of hits, misses and kernel values."""
        keys = None if terms.recurs is None else terms.numbers
        return self.columns.add(
            Matrix(terms.rows), terms.weights, self.gradient, keys, terms.recurs
        )[1]

    def candidates(self, buckets: int) -> Indices:
        """In each direction, the best row of each bucket."""
        count, found = len(self.gradient), []
        whole = count - count % buckets
        for number, offsets in enumerate(self.offsets if whole else ()):
            scores = (self.gradient + offsets)[:whole].reshape(buckets, -1)
            best = scores.argmin(axis=1) if number % 2 else scores.argmax(axis=1)
            found.append(best + np.arange(0, whole, whole // buckets))
        return np.concatenate([*found, np.arange(whole, count)])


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
    asked: Indices,
    buckets: int,
) -> tuple[Indices, Floats, Indices]:
    """Return the places of the rows `asked` for and of the candidates, their gradient, and counts."""
    active: ActiveRows = shard.state[owner]
    active.offsets[:, moved] = offsets
    counts = active.add(terms)
    places = np.append(asked, active.candidates(buckets)).astype(np.int32)
    return places, active.gradient[places], counts


def gradient_of(shard: Shard, owner: int) -> Floats:
    return shard.state[owner].gradient


def unload(shard: Shard) -> None:
    shard.state = {name: shard.state[name] for name in ("packing", "layout")}
