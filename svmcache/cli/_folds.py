"""LIBSVM's folds, so that cross-validation reports the figures that it does.

LIBSVM shuffles with the C library's `rand` and never seeds it, which is seed 1. The numbers here
are those of the GNU C library, on every platform.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.rows import Indices, places_by_group


def _random_numbers(seed: int) -> Iterator[int]:
    """Each word is the sum of those 3 and 31 before it, from a start of powers of 16807."""
    words = deque((seed * pow(16807, i, 2**31 - 1) % (2**31 - 1) for i in range(31)), maxlen=31)
    words.rotate(-3)
    while True:
        words.append((words[0] + words[-3]) & 0xFFFFFFFF)
        yield words[-1] >> 1


def held_out_rows(groups: list[NDArray[Any]], n_folds: int, seed: int) -> list[Indices]:
    """Shuffle each group of rows and cut it into `n_folds`. Folds that get no row are left out."""
    # Seeds 0 and 2**31 - 1 would start from all zeros.
    numbers = islice(_random_numbers(seed % (2**31 - 1) or 1), 310, None)
    fold_of = np.empty(sum(map(len, groups)), np.intp)
    for group in groups:
        rows = group.tolist()
        for place, number in zip(range(len(rows)), numbers, strict=False):
            other = place + number % (len(rows) - place)
            rows[place], rows[other] = rows[other], rows[place]
        sizes = np.diff(np.arange(n_folds + 1) * len(rows) // n_folds)
        fold_of[rows] = np.arange(n_folds).repeat(sizes)
    return list(places_by_group(fold_of).values())
