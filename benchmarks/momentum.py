"""MomentumSVC beside SGDClassifier, each with its default stopping rule.

Both minimise the mean hinge loss plus 1e-4 * |w|^2 / 2. Times are for a whole call to `fit`.
"""

import argparse
import os
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from harness import RESULTS, figure, machine, markdown, median_seconds
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from workloads import WORKLOADS, Workload, generated, libsvm_file

from svmcache.momentum import MomentumSVC

ALPHA = 1e-4


def imdb(folder: Path) -> tuple[Any, Any]:
    """Word counts of film reviews (Maas et al.). A row stores the gaps between its columns."""
    with np.load(folder / "imdb.npz") as data:
        indptr, sums = data["indptr"].astype(np.int32), np.append(0, data["gaps"]).cumsum()
        indices = (sums[1:] - sums[indptr[:-1]].repeat(np.diff(indptr))).astype(np.int32)
        return sp.csr_array((data["counts"].astype(float), indices, indptr)), data["y"]


PROBLEMS = {name: WORKLOADS[name] for name in ("a9a", "w8a", "cod-rna", "news20")}
PROBLEMS["imdb"] = Workload(imdb, "tfidf")
PROBLEMS["magic04-raw"] = Workload(libsvm_file("magic04"), "dense")
PROBLEMS["generated"] = Workload(generated(200_000, 100), "dense")
METHODS = {"plain SGD": {"momentum": 0}, "heavy ball": {"s": 0}, "Nesterov": {"s": 1}}
SEEDS = 3


def objective(model: Any, X: Any, y: Any) -> float:
    """Summed over the one-vs-rest models, and computed alike for every library."""
    scores = model.decision_function(X).reshape(len(y), -1)
    signs = np.where(y[:, None] == model.classes_[-scores.shape[1] :], 1, -1)
    return np.maximum(1 - signs * scores, 0).sum() / len(y) + ALPHA / 2 * np.sum(model.coef_**2)


def timed(model: Any, X: Any, y: Any, budget: float = 0.3) -> tuple[float, float]:
    return median_seconds(partial(model.fit, X, y), budget), objective(model, X, y)


def table_row(name: str, X: Any, y: Any) -> list[str]:
    """Train on four fifths of the rows, and score on the rest."""
    cut, runs = len(y) * 4 // 5, []
    train, test = (X[:cut], y[:cut]), (X[cut:], y[cut:])
    for seed in range(SEEDS):
        models = (kind(random_state=seed) for kind in (SGDClassifier, MomentumSVC))
        runs.append([(*timed(model, *train), model.score(*test)) for model in models])
    figures = np.array(runs)
    cells = [
        f"{figure(1e3 * seconds)} ({value:.4f}, {score:.1%})"
        for seconds, value, score in np.median(figures, axis=0)
    ]
    ratios = figures[:, 0, 0] / figures[:, 1, 0]
    return [name, *cells, f"{np.median(ratios):.1f}x ({ratios.min():.1f}x)"]


def curve(X: Any, y: Any, options: dict[str, Any]) -> Iterator[tuple[float, float]]:
    for epochs in 1, 2, 4, 8, 16, 32:
        runs = []
        for seed in range(3):
            model = MomentumSVC(
                alpha=ALPHA, max_iter=epochs, tol=None, random_state=seed, **options
            )
            runs.append(timed(model, X, y, budget=0.05))
        seconds, values = zip(*runs, strict=True)
        yield 1e3 * statistics.median(seconds), statistics.median(values)


def plot(folder: Path, names: list[str]) -> Path:
    picture = Figure(figsize=(3.4 * len(names), 3), layout="constrained")
    for ax, name in zip(picture.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        X, y = PROBLEMS[name].load(folder)
        timed(MomentumSVC(alpha=ALPHA), X, y, budget=1)  # the first fits pay for fresh memory
        for (label, options), marker in zip(METHODS.items(), "osx", strict=True):
            ax.semilogx(*np.transpose(list(curve(X, y, options))), marker=marker, ms=4, label=label)
        seconds, value = timed(SGDClassifier(alpha=ALPHA, n_jobs=-1, random_state=0), X, y)
        ax.plot(1e3 * seconds, value, "k*", label="SGDClassifier")
        ax.set(title=name, xlabel="milliseconds")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    picture.axes[0].set_ylabel("objective")
    picture.axes[0].legend()
    RESULTS.mkdir(exist_ok=True)
    picture.savefig(RESULTS / "momentum.png", dpi=100)
    return RESULTS / "momentum.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SVMCACHE_DATA"))
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--plot", action="store_true", help="draw objective against time instead")
    arguments = parser.parse_args()
    if arguments.data is None and arguments.only != ["generated"]:
        parser.error("pass --data or set SVMCACHE_DATA, or use --only generated")
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(machine(), end="\n\n")
    if arguments.plot:
        print(plot(arguments.data, arguments.only))
        return
    header = ["data", "SGDClassifier: ms (objective, accuracy)", "MomentumSVC", "faster (worst)"]
    rows = [table_row(name, *PROBLEMS[name].load(arguments.data)) for name in arguments.only]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
