"""Time the kernels that scikit-learn's SVMs lack beside a matrix and a precomputed fit.

The peer builds the matrix with scikit-learn or NumPy, and fits scikit-learn's SVC on it. Both sides
then predict held-out rows, to show that they agree.
"""

import argparse
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.svm
from harness import figure, machine, markdown, median_seconds
from sklearn.metrics.pairwise import pairwise_kernels
from workloads import Workload, fingerprints, libsvm_file

import svmcache

HELD_OUT = 300
FINGERPRINTS = Workload(fingerprints, "dense", rows=12_000 + HELD_OUT)
CASES = [(kernel, "fingerprints", FINGERPRINTS) for kernel in ("tanimoto", "cosine")] + [
    (kernel, name, Workload(libsvm_file(name), "dense"))
    for name in ("letter", "usps")
    for kernel in ("laplacian", "chi2", "intersection")
]


def matrix(kernel: str, gamma: float, A: Any, B: Any) -> Any:
    if kernel == "tanimoto":
        A, B = A.astype(np.float32), B.astype(np.float32)  # which is exact for bits
        products = A @ B.T
        return products / (A.sum(axis=1)[:, None] + B.sum(axis=1) - products)
    if kernel == "intersection":  # quicker than NumPy's minimum, row by row
        distances = sklearn.metrics.pairwise_distances(A, B, metric="manhattan")
        return (A.sum(axis=1)[:, None] + B.sum(axis=1) - distances) / 2
    return pairwise_kernels(A, B, kernel, filter_params=True, gamma=gamma)


def compare(kernel: str, X: Any, y: Any) -> list[str]:
    X = X - min(X.min(), 0)
    new, X, y = X[:HELD_OUT], X[HELD_OUT:], y[HELD_OUT:]
    model = svmcache.SVC(kernel=kernel)
    ours, began = median_seconds(lambda: model.fit(X, y), 1), time.perf_counter()
    peer = sklearn.svm.SVC(kernel="precomputed").fit(matrix(kernel, model.kernel_.gamma, X, X), y)
    theirs = time.perf_counter() - began
    same = peer.predict(matrix(kernel, model.kernel_.gamma, new, X)) == model.predict(new)
    return [figure(ours), figure(theirs), f"{figure(theirs / ours)}x", f"{same.mean():.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SVMCACHE_DATA", "."))
    folder = parser.parse_args().data
    rows = [[kernel, name, *compare(kernel, *data.load(folder))] for kernel, name, data in CASES]
    header = ["kernel", "data", "fit, s", "matrix and fit, s", "faster", "same labels"]
    print(machine(), markdown(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
