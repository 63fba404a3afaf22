"""Puts a fold's decision values on the scale of the full model's.

A sigmoid is fitted to the folds' values and then applied to the full model's. Where those reach
the margins at -1 and 1, the margins give both one scale. Where they hardly vary, as under a small
C, nothing does: one row more in a class moves the intercept by many times their spread.
"""

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.kernels import TrainingSet
from svmcache._engine.model import KernelModel, pair_number, rival_of
from svmcache._engine.rows import Floats, Indices, take
from svmcache._engine.training import rows_by_class

_ROWS_PER_CLASS = 16
_WIDE_ENOUGH = 0.5  # a standard deviation, from which values need no alignment


def own_pairs(n_classes: int, labels: Indices) -> Indices:
    """Rows x rival classes: the number of the pair that each makes with the row's class."""
    own = labels[:, None]
    return pair_number(n_classes, own, rival_of(own, np.arange(n_classes - 1)))


class Alignment:
    """Compares models on a sample of the rows. Only rows that both were fitted to count, so that
    both are equally overfitted."""

    def __init__(self, data: TrainingSet, full: KernelModel, threads: int) -> None:
        assert data.labels is not None
        members, starts = rows_by_class(data)
        sizes = np.diff(starts)[:, None]
        counts, turns = np.minimum(sizes, _ROWS_PER_CLASS), np.arange(_ROWS_PER_CLASS)
        places = starts[:-1, None] + turns * sizes // np.maximum(counts, 1)
        self._rows = members[places[turns < counts]].astype(np.intp)
        self._X, self._threads = take(data.X, self._rows), threads
        self._pairs = own_pairs(len(full.counts), data.labels[self._rows])
        self._n_pairs = len(full.intercepts)
        self._full = self._values(full)
        self.spreads = self._moments(self._full, slice(None))[1]
        self._narrow = self.spreads < _WIDE_ENOUGH

    def scales_and_shifts(self, fold: KernelModel, weights: Floats) -> Floats | None:
        """2 x pairs: what gives the model of a `fold`, fitted with these `weights`, the full
        model's mean and spread. None if every pair's values are wide enough as they are."""
        if not self._narrow.any():
            return None
        shared = weights[self._rows] > 0
        mean, spread = self._moments(self._values(fold), shared)
        full_mean, full_spread = self._moments(self._full, shared)
        scales = np.divide(
            full_spread, spread, out=np.ones(self._n_pairs), where=self._narrow & (spread > 0)
        )
        return np.array([scales, np.where(self._narrow, full_mean - scales * mean, 0)])

    def _values(self, model: KernelModel) -> Floats:
        return model.reduce(
            self._X,
            self._threads,
            lambda part, rows: np.take_along_axis(part, self._pairs[rows], 1),
        )

    def _moments(self, values: Floats, rows: NDArray[np.bool_] | slice) -> tuple[Floats, Floats]:
        """Each pair's mean and standard deviation over these rows of the sample."""
        pairs, values = self._pairs[rows].ravel(), values[rows].ravel()
        counts = np.maximum(np.bincount(pairs, None, self._n_pairs), 1)
        means = np.bincount(pairs, values, self._n_pairs) / counts
        squares = np.bincount(pairs, (values - means[pairs]) ** 2, self._n_pairs)
        return means, np.sqrt(squares / counts)
