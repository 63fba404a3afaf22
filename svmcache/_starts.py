"""Carries a solution over to another value of C."""

import numpy as np
import scipy.sparse as sp

from svmcache._validation import Floats


def follow_C(starts: sp.csr_array, bounds: Floats, factor: float) -> sp.csr_array:
    """A start for bounds `factor` times the `bounds`, by row, under which `starts` was found.

    Coefficients at their bound tend to stay there. The others are left alone: scaling them too
    scales the whole decision function, which is a worse start than zero.
    """
    if not 0 < factor < np.inf:
        return starts
    moved = starts.copy()
    moved.data[abs(moved.data) >= bounds[moved.indices] * (1 - 1e-9)] *= factor
    return moved
