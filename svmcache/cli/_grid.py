"""`svmcache grid`. A point is a pair of exponents, of C and of gamma; one not searched is None."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain, zip_longest
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from svmcache import GridSearchCV, plot_search
from svmcache._files import whole_file
from svmcache.cli._paths import check_output, named_after
from svmcache.cli._problem import Problem, blaming
from svmcache.io.text import Text, open_output

Point: TypeAlias = tuple[Any, Any]

_RESULT = re.compile(rb"(?:log2c=(\S+) )?(?:log2g=(\S+) )?rate=(\S+)")


def run(options: SimpleNamespace) -> None:
    if not (options.log2c or options.log2g):
        raise ValueError("-log2c and -log2g cannot both be null")
    if (options.log2c and options.C != 1) or (options.log2g and options.gamma):
        raise ValueError("use -log2c and -log2g, or set one to null to fix it with -c or -g")
    out = options.out or named_after(options.data, ".out")
    picture = _picture_path(options)
    for path in {out, picture} - {"null"}:
        check_output(path, options.data)
    rates: dict[Point, float] = {}
    if options.resume:
        path = named_after(options.data, ".out") if options.resume is True else options.resume
        rates = _read_results(path, options)
    n_resumed = len(rates)
    problem = Problem(options)
    points = [p for p in _coarse_to_fine(options.log2c, options.log2g) if p not in rates]
    if points:
        rates |= _evaluate(problem, points, options.folds)

    sign, best, lines = -1 if problem.regression else 1, next(iter(rates)), []
    for place, (point, rate) in enumerate(rates.items()):
        gain = sign * (rate - rates[best])
        if gain > 0 or (gain == 0 and point[1] == best[1] and point < best):
            best = point
        source = "resumed" if place < n_resumed else "local"
        leader = "".join(f"{name}={2.0**power}, " for name, power in _named(best, "c", "g"))
        powers = " ".join(str(power) for power in point if power is not None)
        lines.append(f"[{source}] {powers} {rate} (best {leader}rate={rates[best]})")
    if out != "null":
        with open_output(out) as file:
            for point, rate in rates.items():
                powers = "".join(f"{name}={p} " for name, p in _named(point, "log2c", "log2g"))
                file.write(f"{powers}rate={rate}\n".encode())
    if not options.quiet:
        print(*lines, sep="\n")
    print(*_parameters(best).values(), rates[best])
    if picture != "null":
        _draw(problem, rates, best, picture)


def _named(point: Point, *names: str) -> list[tuple[str, Any]]:
    return [(name, power) for name, power in zip(names, point, strict=True) if power is not None]


def _parameters(point: Point) -> dict[str, float]:
    return {name: 2.0**power for name, power in _named(point, "C", "gamma")}


def _picture_path(options: SimpleNamespace) -> str:
    if options.gnuplot == "null" or options.png == "null":
        return "null"
    if options.png and not find_spec("matplotlib"):
        raise ImportError("-png needs matplotlib: pip install matplotlib")
    by_default = options.log2c and options.log2g and find_spec("matplotlib")
    return options.png or (named_after(options.data, ".png") if by_default else "null")


def _middle_first(values: list[Any]) -> list[Any]:
    if not values:
        return []
    middle = len(values) // 2
    halves = zip_longest(_middle_first(values[:middle]), _middle_first(values[middle + 1 :]))
    return [values[middle], *(value for value in chain(*halves) if value is not None)]


def _coarse_to_fine(log2c: Any, log2g: Any) -> Iterator[Point]:
    """The order in which grid.py lists the points, which also settles its ties.

    Each axis is refined at an even pace, and a point comes when the later of its values does.
    """
    across, up = (_middle_first(list(axis or [None])) for axis in (log2c, log2g))

    def arrival(place: tuple[int, int]) -> list[tuple[int, int]]:
        return sorted([(place[0] * len(up), 1), (place[1] * len(across), 0)], reverse=True)

    return ((across[i], up[j]) for i, j in sorted(np.ndindex(len(across), len(up)), key=arrival))


def _read_results(path: str, options: SimpleNamespace) -> dict[Point, float]:
    text = Text(path)
    rates: dict[Point, Any] = {}
    searched = [bool(options.log2c), bool(options.log2g), True]
    while words := text.words():
        found = _RESULT.fullmatch(b" ".join(words))
        if not found or list(map(bool, found.groups())) != searched:
            form = "log2c=... " * searched[0] + "log2g=... " * searched[1] + "rate=..."
            raise text.error(f"expected {form}")
        c, g, rate = (word and text.numbers([word]).item() for word in found.groups())
        if max(abs(c or 0), abs(g or 0)) >= 1000:
            raise text.error("an exponent is out of range")
        rates[c, g] = rate
    return rates


def _evaluate(problem: Problem, points: list[Point], n_folds: int) -> dict[Point, float]:
    """Each point's accuracy in percent, or mean squared error, over all held-out rows."""
    estimator, splits = problem.estimator, problem.splits(n_folds)
    if hasattr(estimator, "probability"):
        estimator.set_params(probability=False)
    inert = {"gamma"} if estimator.kernel in ("linear", "precomputed") else set()
    used = estimator.get_params().keys() - inert
    settings = [tuple(item for item in _parameters(p).items() if item[0] in used) for p in points]
    distinct = list(dict.fromkeys(settings))
    search = GridSearchCV(
        estimator,
        [{name: [value] for name, value in setting} for setting in distinct],
        scoring="neg_mean_squared_error" if problem.regression else "accuracy",
        cv=splits,
        refit=False,
        error_score="raise",
        verbose=problem.show_progress,
    )
    with blaming(problem.name):
        results = search.fit(problem.X, problem.y).cv_results_
    scores = [results[f"split{fold}_test_score"] for fold in range(len(splits.folds))]
    pooled = np.average(scores, axis=0, weights=[len(fold) for fold in splits.folds])
    found = dict(zip(distinct, abs(pooled) if problem.regression else 100 * pooled, strict=True))
    return {p: float(f"{found[setting]:g}") for p, setting in zip(points, settings, strict=True)}


def _draw(problem: Problem, rates: dict[Point, float], best: Point, path: str) -> None:
    import matplotlib

    matplotlib.use("agg")
    scores = np.array(list(rates.values())) * (-1 if problem.regression else 1)
    name = "neg_mean_squared_error" if problem.regression else "accuracy (%)"
    search = GridSearchCV(problem.estimator, {}, scoring=name)
    search.best_index_ = list(rates).index(best)
    search.cv_results_ = {
        "params": [_parameters(point) for point in rates],
        "mean_test_score": scores,
        "rank_test_score": (-scores).argsort().argsort() + 1,
    }
    with whole_file(path) as file:
        plot_search(search).figure.savefig(file, format="png")
