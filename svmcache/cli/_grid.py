"""`svmcache grid`. A point has the exponents of C, gamma and epsilon; one not searched is None."""

import os
import re
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain, compress, zip_longest
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from svmcache._engine.rows import is_sparse, to_scipy
from svmcache.cli._experiment import Experiment, Splits, error_prefix
from svmcache.cli._paths import check_output, named_after
from svmcache.io._files import is_ordinary_file, whole_file
from svmcache.io.text import Text, open_output
from svmcache.search import GridSearchCV, plot_search
from svmcache.svm import BY_FORMULATION

Point: TypeAlias = tuple[Any, ...]

_AXES = ("log2c", "log2g", "log2p")
_RESULT = re.compile(rb"(?:log2c=(\S+) )?(?:log2g=(\S+) )?(?:log2p=(\S+) )?rate=(\S+)")


def run(options: SimpleNamespace) -> None:
    _check_options(options)
    out = options.out or named_after(options.data, ".out")
    picture = _picture_path(options)
    for path in {out, picture} - {"null"}:
        check_output(path, options.data)
    rates: dict[Point, float] = {}
    if options.resume:
        path = named_after(options.data, ".out") if options.resume is True else options.resume
        rates = _read_results(path, options)
    n_resumed = len(rates)
    options.probability = 0
    experiment = Experiment(options)
    pairs = _coarse_to_fine(options.log2c, options.log2g)
    points = [(*pair, power) for pair in pairs for power in options.log2p or [None]]
    points = [point for point in points if point not in rates]
    if points:
        rates |= _evaluate(experiment, points, options.folds)

    sign, best, lines = -1 if experiment.regression else 1, next(iter(rates)), []
    for place, (point, rate) in enumerate(rates.items()):
        gain = sign * (rate - rates[best])
        if gain > 0 or (gain == 0 and point[1:] == best[1:] and point < best):
            best = point
        source = "resumed" if place < n_resumed else "local"
        leader = "".join(f"{name}={2.0**power}, " for name, power in _named(best, "c", "g", "p"))
        powers = " ".join(str(power) for power in point if power is not None)
        lines.append(f"[{source}] {powers} {rate} (best {leader}rate={rates[best]})")
    if out != "null":
        _write_results({point: rates[point] for point in points}, out, bool(options.resume))
    if not options.quiet:
        print(*lines, sep="\n")
    print(*_parameters(best).values(), rates[best])
    if picture != "null":
        _draw(experiment, rates, best, picture)


def _check_options(options: SimpleNamespace) -> None:
    if not (options.log2c or options.log2g or options.log2p):
        raise ValueError("-log2c and -log2g cannot both be null")
    if (options.log2c and options.C != 1) or (options.log2g and options.gamma):
        raise ValueError("use -log2c and -log2g, or set one to null to fix it with -c or -g")
    if options.log2p and (options.svm_type != 3 or options.epsilon != 0.1):
        raise ValueError("-log2p searches epsilon-SVR's epsilon: use it with -s 3, and without -p")
    if options.svmtrain:
        if os.path.basename(options.svmtrain).removesuffix(".exe") != "svm-train":
            raise ValueError(
                f"-svmtrain {options.svmtrain}: svmcache runs no other trainer. "
                "Leave the option out, or use grid.py"
            )
        warnings.warn(f"{options.svmtrain} is not run: svmcache fits the models", stacklevel=1)


def _named(point: Point, *names: str) -> list[tuple[str, Any]]:
    return [(name, power) for name, power in zip(names, point, strict=True) if power is not None]


def _parameters(point: Point) -> dict[str, float]:
    return {name: 2.0**power for name, power in _named(point, "C", "gamma", "epsilon")}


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
    searched = [bool(getattr(options, axis)) for axis in _AXES]
    while words := text.words():
        found = _RESULT.fullmatch(b" ".join(words))
        if not found or list(map(bool, found.groups()[:-1])) != searched:
            form = "".join(f"{axis}=... " for axis in compress(_AXES, searched))
            raise text.error(f"expected {form}rate=...")
        *powers, rate = (word and text.numbers([word]).item() for word in found.groups())
        if max(abs(power or 0) for power in powers) >= 1000:
            raise text.error("an exponent is out of range")
        rates[tuple(powers)] = rate
    return rates


def _write_results(rates: dict[Point, float], path: str, append: bool) -> None:
    earlier = Text(path).content if append and is_ordinary_file(path) else b""
    with open_output(path) as file:
        file.write(earlier)
        if earlier and not earlier.endswith(b"\n"):
            file.write(b"\n")
        for point, rate in rates.items():
            powers = "".join(f"{name}={power} " for name, power in _named(point, *_AXES))
            file.write(f"{powers}rate={rate}\n".encode())


def _evaluate(experiment: Experiment, points: list[Point], n_folds: int) -> dict[Point, float]:
    """Each point's accuracy in percent, or mean squared error, over all held-out rows."""
    splits, used = experiment.splits(n_folds), _estimator(experiment).get_params().keys()
    used -= {"gamma"} - experiment.data.kernel.parameters.keys()
    settings = [tuple(item for item in _parameters(p).items() if item[0] in used) for p in points]
    distinct = list(dict.fromkeys(settings))
    totals, ordinary = np.zeros(len(distinct)), []
    for training, held_out in splits:
        if (
            experiment.only_class(training) is None
            and experiment.usable_nu(training) == experiment.settings.nu
        ):
            ordinary.append(held_out)
            continue
        for place, setting in enumerate(distinct):  # a fold that the estimator would refuse
            predicted = experiment.predict_fold(training, held_out, **dict(setting))
            totals[place] += (predicted == experiment.y[held_out]).sum()
    if ordinary:
        with error_prefix(experiment.name):
            totals += _search(experiment, list(map(dict, distinct)), ordinary)
    pooled = totals / len(experiment.y)
    found = dict(zip(distinct, abs(pooled) if experiment.regression else 100 * pooled, strict=True))
    return {p: float(f"{found[setting]:g}") for p, setting in zip(points, settings, strict=True)}


def _estimator(experiment: Experiment) -> Any:
    kernel, options = experiment.data.kernel, experiment.options
    estimator = BY_FORMULATION[experiment.settings.formulation](n_jobs=options.jobs)
    parameters = vars(options) | {
        "kernel": kernel.name,
        "gamma": kernel.gamma,
        "probability": False,
    }
    parameters |= {
        "shrinking": bool(options.shrinking),
        "class_weight": dict(enumerate(experiment.class_weights)),
    }
    return estimator.set_params(
        **{name: parameters[name] for name in estimator.get_params().keys() & parameters.keys()}
    )


def _search(experiment: Experiment, settings: list[dict[str, float]], folds: list[Any]) -> Any:
    """Each setting's score, summed over the rows of these folds."""
    search = GridSearchCV(
        _estimator(experiment),
        [{name: [value] for name, value in setting.items()} for setting in settings],
        scoring="neg_mean_squared_error" if experiment.regression else "accuracy",
        cv=Splits(folds, len(experiment.y)),
        refit=False,
        error_score="raise",
        verbose=experiment.show_progress,
    )
    X = experiment.data.X
    results = search.fit(to_scipy(X) if is_sparse(X) else X, experiment.y).cv_results_
    return sum(len(fold) * results[f"split{place}_test_score"] for place, fold in enumerate(folds))


def _draw(experiment: Experiment, rates: dict[Point, float], best: Point, path: str) -> None:
    from matplotlib.figure import Figure

    scores = np.array(list(rates.values())) * (-1 if experiment.regression else 1)
    name = "neg_mean_squared_error" if experiment.regression else "accuracy (%)"
    search = GridSearchCV(_estimator(experiment), {}, scoring=name)
    search.best_index_ = list(rates).index(best)
    search.cv_results_ = {
        "params": [_parameters(point) for point in rates],
        "mean_test_score": scores,
        "rank_test_score": (-scores).argsort().argsort() + 1,
    }
    with whole_file(path) as file:
        plot_search(search, ax=Figure((9.2, 6), layout="constrained").subplots()).figure.savefig(
            file, format="png"
        )
