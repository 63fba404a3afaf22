from numpy.typing import ArrayLike

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Indices
from svmcache.momentum._descent import Descent

def measure_rows(
    call: Call, X: Matrix, center: Floats, preconditioner: Floats | None
) -> Floats: ...

class LinearProblem:
    def __init__(
        self,
        X: Matrix,
        labels: ArrayLike,
        weights: ArrayLike,
        center: Floats,
        regression: bool,
        squared: bool,
        epsilon: float,
        preconditioner: Floats | None = None,
        along_center: ArrayLike = 0,
        extra_squares: ArrayLike = 0,
    ) -> None: ...
    def run_epochs(
        self,
        call: Call,
        descent: Descent,
        state: Floats,
        updates: Indices,
        positives: Floats,
        chosen: Indices,
        steps: int,
        epochs: int,
    ) -> float: ...
    def total_losses(self, call: Call, models: Floats, positives: Floats) -> Floats: ...
