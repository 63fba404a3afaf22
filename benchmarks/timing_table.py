"""How the kernel cache changes the time of a fit.

1. Textbook SMO by cached rows and samples, beside the same algorithm in NumPy.
2. The same samples solved to convergence with default settings, beside scikit-learn.
3. The RBF kernel on wide data by cache size, with and without shrinking.
"""

import argparse
import math
import os
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import sklearn.svm
from harness import RESULTS, figure, in_own_process, machine, markdown, seconds_of, write_csv
from matplotlib.figure import Figure
from numpy_smo import linear_smo
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm
from workloads import WORKLOADS

from svmcache import SVC

STEPS = 1000
KERNELS = ("linear", "rbf")
Cell = dict[str, Any]


@cache
def samples(count: int) -> tuple[Any, Any]:
    return make_classification(count, 20, random_state=0)


def megabytes_for(cached_rows: int, n_samples: int, precision: str = "auto") -> float:
    """The `cache_size` that holds exactly this many rows, each padded, with its header.

    By default, rows of more than 128 well-scaled samples are float32.
    """
    width = 4 if precision == "auto" and n_samples > 128 else 8
    return cached_rows * (width * 64 * math.ceil(n_samples / 64) + 64) / 2**20


def textbook(**params: Any) -> SVC:
    return SVC(working_set_size=2, shrinking=False, **params)


def counts(model: SVC) -> Cell:
    report = model.fit_report_
    hit_rate = report.cache_hits / max(report.cache_hits + report.cache_misses, 1)
    return {"steps": report.n_iter, "hit_rate": hit_rate, "status": report.status}


def svmcache_steps(X: Any, y: Any, cached_rows: int) -> Cell:
    if not cached_rows:
        return counts(textbook(kernel="precomputed", max_iter=STEPS).fit(X @ X.T, y))
    cache_size = megabytes_for(cached_rows, len(y))
    return counts(textbook(kernel="linear", max_iter=STEPS, cache_size=cache_size).fit(X, y))


def numpy_steps(X: Any, y: Any, cached_rows: int) -> Cell:
    solution = linear_smo(X, y, cached_rows, STEPS)
    return {"steps": solution.steps, "hit_rate": solution.hits / (solution.hits + solution.misses)}


def converged(X: Any, y: Any, **params: Any) -> Cell:
    return counts(SVC(**params).fit(X, y))


def timed(fit: Callable[[], Cell], repeats: int) -> Cell:
    cell: Cell = {}
    times = [seconds_of(lambda: cell.update(fit())) for _ in range(repeats)]
    return cell | {"seconds": statistics.median(times)}


def cache_experiment(options: argparse.Namespace) -> list[Cell]:
    # OpenBLAS's threads spin for a while after a call, so the cells that use it go last.
    cached = sorted(options.cached_rows, key=lambda rows: rows == 0)
    fits = {"svmcache": svmcache_steps, "NumPy": numpy_steps}
    cells = []
    for library, rows, size in tqdm(list(product(fits, cached, options.sizes)), "table 1"):
        cell = {"table": 1, "library": library, "cached_rows": rows, "samples": size}
        if not rows and 8e-9 * size**2 > options.matrix_gb:
            cells.append(cell | {"needs_gb": 8e-9 * size**2})
            continue
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits[library](*samples(10), rows)
            cells.append(
                cell | timed(partial(fits[library], *samples(size), rows), options.repeats)
            )
    return cells


def sklearn_fits(size: int, kernel: str) -> Iterator[float]:
    """Yield the time of a warm-up, then of one fit after another."""
    model, data = sklearn.svm.SVC(kernel=kernel), samples(size)
    yield seconds_of(lambda: model.fit(*samples(10)))
    while True:
        yield seconds_of(lambda: model.fit(*data))


def time_sklearn(size: int, kernel: str, options: argparse.Namespace) -> Cell:
    """The repeats end early once they have taken a tenth of the time limit."""
    times: list[float] = []
    with in_own_process(sklearn_fits, size, kernel) as receive:
        receive()
        try:
            while len(times) < options.repeats and sum(times) < options.limit / 10:
                times.append(receive(options.limit))
        except TimeoutError:
            return {"stopped_at": options.limit}
    return {"seconds": statistics.median(times)}


def convergence(options: argparse.Namespace) -> list[Cell]:
    cells = []
    for kernel, size in tqdm(list(product(KERNELS, options.sizes)), "table 2"):
        cell = {"table": 2, "kernel": kernel, "samples": size}
        converged(*samples(10), kernel=kernel)
        ours = timed(partial(converged, *samples(size), kernel=kernel), options.repeats)
        cells.append(cell | {"library": "svmcache"} | ours)
        cells.append(cell | {"library": "scikit-learn"} | time_sklearn(size, kernel, options))
    return cells


def wide_data(options: argparse.Namespace) -> list[Cell]:
    X, y = (part[: options.wide_rows] for part in WORKLOADS["wide"].load(Path()))
    cells = []
    for shrinking, size in tqdm(list(product((True, False), options.cache_sizes)), "table 3"):
        params = {"shrinking": shrinking, "cache_size": size}
        found = timed(partial(converged, X, y, C=10, **params), options.repeats)
        cells.append({"table": 3, "library": "svmcache", "samples": len(y)} | params | found)
    return cells


def pick(cells: list[Cell], **wanted: Any) -> list[Cell]:
    return [cell for cell in cells if wanted.items() <= cell.items()]


def show(cell: Cell, hits: bool = False) -> str:
    if "needs_gb" in cell:
        return f"needs {figure(cell['needs_gb'])} GB"
    if "stopped_at" in cell:
        return f"over {cell['stopped_at']:g}"
    notes = [f"{cell['hit_rate']:.0%}"] if hits else []
    if cell["table"] == 1:
        notes.append(f"{cell['steps']:,}")
    elif cell.get("status", "converged") != "converged":
        notes.append(cell["status"])
    return figure(cell["seconds"]) + (f" ({', '.join(notes)})" if notes else "")


def times_faster(ours: Cell, rival: Cell) -> str:
    if "stopped_at" in rival:
        return f"over {figure(rival['stopped_at'] / ours['seconds'])}x"
    return f"{figure(rival['seconds'] / ours['seconds'])}x" if "seconds" in ours else ""


def row_name(cached_rows: int) -> str:
    return str(cached_rows or "0 (whole matrix)")


def first_table(cells: list[Cell], options: argparse.Namespace) -> Iterator[str]:
    header = ["cached rows \\ samples", *(f"{size:,}" for size in options.sizes)]
    tables: dict[str, list[list[str]]] = {"svmcache": [], "NumPy": [], "Times faster": []}
    for rows in options.cached_rows:
        ours, rival = (
            pick(cells, library=name, cached_rows=rows) for name in ("svmcache", "NumPy")
        )
        tables["svmcache"].append([row_name(rows), *(show(cell, rows > 0) for cell in ours)])
        tables["NumPy"].append([row_name(rows), *(show(cell, rows > 0) for cell in rival)])
        tables["Times faster"].append([row_name(rows), *map(times_faster, ours, rival)])
    yield f"## 1. Textbook SMO, linear kernel, at most {STEPS:,} pair steps"
    yield "Seconds (hit rate, steps taken)."
    for title, lines in tables.items():
        yield from (f"### {title}", markdown(header, lines))


def second_table(cells: list[Cell], options: argparse.Namespace) -> Iterator[str]:
    lines = []
    for kernel in KERNELS:
        ours, rival = (pick(cells, library=n, kernel=kernel) for n in ("svmcache", "scikit-learn"))
        lines.append([f"{kernel}: svmcache", *map(show, ours)])
        lines.append([f"{kernel}: scikit-learn", *map(show, rival)])
        lines.append([f"{kernel}: times faster", *map(times_faster, ours, rival)])
    yield "## 2. Solved to convergence with default settings"
    yield markdown(["seconds \\ samples", *(f"{size:,}" for size in options.sizes)], lines)

    linear = {c["samples"]: c["seconds"] for c in pick(cells, library="svmcache", kernel="linear")}
    most = max(linear)
    stepped = [c["seconds"] for c in pick(cells, library="NumPy", samples=most) if "seconds" in c]
    line = f"The linear kernel converges on {most:,} samples in {figure(linear[most])} s"
    if stepped:
        line += f"; NumPy's quickest run in table 1 takes {figure(min(stepped))} s"
    if most / 10 in linear:
        line += f". Ten times the rows cost {figure(linear[most] / linear[most / 10])}x"
    yield line + "."


def third_table(cells: list[Cell], options: argparse.Namespace) -> Iterator[str]:
    lines = [
        [title, *(show(cell, hits=True) for cell in pick(cells, shrinking=shrinking))]
        for title, shrinking in (("shrinking", True), ("no shrinking", False))
    ]
    yield f"## 3. RBF kernel, C = 10, {pick(cells, table=3)[0]['samples']:,} x 200"
    yield markdown(["seconds (hit rate) \\ MB", *(f"{mb:g}" for mb in options.cache_sizes)], lines)


def draw(cells: list[Cell], options: argparse.Namespace, path: Path) -> None:
    chart = Figure(figsize=(10, 4.2), layout="constrained")
    stepped, solved = chart.subplots(1, 2, sharey=True)

    def line(axes: Any, colour: int, label: str, **wanted: Any) -> None:
        found = [cell for cell in pick(cells, **wanted) if "seconds" in cell]
        style = f"C{colour}" + ("o-" if wanted["library"] == "svmcache" else "x--")
        sizes, seconds = ([cell[key] for cell in found] for key in ("samples", "seconds"))
        axes.loglog(sizes, seconds, style, markersize=4, label=f"{wanted['library']}, {label}")

    for library, (at, rows) in product(("svmcache", "NumPy"), enumerate(options.cached_rows)):
        label = f"{rows} rows" if rows else "whole matrix"
        line(stepped, at, label, library=library, cached_rows=rows)
    for library, (at, kernel) in product(("svmcache", "scikit-learn"), enumerate(KERNELS)):
        line(solved, at, kernel, library=library, kernel=kernel)
    stepped.set(title=f"At most {STEPS:,} steps of textbook SMO", ylabel="seconds")
    solved.set(title="To convergence, default settings")
    for axes in (stepped, solved):
        axes.set_xlabel("samples")
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8, loc="upper left")
    chart.savefig(path, dpi=100)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    memory_gb = 1e-9 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    add("--sizes", type=int, nargs="+", default=[10, 100, 1_000, 10_000, 20_000, 100_000])
    add("--cached-rows", type=int, nargs="+", default=[0, 8, 32, 128], help="0: the whole matrix")
    add("--cache-sizes", type=float, nargs="+", default=[1, 20, 50, 200, 1000], help="table 3, MB")
    add("--wide-rows", type=int, default=15_000, help="table 3's samples, at most 15,000")
    add("--repeats", type=int, default=3, help="runs of each cell, which gives their median")
    add("--limit", type=float, default=10, help="seconds after which scikit-learn is stopped")
    add("--matrix-gb", type=float, default=min(4, memory_gb / 2), help="the largest whole matrix")
    add("--tables", type=int, nargs="+", choices=(1, 2, 3), default=[1, 2, 3])
    add("--output", type=Path, default=RESULTS, help="folder for timing_table.{md,csv,png}")
    options = parser.parse_args(arguments)
    if options.repeats < 1 or min(options.sizes) < 10 or options.limit <= 0:
        parser.error("--repeats and --limit must be positive, and --sizes at least 10")
    if any(rows < 0 or rows == 1 for rows in options.cached_rows):
        parser.error("a step needs two rows, so --cached-rows are 0, or at least 2")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    for size in options.sizes:
        samples(size)
    tables = {
        1: (cache_experiment, first_table),
        2: (convergence, second_table),
        3: (wide_data, third_table),
    }
    chosen = [tables[number] for number in sorted(set(options.tables))]
    cells = [cell for measure, _ in chosen for cell in measure(options)]
    parts = [f"{machine()} The median of {options.repeats} runs."]
    text = "\n\n".join(parts + [part for _, lay_out in chosen for part in lay_out(cells, options)])
    print(text)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "timing_table.md").write_text(text + "\n")
    write_csv(options.output / "timing_table.csv", cells)
    draw(cells, options, options.output / "timing_table.png")


if __name__ == "__main__":
    main()
