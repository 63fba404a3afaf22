"""The progress bar behind every `verbose=True`."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol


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


@contextmanager
def _solver_bar(title: str, n_problems: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Within a problem, the bar follows the logarithm of the violation as it closes on tol."""
    worst = done = 0.0

    def watch(now: dict[str, Any]) -> None:
        nonlocal worst, done
        if now["tolerance"] > 0:
            left = math.log(max(now["violation"] / now["tolerance"], 1))
            worst = max(worst, left)
            done = max(done, now["problems_done"] + (1 - left / worst if worst else 0))
        assert show is not None
        show(
            min(int(100 * done / n_problems), 100),
            violation=f"{now['violation']:.2g}",
            tol=f"{now['tolerance']:.2g}",
            active=now["active_rows"],
            hit_rate=f"{now['cache_hits'] / max(now['cache_hits'] + now['cache_misses'], 1):.0%}",
        )

    with progress(True, title, 100, "%") as show:
        yield watch


def solver_progress(settings: Any, n_problems: int) -> AbstractContextManager[Any]:
    """Yield the function that shows the solver's progress, or None when not verbose."""
    return _solver_bar(settings.formulation, n_problems) if settings.verbose else nullcontext()
