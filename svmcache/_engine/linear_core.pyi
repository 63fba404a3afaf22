from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

STATUSES: tuple[str, ...]

def repeats_an_index(X: Any, threads: int) -> bool: ...
def sparse_scores(X: Any, coef: NDArray[Any], threads: int) -> NDArray[np.float64]: ...
def fit(
    problems: Any,
    settings: Any,
    weights: NDArray[np.float64],
    warm: bool,
    watch: Callable[[int, float], None] | None = None,
    peers: Any = None,
) -> NDArray[np.void]: ...
