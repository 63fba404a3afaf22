"""LIBSVM's own programs, and small data files to run them on."""

import shutil
import subprocess

import numpy as np
import pytest


def libsvm(tool, *arguments):
    """Run svm-train, svm-predict or svm-scale and return what it prints, or skip the test."""
    if not shutil.which(f"svm-{tool}"):
        pytest.skip(f"svm-{tool} is not installed")
    command = [f"svm-{tool}", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def sample(labels, n_rows=120, seed=0):
    """Overlapping classes that first appear in the given order, or for None a smooth target."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 5)) * (generator.random((n_rows, 5)) < 0.8)
    if labels is None:
        return X.round(4), (np.sin(X[:, 0]) + X[:, 1] + generator.normal(0, 0.3, n_rows)).round(4)
    place = np.arange(n_rows) % len(labels)
    X[np.arange(n_rows), place] += 1.5
    return X.round(4), np.array(labels)[place]


def write_data(path, X, y, base=1):
    with open(path, "w") as file:
        for label, row in zip(y.tolist(), X.tolist(), strict=True):
            print(label, *(f"{i}:{v}" for i, v in enumerate(row, base) if v), file=file)


def write_kernel(path, K, y, serials):
    with open(path, "w") as file:
        for label, serial, row in zip(y.tolist(), serials, K.tolist(), strict=True):
            print(label, *(f"{i}:{v}" for i, v in enumerate([serial, *row])), file=file)
