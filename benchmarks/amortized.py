"""Count solver calls on CoNLL04 entity-relation extraction, with and without the cache.

Training is on `train` and scoring on `dev` and `test` together, all through scipy.optimize.milp.
Each run is saved, so that `--only` can spread them out; the table and plot show all saved runs.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import structured_data as data
from harness import RESULTS, machine
from matplotlib.figure import Figure

from svmcache.structured import StructuredPerceptron, StructuredSVM

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from entity_relations import EntityRelations, examples, quality

SETTINGS: dict[str, dict[str, Any]] = {"no cache": {"amortize": False}, "exact cache": {}}
SETTINGS |= {f"epsilon={epsilon}": {"epsilon": epsilon} for epsilon in (0.1, 1, 10)}
LEARNERS = {"SVM": StructuredSVM, "perceptron": StructuredPerceptron}
RUNS = [f"{learner}:{setting}" for learner in LEARNERS for setting in SETTINGS]
RUNS.remove("perceptron:epsilon=0.1")
RUNS.remove("perceptron:epsilon=1")


class Counting(EntityRelations):
    """Notes after each solver call how many distinct solutions there have been."""

    local_search = True

    def __init__(self) -> None:
        self.seen: set[bytes] = set()
        self.distinct = [0]

    def solve(self, coefficients: Any, constraints: Any) -> Any:
        z = np.asarray(super().solve(coefficients, constraints))
        self.seen.add((z > 0.5).tobytes())  # here the length names the feasible set
        self.distinct.append(len(self.seen))
        return z


def measure(run: str, train: data.Split, test: data.Split) -> dict[str, Any]:
    learner, setting = run.split(":")
    estimator = LEARNERS[learner](model := Counting(), **SETTINGS[setting])
    start = time.process_time()
    report = estimator.fit(*train).fit_report_
    seconds, calls = time.process_time() - start, estimator.history_.solver_calls.tolist()
    return {
        "solver_calls": report.solver_calls,
        "distinct": len(model.seen),
        "cpu_s": seconds,
        **quality(test[1], estimator.predict(test[0])),
        "dual": report.get("dual"),
        "gap": report.get("gap"),
        "by_round": [[0, *calls], [model.distinct[count] for count in [0, *calls]]],
    }


def saved_rows() -> list[dict[str, Any]]:
    paths = {run: RESULTS / f"{file_name(run)}.json" for run in RUNS}
    saved = {run: json.loads(path.read_text()) for run, path in paths.items() if path.exists()}
    rows = []
    for run, figures in saved.items():
        uncached = saved.get(f"{run.partition(':')[0]}:no cache")
        share = figures["solver_calls"] / uncached["solver_calls"] if uncached else None
        rows.append({"run": run, "share_of_calls": share, **figures})
    return rows


def file_name(run: str) -> str:
    return f"amortized_{run.replace(':', '_').replace(' ', '_')}"


def plot(rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, learner in zip(figure.subplots(1, 2, sharey=True), LEARNERS, strict=True):
        for row in (row for row in rows if row["run"].startswith(learner)):
            setting, (calls, distinct) = row["run"].partition(":")[2], row["by_round"]
            axes.plot(calls, f"C{list(SETTINGS).index(setting)}", label=setting)
            if setting == "no cache":
                axes.plot(distinct, "k:", label="distinct solutions, no cache")
            if setting == "exact cache":
                axes.plot(distinct, "k--", lw=1, label="distinct solutions, exact cache")
        axes.set(title=learner, xlabel="round", xmargin=0, ymargin=0.02)
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("solver calls so far")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def main() -> None:
    parser = data.data_parser(__doc__)
    parser.add_argument("--only", nargs="*", choices=RUNS, default=RUNS, metavar="LEARNER:SETTING")
    options = parser.parse_args()
    sentences = data.conll04(options.data)
    train, test = examples(sentences["train"]), examples(sentences["dev"] + sentences["test"])
    for run in options.only:
        data.save_results(file_name(run), measure(run, train, test))
    rows = saved_rows()
    print(machine("scipy"), end="\n\n")
    data.print_table([{key: row[key] for key in row if key != "by_round"} for row in rows])
    plot(rows).savefig(RESULTS / "amortized.png", dpi=100)


if __name__ == "__main__":
    main()
