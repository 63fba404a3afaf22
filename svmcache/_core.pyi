from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcache._bridge import Matrix

KERNELS: tuple[str, ...]
FORMULATIONS: tuple[str, ...]
STATUSES: tuple[str, ...]
REPORT: np.dtype[np.void]

def profile(matrix: Matrix, threads: int) -> tuple[int, float, float, float]: ...
def symmetry(square: Matrix, threads: int) -> tuple[float, float]: ...
def fit(
    data: Any,
    weights: NDArray[np.float64],
    targets: NDArray[np.float64] | None,
    members: NDArray[np.int32],
    spans: NDArray[np.int64],
    settings: Any,
    starts: Matrix | None = None,
    watch: Callable[[dict[str, Any]], None] | None = None,
) -> tuple[NDArray[np.void], NDArray[np.int32], NDArray[np.float64]]: ...
def fit_sigmoids(
    values: NDArray[np.float64], starts: NDArray[np.int64], threads: int
) -> NDArray[np.float64]: ...
def couple(logits: NDArray[np.float64], n_classes: int, threads: int) -> NDArray[np.float64]: ...

class Predictor:
    def __init__(
        self,
        kernel: Mapping[str, Any],
        vectors: Matrix,
        support: NDArray[np.int32],
        class_starts: NDArray[np.int64],
        coefficients: NDArray[np.float64],
        threads: int,
    ) -> None: ...
    def decide(
        self, rows: Matrix, intercepts: NDArray[np.float64], threads: int
    ) -> NDArray[np.float64]: ...
    def vote(
        self, rows: Matrix, intercepts: NDArray[np.float64], threads: int
    ) -> NDArray[np.int32]: ...
    def linear_weights(self, first: int, count: int) -> NDArray[np.float64]: ...
