"""A kernel fit's training set, where the rows stay on Dask workers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from svmcache._cluster import active_rows
from svmcache._cluster.active_rows import Packing
from svmcache._cluster.kernel_matrix import RemoteKernelMatrix
from svmcache._cluster.shard import Shard
from svmcache._cluster.workers import DaskRows
from svmcache._engine import core
from svmcache._engine.gamma import Profile
from svmcache._engine.kernels import Kernel, TrainingSet, with_gamma
from svmcache._engine.reports import Settings
from svmcache._engine.rows import Floats, Rows

MAX_FEATURES = 2**26  # every process keeps a few numbers for each
_SAMPLED_ROWS = 1024


def check_settings(kernel: Kernel, settings: Settings) -> None:
    if not kernel.has_features:
        raise ValueError(
            f"A {kernel.name} kernel cannot be fitted on a Dask cluster. Use a named kernel, or "
            "pass X.compute() to fit on this machine."
        )
    if settings.working_set_size == 2:
        raise ValueError(
            "working_set_size=2 would wait for the Dask cluster at every step. Use 'auto'."
        )


def _each_chunk(shard: Shard, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    return [function(chunk, *arguments) for chunk in shard.chunks]


def _by_chunk(rows: DaskRows, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    found = rows.ask_all(_each_chunk, function, *arguments)
    return [each for results in found.values() for each in results]


def _profile(chunk: Rows, kernel: Kernel) -> Profile:
    return core.profile(kernel.matrix(chunk, None), 1)


def _merged_profile(rows: DaskRows, kernel: Kernel) -> Profile:
    """What `core.profile` would give for all the rows."""
    counts, shifts, sums, squares = np.array(_by_chunk(rows, _profile, kernel)).T
    shift = shifts[counts.argmax()]
    with np.errstate(all="ignore"):
        apart = shifts - shift
        squares += np.where(counts > 0, apart * (2 * sums + counts * apart), 0)
        return int(counts.sum()), shift, (sums + counts * apart).sum(), squares.sum()


def _scales(rows: DaskRows, packing: Packing) -> tuple[Floats, bool]:
    rows.set_up(active_rows.set_up, packing)
    found = rows.ask_all(active_rows.row_scales).values()
    scales = np.empty((3, packing.n_rows))
    for numbers, own, _ in found:
        scales[:, numbers] = own
    return scales, all(each[2] for each in found)


def _pack(rows: DaskRows, kernel: Kernel, may_shift: bool) -> tuple[Packing, Floats]:
    """Choose how rows are packed, and tell the workers. Return that, and the rows' scales."""
    n_rows = rows.shape[0]
    numbers = np.linspace(0, n_rows - 1, min(n_rows, _SAMPLED_ROWS), dtype=np.intp)
    packing = Packing(kernel, rows[numbers], n_rows, may_shift)
    if n_rows > _SAMPLED_ROWS:  # the layout must suit the longest row and the shortest
        norms = _scales(rows, packing)[0][0]
        numbers[:2] = norms.argmax(), np.where(norms > 0, norms, np.inf).argmin()
        packing = packing._replace(sample=rows[numbers])
    scales, integral = _scales(rows, packing)
    packing = packing._replace(integral=integral)
    rows.set_up(active_rows.set_up, packing)
    return packing, scales


def remote_training_set(rows: DaskRows, kernel: Kernel, settings: Settings) -> TrainingSet:
    """As `training_set`."""
    n_rows, width = rows.shape
    if width > MAX_FEATURES:
        raise ValueError(f"X has {width:,} features; on a cluster the limit is {MAX_FEATURES:,}.")
    nonzeros, *_, squares = profile = _merged_profile(rows, kernel)
    if not np.isfinite(squares):
        rows.check_finite()

    kernel = with_gamma(kernel, rows.shape, profile, lambda *task: sum(_by_chunk(rows, *task)))
    row_values = nonzeros // n_rows + 1 if rows.is_sparse else width
    pack = partial(_pack, rows, kernel, settings.formulation != "one_class")
    remote = RemoteKernelMatrix(rows, pack, row_values, settings.threads)
    return TrainingSet(rows, kernel, np.ones(n_rows), nonzeros=nonzeros, remote=remote)
