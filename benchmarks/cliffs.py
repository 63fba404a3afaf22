"""Fit generated problems of every shape beside the peers, to find where speed falls off.

Every library runs in a process of its own, warms up on a few rows, and gives the median of its
fits. Its violation is then recomputed in float64. A peer is stopped at --limit seconds, or once it
is slower than another.
"""

import argparse
import math
import statistics
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
from harness import in_own_process, machine, median_seconds, seconds_of
from optimality import optimality
from sklearn.datasets import make_blobs, make_classification, make_friedman1
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

Data = tuple[Any, Any]
Case = tuple[Callable[[], Data], str, dict[str, Any]]


def noisy(n: int, d: int, **options: Any) -> Data:
    options = {"n_informative": min(d, 10), "n_redundant": 0, **options}
    clusters = 1 if d < 3 or "n_classes" in options else 2
    return make_classification(n, d, n_clusters_per_class=clusters, random_state=1, **options)


def easy(n: int, d: int) -> Data:
    return make_blobs(n, d, centers=2, random_state=1)


def words(n: int, d: int, density: float) -> Data:
    """Unit rows whose columns are as uneven as words, labelled by a hidden direction."""
    rng = np.random.default_rng(1)
    count = int(n * d * density)
    columns = (d ** (rng.random(count) ** 0.5)).astype(np.int32) - 1
    X = sp.csr_matrix((rng.random(count), (rng.integers(n, size=count), columns)), (n, d))
    score = X @ rng.normal(size=d)
    return normalize(X), score > np.median(score)


def repeated(n: int) -> Data:
    X, y = noisy(n, 4)
    return X.round(), y


def gram(n: int) -> Data:
    X, y = noisy(n, 20)
    return rbf_kernel(X, gamma=0.02), y


def svc(make: Callable[..., Data], *size: Any, data: Any = (), **params: Any) -> Case:
    return lambda: make(*size, **dict(data)), "SVC", params


CASES: dict[str, Case] = {
    **{f"{n} rows": svc(noisy, n, 13) for n in (50, 500, 5_000, 50_000)},
    "500000 easy rows": svc(easy, 500_000, 5),
    **{f"{d} features": svc(noisy, 8_000, d) for d in (1, 3, 37, 129, 1_001)},
    "500 x 20000": svc(noisy, 500, 20_000),
    "500 x 20000 easy": svc(easy, 500, 20_000),
    "20000 x 300 easy": svc(easy, 20_000, 300),
    **{
        f"density {density:.2%}": svc(words, 8_000, d, density, gamma=1.0)
        for d, density in ((200_000, 1e-4), (20_000, 2e-3), (2_000, 0.03), (300, 0.3))
    },
    **{f"{k} classes": svc(noisy, 10_000, 20, data={"n_classes": k}) for k in (3, 20, 200)},
    "1:1000 imbalance": svc(noisy, 60_000, 20, data={"weights": [0.999], "flip_y": 0}),
    **{f"C={C}": svc(noisy, 8_000, 7, C=C) for C in (0.01, 100, 10_000)},
    **{f"gamma={gamma}": svc(noisy, 8_000, 13, gamma=gamma) for gamma in (1e-6, 2.0, 1e3)},
    "repeated rows": svc(repeated, 50_000),
    "precomputed": svc(gram, 8_000, kernel="precomputed"),
    "poly": svc(noisy, 10_000, 13, kernel="poly"),
    "sigmoid": svc(noisy, 10_000, 13, kernel="sigmoid"),
    **{f"linear, {d} features": svc(noisy, 4_000, d, kernel="linear") for d in (5, 150, 1_500)},
    "linear, 500 x 20000": svc(noisy, 500, 20_000, kernel="linear"),
    "linear, sparse": svc(words, 8_000, 20_000, 2e-3, kernel="linear"),
    "linear, 20 classes": svc(noisy, 6_000, 30, data={"n_classes": 20}, kernel="linear"),
    "SVR": (lambda: make_friedman1(15_000, noise=1, random_state=1), "SVR", {"C": 10}),
    "NuSVR": (lambda: make_friedman1(10_000, 60, noise=1, random_state=1), "NuSVR", {}),
    "NuSVC": (lambda: noisy(15_000, 50), "NuSVC", {}),
    "one-class": (lambda: noisy(15_000, 50), "OneClassSVM", {}),
}
MODULES = {"svmcache": "svmcache", "intelex": "sklearnex.svm", "scikit-learn": "sklearn.svm"}


def time_fits(library: str, case: str) -> Iterator[Any]:
    """Yield whether it has the estimator, a first fit's seconds, the median, and the violation."""
    warnings.simplefilter("ignore")
    make, estimator, params = CASES[case]
    if not (kind := getattr(import_module(MODULES[library]), estimator, None)):
        yield False
        return
    (X, y), model = make(), kind(**params)
    X = X.astype(np.float32) if library == "intelex" else X
    model.fit(X[:40, :40] if params.get("kernel") == "precomputed" else X[:40], np.arange(40) % 2)
    yield True
    yield (first := seconds_of(lambda: model.fit(X, y)))
    yield median_seconds(lambda: model.fit(X, y), 0.3, first)
    yield optimality(model, X, y, slack=1e-5 if library == "intelex" else 1e-9).violation


def measure(library: str, case: str, limit: float, check_below: float) -> tuple[float, float]:
    """Seconds, infinite past `limit`; and the violation, if the seconds are below `check_below`."""
    with in_own_process(time_fits, library, case) as receive:
        try:
            if not receive():
                return math.inf, math.nan
            receive(limit)
        except (TimeoutError, ChildProcessError):
            return math.inf, math.nan
        seconds = receive()
        return seconds, receive() if seconds < check_below else math.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument("--limit", type=float, default=10.0)
    parser.add_argument("--peers", nargs="*", choices=list(MODULES)[1:], default=list(MODULES)[1:])
    options = parser.parse_args()
    print(machine("scikit-learn-intelex"), end="\n\n")
    print("| problem | ms | violation | fastest peer, ms | violation | ratio |\n|---|" + "--:|" * 5)
    ratios = []
    for case in CASES:
        if options.cases and not any(part in case for part in options.cases):
            continue
        ours, violation = measure("svmcache", case, 60, math.inf)
        best = options.limit, math.nan
        for peer in options.peers:
            best = min(best, measure(peer, case, min(options.limit, 2 * best[0] + 0.1), best[0]))
        over = "over " * (best[0] == options.limit)
        ratios.append(best[0] / ours)
        cells = (
            case,
            f"{ours * 1e3:.1f}",
            f"{violation:.1e}",
            f"{over}{best[0] * 1e3:.1f}",
            "" if over else f"{best[1]:.1e}",
            f"{over}{ratios[-1]:.1f}x",
        )
        print("| " + " | ".join(cells) + " |", flush=True)
    median = statistics.median(ratios)
    print(f"\nRatios: median {median:.1f}x, from {min(ratios):.1f}x to {max(ratios):.1f}x.")


if __name__ == "__main__":
    main()
