"""Carries a solution over to another value of C."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmcache._validation import Floats

# Past this ratio of C, too few coefficients stay at their bound, and huge ones lose digits.
_FURTHEST = 64


def at_bound(starts: sp.csr_array, bounds: Floats) -> NDArray[np.bool_]:
    """Which of the stored coefficients have reached their row's bound."""
    return abs(starts.data) >= bounds[starts.indices] * (1 - 1e-9)


def follow_C(starts: sp.csr_array, bounds: Floats, factor: float) -> sp.csr_array:
    """A start for bounds `factor` times the `bounds`, by row, under which `starts` was found.

    Coefficients at their bound tend to stay there. The others are left alone: scaling them too
    scales the whole decision function, which is a worse start than zero.
    """
    if not 0 < factor <= _FURTHEST:
        return starts
    moved = starts.copy()
    moved.data[at_bound(starts, bounds)] *= factor
    return moved
