from typing import Any

from numpy.typing import NDArray

MAX_INDEX: int

class BadWord(Exception): ...

def parse_rows(
    text: bytes, start: int, line: int, n_leading: int, leading_name: str, finite: bool
) -> tuple[NDArray[Any], tuple[NDArray[Any], NDArray[Any], NDArray[Any]], NDArray[Any]]: ...
def format_rows(
    leading: NDArray[Any],
    values: NDArray[Any],
    indices: NDArray[Any],
    indptr: NDArray[Any],
    exact: bool,
) -> memoryview: ...
