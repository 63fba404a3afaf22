from collections.abc import Callable
from contextvars import ContextVar
from threading import Event
from typing import Any

STOP: ContextVar[Event | None]
ISA: str
ISA_NAMES: tuple[str, ...]

class Matrix:
    def __init__(self, X: Any) -> None: ...

class Call:
    def __init__(self, threads: int, on_poll: Callable[[], object] | None = None) -> None: ...

def canonical(X: Any) -> Any: ...
