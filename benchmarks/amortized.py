"""Count solver calls on CoNLL04 entity-relation extraction, with and without the cache.

Training is on `train` and scoring on `dev` and `test` together, all through scipy.optimize.milp.
Each run is saved, so that `--only` can spread them out; the table and plot show all saved runs.
"""

import json
import time
from typing import Any

import structured_data as data
from amortized_task import EntityRelations, examples, quality
from harness import RESULTS, machine
from matplotlib.figure import Figure

from svmcache.structured import StructuredPerceptron, StructuredSVM


class WithoutSearch(EntityRelations):
    local_search = False


SETTINGS: dict[str, dict[str, Any]] = {
    "uncached": {"amortize": False},
    "default": {},
    "epsilon=10": {"epsilon": 10},
    "default,no-search": {"model": WithoutSearch()},
    "epsilon=10,no-search": {"epsilon": 10, "model": WithoutSearch()},
}
LEARNERS = {"svm": (StructuredSVM, {"C": 0.1}), "perceptron": (StructuredPerceptron, {})}
RUNS = [f"svm:{setting}" for setting in SETTINGS]
RUNS += [f"perceptron:{setting}" for setting in SETTINGS if "no-search" not in setting]


def measure(run: str, train: data.Split, test: data.Split) -> dict[str, Any]:
    learner, setting = run.split(":")
    kind, fixed = LEARNERS[learner]
    estimator = kind(**{"model": EntityRelations(), **fixed, **SETTINGS[setting]})
    start = time.perf_counter()
    report = estimator.fit(*train).fit_report_
    seconds = time.perf_counter() - start
    return {
        "solver_calls": report.solver_calls,
        "fit_s": seconds,
        **quality(test[1], estimator.predict(test[0])),
        "dual": report.get("dual"),
        "gap": report.get("gap"),
    }


def saved_rows() -> list[dict[str, Any]]:
    paths = {run: RESULTS / f"{file_name(run)}.json" for run in RUNS}
    saved = {run: json.loads(path.read_text()) for run, path in paths.items() if path.exists()}
    rows = []
    for run, figures in saved.items():
        uncached = saved.get(f"{run.partition(':')[0]}:uncached")
        share = figures["solver_calls"] / uncached["solver_calls"] if uncached else None
        rows.append({"run": run, "share_of_calls": share, **figures})
    return rows


def file_name(run: str) -> str:
    return f"amortized_{run.replace(':', '_')}"


def plot(rows: list[dict[str, Any]]) -> Figure:
    panels = {
        "solver_calls": ("Solver calls", "{:,.0f}"),
        "fit_s": ("Training time (s)", "{:.1f}"),
        "relation_f1": ("Relation F1", "{:.3f}"),
    }
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    names = [row["run"].replace(":", ": ").replace(",", ", ") for row in rows]
    colours = ["0.6" if name.endswith("uncached") else "C0" for name in names]
    for axes, (key, (title, style)) in zip(
        figure.subplots(1, 3, sharey=True), panels.items(), strict=True
    ):
        axes.bar_label(
            axes.barh(names, [row[key] for row in rows], color=colours), fmt=style, padding=3
        )
        axes.set(title=title, xmargin=0.25, ylim=(len(rows) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = data.data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS, metavar="LEARNER:SETTING")
    options = parser.parse_args()
    sentences = data.conll04(options.data)
    train, test = examples(sentences["train"], sentences["dev"] + sentences["test"])
    for run in options.only:
        data.save_results(file_name(run), measure(run, train, test))
    rows = saved_rows()
    print(machine("scipy"))
    data.print_table(rows)
    plot(rows).savefig(RESULTS / "amortized.png", dpi=100)


if __name__ == "__main__":
    main()
