"""Time the parameter search and probability=True beside scikit-learn and scikit-learn-intelex.

Every timing is made in a new process, after a warm-up on a few rows. Run nothing else meanwhile.
"""

import argparse
import os
import statistics
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
from harness import (
    BLAS_OVERRIDES,
    RESULTS,
    figure,
    in_own_process,
    machine,
    markdown,
    seconds_of,
    write_csv,
)
from race_entrants import ENTRANTS, WARM_UP_ROWS
from sklearn import model_selection
from sklearn.metrics import log_loss
from workloads import GRID, GRID_DATA, WORKLOADS

import svmcache

Record = dict[str, Any]

PEERS = ("intelex32", "intelex64", "sklearn")
PROBABILITY_WORKLOADS = ("iris", "digits", "magic04", "a9a", "letter", "usps-poly", "magic04-nu")
PROBABILITY_ROWS = 10_000  # half to fit and half to score


def _estimator(library: str, kind: str, X: Any) -> tuple[Any, Any]:
    entrant = ENTRANTS[library]
    return getattr(import_module(entrant.module), kind), X.astype(entrant.dtype)


def _medians(models: Sequence[Any], X: Any, y: Any, budget: float) -> list[float]:
    """The models take turns, so that a slow spell of the machine spoils no ratio."""
    warnings.simplefilter("ignore")  # the peers remark on probability=True at every fit
    for model in models:
        model.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    rounds: list[list[float]] = []
    while sum(map(sum, rounds)) < budget:
        rounds.append([seconds_of(partial(model.fit, X, y)) for model in models])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _search(library: str, X: Any, y: Any, budget: float) -> Iterator[list[Record]]:
    SVC, X = _estimator(library, "SVC", X)
    # LIBSVM has one thread, so its search gets the other cores through joblib.
    n_jobs = -1 if library == "sklearn" else None
    searches = {"scikit-learn": model_selection.GridSearchCV(SVC(), GRID, n_jobs=n_jobs)}
    if library == "svmcache":
        searches = {"svmcache": svmcache.GridSearchCV(SVC(), GRID)} | searches
    with joblib.parallel_config(backend="threading"):
        times = _medians(list(searches.values()), X, y, budget)
    yield [
        {"search": name, "library": library, "seconds": seconds, "best_score": search.best_score_}
        for (name, search), seconds in zip(searches.items(), times, strict=True)
    ]


def _probability(
    library: str, workload: str, X: Any, y: Any, budget: float
) -> Iterator[list[Record]]:
    kind, X = _estimator(library, WORKLOADS[workload].estimator, X)
    params, half = WORKLOADS[workload].params, len(y) // 2
    calibrated = kind(**params, probability=True, random_state=0)
    plain, seconds = _medians([kind(**params), calibrated], X[:half], y[:half], budget)
    loss = log_loss(y[half:], calibrated.predict_proba(X[half:]))
    yield [
        {
            "workload": workload,
            "library": library,
            "plain": plain,
            "seconds": seconds,
            "log_loss": loss,
        }
    ]


def _each_library(steps: Any, peers: Sequence[str], *arguments: Any) -> list[Record]:
    records = []
    for library in ("svmcache", *peers):
        if find_spec(ENTRANTS[library].module.partition(".")[0]):
            with in_own_process(steps, library, *arguments) as receive:
                records += receive()
    return records


def time_search(data: Path, peers: Sequence[str] = PEERS, budget: float = 6) -> list[Record]:
    """The `grid` workload: five folds and the refit. svmcache's search comes first."""
    return _each_library(_search, peers, *GRID_DATA.load(data), budget)


def time_probability(
    data: Path,
    peers: Sequence[str] = PEERS,
    workloads: Sequence[str] = PROBABILITY_WORKLOADS,
    budget: float = 0.5,
) -> list[Record]:
    """A fit with and without probabilities, and the held-out log loss."""
    records = []
    for workload in workloads:
        X, y = (part[:PROBABILITY_ROWS] for part in WORKLOADS[workload].load(data))
        records += _each_library(_probability, peers, workload, X, y, budget)
    return records


def search_table(records: list[Record]) -> str:
    header = ["Search", "Estimator", "Seconds", "Times svmcache's", "Best score"]
    ours = records[0]["seconds"]
    rows = [
        [
            r["search"],
            r["library"],
            figure(r["seconds"]),
            figure(r["seconds"] / ours),
            f"{r['best_score']:.4f}",
        ]
        for r in records
    ]
    return markdown(header, rows)


def probability_table(records: list[Record]) -> str:
    header = ["Workload", "Library", "Fit, ms", "Times a plain fit", "Held-out log loss"]
    rows = [
        [
            r["workload"],
            r["library"],
            figure(1e3 * r["seconds"]),
            figure(r["seconds"] / r["plain"]),
            f"{r['log_loss']:.4f}",
        ]
        for r in records
    ]
    return markdown(header, rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("SVMCACHE_DATA", "."), help="data folder")
    add("--only", choices=("search", "probability"))
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--workloads", nargs="+", default=PROBABILITY_WORKLOADS, help="for probabilities")
    add("--output", type=Path, default=RESULTS, help="folder for tuning.{md,csv}")
    options = parser.parse_args(arguments)
    for name in BLAS_OVERRIDES:  # the timed processes start after this
        os.environ.pop(name, None)
    records, parts = [], [machine("scikit-learn-intelex")]
    if options.only != "probability":
        records += (found := time_search(options.data, options.peers))
        parts.append(search_table(found))
    if options.only != "search":
        records += (found := time_probability(options.data, options.peers, options.workloads))
        parts.append(probability_table(found))
    print(text := "\n\n".join(parts))
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "tuning.md").write_text(text + "\n")
    write_csv(options.output / "tuning.csv", records)


if __name__ == "__main__":
    main()
