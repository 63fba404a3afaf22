"""FairSVC: how even the groups' held-out results are for each q, and what a fit costs."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import RESULTS, figure, machine, markdown, median_seconds
from matplotlib.figure import Figure
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from svmcache.fair import FairSVC, plot_uniformity, uniformity

Grouped = tuple[Any, Any, Any]
QS, SEEDS = (0, 1, 5, 20), 5
SIZES = [(250_000, 250), (500_000, 500), (1_000_000, 1000), (1_000_000, 100), (1_000_000, 10_000)]


def vehicle(folder: Path) -> Grouped:
    data = np.load(folder / "vehicle_sensor_subsample.npz")
    return data["X"], data["y"], data["device"]


def letter(folder: Path) -> Grouped:
    """A to M against N to Z, with each letter a group."""
    X, letters = load_svmlight_file(folder / "letter.gz")
    return X.toarray(), letters <= 13, letters


def adult(folder: Path, by: str = "education") -> Grouped:
    table: Any = np.genfromtxt(
        folder / "adult_raw.csv.gz", None, delimiter=",", names=True, encoding="utf-8"
    )
    columns = [
        table[name][:, None] for name in table.dtype.names if name not in ("income", "split")
    ]
    encode, scale = OneHotEncoder(sparse_output=False), StandardScaler()
    parts = [(encode if part.dtype.kind == "U" else scale).fit_transform(part) for part in columns]
    return np.hstack(parts), table["income"], table[by]


def unlike_sites(n_rows: int, n_sites: int, n_features: int = 50) -> Grouped:
    """Sites differ in size, in their mean, and in how far their rule is from the shared one."""
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 0.5, n_sites)
    sites = rng.choice(n_sites, n_rows, p=shares / shares.sum())
    X = rng.normal(size=(n_rows, n_features)) + rng.normal(0, 0.3, (n_sites, n_features))[sites]
    departures = rng.exponential(0.6, (n_sites, 1)) * rng.normal(size=(n_sites, n_features))
    rules = rng.normal(size=n_features) + departures
    return X, np.einsum("ij,ij->i", X, rules[sites]) + rng.normal(size=n_rows) > 0, sites


# The data, and its alpha.
PROBLEMS: dict[str, tuple[Callable[[Path], Grouped], float]] = {
    "letter": (letter, 1e-4),
    "vehicle": (vehicle, 0.1),
    "adult": (adult, 1e-3),
    "generated": (lambda _: unlike_sites(50_000, 100, 10), 1e-3),
}


def held_out(data: Grouped, q: float, alpha: float, seed: int) -> tuple[Any, Any]:
    """Return each group's loss and accuracy on the 30% of its rows that training did not see."""
    X, y, groups = data
    groups = np.unique(groups, return_inverse=True)[1]
    train, test = train_test_split(
        np.arange(len(y)), test_size=0.3, stratify=groups, random_state=seed
    )
    model = FairSVC(q, alpha=alpha, group_weight="uniform").fit(X[train], y[train], groups[train])
    margins = np.where(y[test] == model.classes_[1], 1, -1) * model.decision_function(X[test])
    sums, sizes = partial(np.bincount, groups[test]), np.bincount(groups[test])
    return sums(np.maximum(1 - margins, 0) ** 2) / sizes, 100 * sums(margins > 0) / sizes


def fairness(folder: Path, names: list[str]) -> None:
    rows = []
    picture = Figure(figsize=(3.4 * len(names), 3), layout="constrained")
    for ax, name in zip(picture.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        load, alpha = PROBLEMS[name]
        data, curves = load(folder), {}
        for q in QS:
            runs = [held_out(data, q, alpha, seed) for seed in range(SEEDS)]
            curves[q] = np.mean([np.sort(losses) for losses, _ in runs], axis=0)
            figures = []
            for losses, accuracies in runs:
                loss, score = uniformity(losses), uniformity(accuracies, greater_is_better=True)
                figures.append([*loss.values(), score.mean, score.worst])
            pairs = zip(
                np.mean(figures, 0), np.std(figures, 0), (3, 3, 3, 4, 3, 3, 1, 1), strict=True
            )
            rows.append([name, q, *(f"{mean:.{n}f} ± {spread:.{n}f}" for mean, spread, n in pairs)])
        plot_uniformity(curves, ylabel="held-out loss", ax=ax).set_title(name)
    header = ["data", "q", "mean loss", "worst 10%", "best 10%", "variance", "cosine", "entropy"]
    print(markdown([*header, "mean accuracy", "worst 10% accuracy"], rows))
    RESULTS.mkdir(exist_ok=True)
    picture.savefig(RESULTS / "fair.png", dpi=100)


def odds(folder: Path) -> None:
    """Adult by sex: the larger of the gaps in true and false positive rate, on the test split."""
    X, y, sex = adult(folder, "sex")
    train = adult(folder, "split")[2] == "train"
    test = ~train
    rows = []
    for q in QS:
        model = FairSVC(q).fit(X[train], y[train], sex[train])
        said = model.predict(X[test]) == model.classes_[1]
        rates = [
            [said[(y[test] == label) & (sex[test] == group)].mean() for group in model.groups_]
            for label in model.classes_
        ]
        gaps = np.ptp(model.group_losses_), np.ptp(rates, axis=1).max()
        rows.append([q, *(f"{gap:.3f}" for gap in gaps)])
    print(markdown(["q", "gap in training loss", "gap in equalized odds"], rows))


def speed() -> None:
    rows = []
    for n_rows, n_sites in SIZES:
        X, y, sites = unlike_sites(n_rows, n_sites)
        fits = [partial(FairSVC(q).fit, X, y, sites) for q in (1, 5)]
        fits.append(partial(LinearSVC(C=1 / (1e-4 * n_rows)).fit, X, y))
        rows.append(
            [f"{n_rows:,}", f"{n_sites:,}", *(figure(median_seconds(fit, 1)) for fit in fits)]
        )
    print(markdown(["rows", "sites", "q = 1: s", "q = 5: s", "LinearSVC: s"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SVMCACHE_DATA"))
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*PROBLEMS, "odds", "speed"],
        default=[*PROBLEMS, "odds", "speed"],
    )
    arguments = parser.parse_args()
    if arguments.data is None and set(arguments.only) - {"generated", "speed"}:
        parser.error("pass --data or set SVMCACHE_DATA, or use --only generated speed")
    print(machine(), end="\n\n")
    if names := [name for name in arguments.only if name in PROBLEMS]:
        fairness(arguments.data, names)
    if "odds" in arguments.only:
        odds(arguments.data)
    if "speed" in arguments.only:
        speed()


if __name__ == "__main__":
    main()
