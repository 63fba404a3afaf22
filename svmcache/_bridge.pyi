from collections.abc import Callable
from typing import Any

ISA: str
ISA_NAMES: tuple[str, ...]

class Matrix:
    def __init__(self, X: Any) -> None: ...

class Call:
    def __init__(self, threads: int, on_poll: Callable[[], object] | None = None) -> None: ...
