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
        examples: Floats,
        center: Floats,
        regression: bool,
        squared: bool,
        epsilon: float,
        preconditioner: Floats | None = None,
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
