"""Time svmcache beside scikit-learn, scikit-learn-intelex, libsvm-official and LIBLINEAR.

Every library runs each workload in a new process: a warm-up on a few rows, then the timed runs,
of which short ones are repeated and give their median. scikit-learn and LIBSVM are stopped once
their fit is clearly slower than the fastest peer's, and then predict with svmcache's support
vectors. Run nothing else on the machine.
"""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp
from harness import BLAS_OVERRIDES, RESULTS, in_own_process, machine, write_csv
from optimality import optimality
from race_entrants import ENTRANTS, OURS, PEERS, Solution, full_parameters, measure, tile_rates
from race_report import Record, draw, fastest, report
from threadpoolctl import threadpool_limits
from workloads import LARGE, WORKLOADS

# A peer is clearly slower past this multiple of the fastest one's time, and this many seconds.
FIT_MARGIN, PREDICT_MARGIN, PATIENCE = 1.15, 3.0, 1.0
# scikit-learn-intelex can lead at prediction while it trails at fitting, and cannot borrow a model.
STOPPABLE = ("libsvm", "sklearn")


def megabytes(array: Any) -> float:
    return (12 * array.nnz if sp.issparse(array) else 8 * array.size) / 2**20


def run(name: str, folder: Path, done: list[Record], options: argparse.Namespace) -> Record:
    def limit(key: str, margin: float) -> float:
        best = fastest(done, key)
        if options.patient or name not in STOPPABLE or not best:
            return options.limit
        return min(max(margin * best[key], PATIENCE), options.limit)

    arguments = (name, folder, options.budget, limit("predict", PREDICT_MARGIN))
    record: Record = {"status": "finished"}
    try:
        with in_own_process(measure, *arguments, False) as receive:
            if not receive():
                return {"status": "no such estimator"}
            try:
                receive(limit("fit", FIT_MARGIN))
            except TimeoutError:
                record = {"status": "stopped", "stopped_at": limit("fit", FIT_MARGIN)}
            else:
                result, record["solution"] = receive()
                return record | result
        if name in STOPPABLE and (folder / "model").exists():
            with in_own_process(measure, *arguments, True) as receive:
                record |= receive()
    except ChildProcessError as error:
        return record | {"status": "failed", "error": str(error)}
    return record


def check(record: Record, kind: str, params: dict[str, Any], X: Any, y: Any) -> None:
    """Add the objective and the true violation of a record's solution."""
    coefficients, support, classes, intercept = Solution(*record["solution"])
    model = type(kind, (SimpleNamespace,), {})(
        **params, dual_coef_=coefficients, support_=support, intercept_=intercept
    )
    if classes is not None:  # LIBSVM keeps them in order of appearance
        model.classes_ = np.arange(len(classes))
        y = (y[:, None] == np.asarray(classes)).argmax(axis=1)
    # A float32 coefficient on its bound is rounded off it.
    found = optimality(model, X, y, slack=1e-5 if coefficients.dtype == np.float32 else 1e-9)
    record.update(objective=float(found.objective), violation=float(found.violation))


def race(workload: str, options: argparse.Namespace) -> list[Record]:
    chosen = (WORKLOADS | LARGE)[workload]
    kind, params, (X, y) = chosen.estimator, chosen.params, chosen.load(options.data)
    full = full_parameters(kind, params, X)
    records: list[Record] = []
    with tempfile.TemporaryDirectory() as directory:
        folder = Path(directory)
        joblib.dump((kind, params, X, y), folder / "problem")
        for name in options.libraries:
            record = {"workload": workload, "shape": X.shape, "library": name}
            record |= run(name, folder, records, options)
            outcome = f"{record['fit']:.3g} s" if "fit" in record else record["status"]
            print(f"{workload}: {name} {outcome}", file=sys.stderr, flush=True)
            records.append(record)

    solved = {record["library"]: record for record in records if record.get("solution")}
    if "svmcache" in solved:
        coefficients, support, *_ = solved["svmcache"]["solution"]
        allowed = full["cache_size"] + 2 * megabytes(X) + 100 * X.shape[0] / 2**20 + 64
        solved["svmcache"]["limit_mb"] = allowed + megabytes(coefficients) + megabytes(X[support])
    if options.check == "each-library":
        twins = sorted(solved.keys() & {"intelex32", "intelex64"}, key=lambda n: solved[n]["fit"])
        solved = {n: solved[n] for n in solved if n not in ("one-thread", "avx2", *twins[1:])}
    if options.check != "none":
        with threadpool_limits(1), ThreadPoolExecutor(joblib.cpu_count()) as pool:
            list(pool.map(lambda record: check(record, kind, full, X, y), solved.values()))
    return [{key: record[key] for key in record if key != "solution"} for record in records]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("SVMCACHE_DATA", "."), help="data folder")
    add(
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, *LARGE],
        default=list(WORKLOADS),
    )
    add(
        "--large",
        action="store_const",
        const=list(LARGE),
        dest="workloads",
        help="run the large workloads",
    )
    add("--libraries", nargs="+", choices=ENTRANTS, default=list(ENTRANTS))
    add(
        "--check",
        choices=("each-library", "each-run", "none"),
        default="each-library",
        help="whose objective and violation to recompute in float64",
    )
    add("--budget", type=float, default=0.4, help="seconds to spend repeating a short fit")
    add("--limit", type=float, default=100, help="seconds after which any fit is stopped")
    add("--patient", action="store_true", help="stop no peer before --limit")
    add("--no-tiles", action="store_true", help="leave out the dense tile rate")
    add("--output", type=Path, default=RESULTS, help="folder for race.{md,json,csv,png}")
    options = parser.parse_args(arguments)
    missing = [name for name in PEERS if not find_spec(PEERS[name].module.partition(".")[0])]
    if missing:
        print(f"Not installed: {', '.join(missing)}", file=sys.stderr)
    options.libraries = [n for n in OURS | PEERS if n in options.libraries and n not in missing]
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    for name in BLAS_OVERRIDES:  # the timed processes start after this
        os.environ.pop(name, None)
    options.output.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"machine": machine("scikit-learn-intelex", "libsvm-official")}
    results |= {"gflops": {}, "records": []}
    if not options.no_tiles:
        with in_own_process(tile_rates, options.budget) as receive:
            results["gflops"] = receive()
    for workload in options.workloads:
        try:
            results["records"] += race(workload, options)
        except FileNotFoundError as error:
            print(f"{workload}: skipped, since {error.filename} is missing", file=sys.stderr)
        (options.output / "race.json").write_text(json.dumps(results, indent=1))
    text = report(**results)
    print(text)
    (options.output / "race.md").write_text(text + "\n")
    write_csv(options.output / "race.csv", results["records"])
    draw(results["records"], results["machine"], options.output / "race.png")


if __name__ == "__main__":
    main()
