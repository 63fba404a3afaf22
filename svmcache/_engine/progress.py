"""The progress bar behind every `verbose=True`."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

from svmcache._engine.reports import ESTIMATOR_NAMES, Settings

# No rate and no time left: the share done is only a guess.
_SOLVER_LAYOUT = "{l_bar}{bar}| [{elapsed}{postfix}]"


class Show(Protocol):
    def __call__(self, done: float, **figures: object) -> None: ...


@contextmanager
def progress(
    verbose: object, title: str, total: float | None, unit: str, layout: str | None = None
) -> Iterator[Show | None]:
    """Yield `show(done, **figures)`, which draws a bar on stderr, or None when not verbose."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total, unit=unit, miniters=0, bar_format=layout) as bar:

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
        done = max(done, now["problems_done"])
        if has_begun := now["tolerance"] > 0:
            left = math.log(max(now["violation"] / now["tolerance"], 1))
            worst = max(worst, left)
            done = max(done, now["problems_done"] + (1 - left / worst if worst else 0))
        figures = {"violation": f"{now['violation']:.2g}", "tol": f"{now['tolerance']:.2g}"}
        if n_problems > 1:  # on a cluster, other solvers may be solving them all
            solved = {"solved": f"{now['problems_done']:,}/{n_problems:,}"}
            figures = solved | figures if has_begun else solved
        else:
            figures["active_rows"] = f"{now['active_rows']:,}"
        if hits := now["cache_hits"]:
            figures["cache_hits"] = f"{hits / (hits + now['cache_misses']):.0%}"
        assert show is not None
        show(min(int(100 * done / n_problems), 100), **figures)

    with progress(True, title, 100, "%", _SOLVER_LAYOUT) as show:
        yield watch


def solver_progress(settings: Settings, n_problems: int) -> AbstractContextManager[Any]:
    """Yield the function that shows the solver's progress, or None when not verbose."""
    if not settings.verbose:
        return nullcontext()
    return _solver_bar(ESTIMATOR_NAMES[settings.formulation], n_problems)
