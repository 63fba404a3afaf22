"""Checks the accuracy promise on seeded random fits: raw real data, 0/1 rows and heavy repeats.

For each fit that reports convergence it recomputes the violation in float64, and compares
`predict` with the sign of `decision_function` on rows moved onto the boundary.
"""

import argparse
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from optimality import optimality
from sklearn import datasets

import svmcache

FILES = ("cpusmall.gz", "cadata.gz", "magic04.gz", "svmguide1", "svmguide3", "letter.gz", "a9a.gz")
BUNDLED = (datasets.load_breast_cancer, datasets.load_digits, datasets.load_diabetes)


class Result(NamedTuple):
    status: str
    violation: float  # over tol
    wrong_labels: int


def real_tables(folder: str | None) -> list[tuple[Any, Any]]:
    tables = [load(return_X_y=True) for load in BUNDLED]
    for name in FILES if folder else ():
        X, y = datasets.load_svmlight_file(Path(folder, name))
        tables.append((X.toarray(), y))
    return tables


def draw_rows(rng: np.random.Generator, tables: list[tuple[Any, Any]], most: int) -> Any:
    n_rows, kind = rng.integers(150, most), rng.choice(["raw", "raw", "bits", "repeats"])
    if kind == "bits":
        width = int(10 ** rng.uniform(1, 4))
        n_rows = min(n_rows, 2_000_000 // width)
        X = 1.0 * (rng.random((n_rows, width)) < rng.choice([0.05, 0.5, 0.9]))
        return X, X[:, :8] @ rng.normal(size=8) + 0.3 * rng.normal(size=n_rows)
    X, y = tables[rng.integers(len(tables))]
    rows = rng.permutation(len(y))[:n_rows]
    if kind == "repeats":
        rows = rng.choice(rows[: rng.integers(10, 100)], n_rows)
    if rng.random() < 0.3:
        rows = rows[y[rows].argsort(kind="stable")]
    return X[rows], y[rows] + 0.1 * y.std() * rng.normal(size=len(rows))


def draw_model(rng: np.random.Generator, X: Any) -> Any:
    name = rng.choice(["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
    kernels = ["rbf"] * 5 + ["poly", "sigmoid", "cosine", "tanimoto"]
    if X.size < 100_000:  # the check computes these slowly
        kernels += ["laplacian"] + ["chi2", "intersection"] * bool(X.min() >= 0)
    model = getattr(svmcache, name)(
        kernel=rng.choice(kernels),
        gamma=10 ** rng.uniform(-1.5, 3) / (X.shape[1] * X.var()),
        tol=rng.choice([1e-3, 1e-3, 1e-5]),
        n_jobs=1,
    )
    if model.kernel in ("laplacian", "chi2"):
        model.gamma = "scale"
    elif model.kernel != "rbf":
        model.gamma = 10 ** rng.uniform(-1, 0.3) / (X * X).sum(axis=1).mean()
    if hasattr(model, "C"):
        model.C = 10 ** rng.uniform(-1, 2.7)
    if hasattr(model, "nu"):
        model.nu = rng.uniform(0.05, 0.7)
    return model


def wrong_labels(model: Any, X: Any) -> int:
    """Bisects between rows on either side, and tests each point on the way."""
    decisions = model.decision_function(X)
    count = min((decisions >= 0).sum(), (decisions < 0).sum(), 16)
    above, below = X[decisions >= 0][:count], X[decisions < 0][:count]
    wrong = ((model.predict(X) == 1) != (decisions >= 0)).sum()
    for _ in range(30 if count else 0):
        middle = (above + below) / 2
        is_above = model.decision_function(middle) >= 0
        wrong += ((model.predict(middle) == 1) != is_above).sum()
        above[is_above], below[~is_above] = middle[is_above], middle[~is_above]
    return int(wrong)


def check(seed: int, tables: list[tuple[Any, Any]], most_rows: int) -> Result:
    rng = np.random.default_rng(seed)
    X, y = draw_rows(rng, tables, most_rows)
    model = draw_model(rng, X)
    if type(model).__name__.endswith("SVC"):
        y = (y > np.median(y)).astype(int)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y)
    wrong = wrong_labels(model, X) if hasattr(model, "decision_function") else 0
    return Result(model.fit_report_.status, optimality(model, X, y).violation / model.tol, wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("SVMCACHE_DATA"))
    parser.add_argument("--fits", type=int, default=3000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    tables, results = real_tables(options.data), []
    for seed in range(options.first_seed, options.first_seed + options.fits):
        results.append(result := check(seed, tables, 2500))
        if result.wrong_labels or (result.status == "converged" and result.violation > 1.5):
            print(f"seed {seed} breaks the promise: {result}", flush=True)
    violations = [result.violation for result in results if result.status == "converged"]
    print(dict(Counter(result.status for result in results)))
    print(f"violation over tol: median {np.median(violations):.2f}, worst {max(violations):.2f}")
    print(f"labels against their decision value: {sum(each.wrong_labels for each in results)}")


if __name__ == "__main__":
    main()
