from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Indices

class SiteView:
    def __init__(
        self,
        X: Matrix,
        columns: Indices | None,
        labels: Floats,
        weights: Floats | None,
        positives: Floats,
    ) -> None: ...

def sweep_sites(
    call: Call, views: list[SiteView], models: Floats, squared: bool, smoothing: float
) -> tuple[Floats, Floats]: ...
def multiply(rows: Floats, vector: Floats, transposed: bool = False) -> Floats: ...
