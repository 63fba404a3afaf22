"""Measure the table in csrc/base/costs.h, for each instruction set that this processor has.

Fits and predictions of two sizes separate a cost's slope from its fixed part.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable

import numpy as np

from svmcache import SVC, OneClassSVM
from svmcache._engine.bridge import ISA, ISA_NAMES

ROWS = 4096


def seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def value_seconds(features: int, single: bool) -> float:
    """Labels are computed in float32, and decision values in float64."""
    X = np.random.default_rng(0).normal(size=(ROWS, features))
    model = OneClassSVM(nu=0.5, n_jobs=1).fit(X)
    method, rows = model.predict if single else model.decision_function, X * 1.5
    return seconds(lambda: method(rows)) / ROWS / len(model.support_)


def step_seconds(variables: int, single: bool) -> float:
    """On noise, with a working set of every variable, pair steps are nearly all of the work."""
    X = np.random.default_rng(0).normal(size=(variables, 4))
    options = {"precision": "auto" if single else "float64", "shrinking": False, "n_jobs": 1}
    model = SVC(C=100, working_set_size=variables, max_iter=25 * variables, **options)
    return seconds(lambda: model.fit(X, np.arange(variables) % 2)) / model.n_iter_[0]


def row(single: bool, hertz: float) -> str:
    narrow, wide = value_seconds(8, single), value_seconds(136, single)
    feature = (wide - narrow) / 128
    variable = (step_seconds(512, single) - step_seconds(256, single)) / 256
    return (
        "{"
        + ", ".join(f"{cost * hertz:.2g}" for cost in (feature, narrow - 8 * feature, variable))
        + "}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ghz", type=float, required=True, help="the clock of a busy core")
    ghz = parser.parse_args().ghz
    if "SVMCACHE_ISA" in os.environ:
        warnings.simplefilter("ignore")  # of max_iter
        print(f"[SVMC_{ISA.upper()}] = {{{row(False, ghz * 1e9)}, {row(True, ghz * 1e9)}}},")
        return
    values = np.ones(2**25, np.float32)
    print(f"reading_cost: {seconds(values.max) / len(values) * ghz * 1e9:.2g}", flush=True)
    for name in ISA_NAMES[: ISA_NAMES.index(ISA) + 1]:
        subprocess.run(
            [sys.executable, *sys.argv], env=os.environ | {"SVMCACHE_ISA": name}, check=True
        )


if __name__ == "__main__":
    main()
