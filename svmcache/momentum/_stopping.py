"""When `fit` measures its objectives, and when a model has settled."""

import math
from collections.abc import Iterator

import numpy as np

from svmcache._engine.rows import Floats

# Objectives are too noisy to compare after fewer steps than this.
_STEPS_TO_FIRST_CHECK = 4096
_SLOW = 48  # a fit is slow after this many times the epochs to its first check
# `tol` is relative to the objective, or to this share of a constant model's, if that is larger. The
# share grows with the root of the epochs: on separable rows the objective creeps down for ever.
_SMALL_OBJECTIVE = 0.04
# Without `max_iter`: this many epochs, or as many as visit this many entries of a small matrix.
_DEFAULT_EPOCHS, _DEFAULT_ENTRIES = 1000, 10**9


class StoppingRule:
    """A model has settled once doubling its epochs has changed its objective by under `tol`."""

    def __init__(self, n_rows: int, n_features: int, max_iter: int | None) -> None:
        entries = n_rows * (n_features + 32)
        self.last = max_iter or max(_DEFAULT_EPOCHS, _DEFAULT_ENTRIES // entries)
        self._first = max(1, min(_STEPS_TO_FIRST_CHECK // n_rows, self.last // 16))
        self.objectives: dict[int, Floats] = {}  # of every model, by epoch

    def checkpoints(self) -> Iterator[int]:
        """Yield the first epoch times 1, 2, 3, 4, 6, 8, 12, ..., and then the last."""
        multiple = 1
        while self._first * multiple < self.last:
            yield self._first * multiple
            multiple += max(1, (1 << multiple.bit_length()) // 4)
        yield self.last

    def is_early(self, epoch: int) -> bool:
        return epoch < 2 * self._first

    def is_slow(self, epoch: int) -> bool:
        return epoch >= _SLOW * self._first

    def changes(self, epoch: int) -> Floats:
        """How far each objective has ranged over the later half of the epochs."""
        since = max(at for at in self.objectives if 2 * at <= epoch)
        return np.ptp([past for at, past in self.objectives.items() if at >= since], axis=0)

    def sizes(self, epoch: int, constant_loss: float) -> Floats:
        """What `tol` is relative to, for each model."""
        share = min(1, _SMALL_OBJECTIVE * math.sqrt(epoch / self._first))
        return np.maximum(self.objectives[epoch], share * constant_loss)
