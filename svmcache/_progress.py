"""The progress bar behind every `verbose=True`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Show(Protocol):
    def __call__(self, done: float, **figures: object) -> None: ...


@contextmanager
def progress(verbose: object, title: str, total: float | None, unit: str) -> Iterator[Show | None]:
    """Yield `show(done, **figures)`, which draws a bar on stderr, or None when not verbose."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total, unit=unit, miniters=0) as bar:

        def show(done: float, **figures: object) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(done - bar.n)

        yield show
