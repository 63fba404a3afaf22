"""Which columns a sparse matrix uses. `svmcache scale` needs this without scikit-learn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Columns for each entry beyond which sorting the entries is quicker than marking the columns.
_COLUMNS_WORTH_A_SORT = 16


def used_indices(indices: NDArray[Any], width: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct `indices` in rising order, and each entry's place among them.

    All must be at least 0 and below `width`.
    """
    if width > _COLUMNS_WORTH_A_SORT * len(indices):
        return np.unique(indices, return_inverse=True)
    occurs = np.zeros(width, bool)
    occurs[indices] = True
    used, places = np.flatnonzero(occurs), np.empty(width, np.int32)
    places[used] = np.arange(len(used))
    return used, places.take(indices)
