from collections.abc import Callable
from typing import Any

from svmcache._engine.rows import Floats, Indices
from svmcache.structured._task import CacheLayout, Task, Weights

CHAIN: int
LABEL_SET: int
LABEL_TREE: int
PROGRAM: int
ALWAYS_ENUMERATED: int

def decode(task: Task, features: Floats, constants: Floats, threads: int) -> Indices: ...
def best_subset(coefficients: Floats, width: int) -> Indices | None: ...

class Trainer:
    weights: Weights
    lag: Weights
    tally: dict[str, Any]
    def __init__(
        self, task: Task, sets: CacheLayout | None, on_poll: Callable[[], object] | None
    ) -> None: ...
    def infer(
        self,
        order: Indices,
        epsilon: float,
        C: float,
        patience: int,
        frozen: bool,
        low: Floats,
        high: Floats,
    ) -> None: ...
    def sweep(self, order: Indices, C: float, gaps: Floats) -> None: ...
    def perceptron_epoch(self, order: Indices, epsilon: float) -> None: ...
