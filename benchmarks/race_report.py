"""The race's records as Markdown tables and a chart."""

from collections.abc import Callable, Collection
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from harness import figure, markdown
from matplotlib.figure import Figure
from race_entrants import PEERS

Record = dict[str, Any]  # one library on one workload


def fastest(records: list[Record], key: str, among: Collection[str] = PEERS) -> Record | None:
    timed = [record for record in records if record["library"] in among and key in record]
    return min(timed, key=lambda record: record[key], default=None)


def ratio(
    key: str, rivals: Collection[str] = PEERS, ours: str = "svmcache"
) -> Callable[[list[Record]], float | None]:
    def of(records: list[Record]) -> float | None:
        rival, own = fastest(records, key, rivals), fastest(records, key, [ours])
        return rival[key] / own[key] if rival and own else None

    return of


RATIOS = {
    "fit": ratio("fit"),
    "predict": ratio("predict"),
    "one row, over scikit-learn": ratio("one_row", ["sklearn"]),
    "fit with AVX2": ratio("fit", ours="avx2"),
    "fit, over one thread": ratio("fit", ["one-thread"]),
    "predict, over one thread": ratio("predict", ["one-thread"]),
}


SUMMARIES: dict[str, Callable[[Any], float]] = {
    "least": min,
    "greatest": max,
    "median": median,
    "geometric mean": geometric_mean,
}


def by_workload(records: list[Record]) -> dict[str, list[Record]]:
    names = dict.fromkeys(record["workload"] for record in records)
    return {name: [record for record in records if record["workload"] == name] for name in names}


def speedups(records: list[Record]) -> dict[str, dict[str, float]]:
    """For each ratio that was measured: its value by workload, then their summaries."""
    found = {}
    for title, of in RATIOS.items():
        values = {name: value for name, own in by_workload(records).items() if (value := of(own))}
        if values:
            found[title] = values | {
                name: summarise(values.values()) for name, summarise in SUMMARIES.items()
            }
    return found


def summary(records: list[Record]) -> str:
    found, rows = speedups(records), []
    for name, own in [*by_workload(records).items(), *((name, []) for name in SUMMARIES)]:
        rivals = [fastest(own, key) for key in ("fit", "predict")]
        names = list(dict.fromkeys(rival["library"] for rival in rivals if rival))
        names += [f"**{record['library']} failed**" for record in own if "error" in record]
        cells = [f"{figure(values[name])}x" if name in values else "" for values in found.values()]
        shape = "{:,} x {:,}".format(*own[0]["shape"]) if own and "shape" in own[0] else ""
        rows.append([name, shape, ", ".join(names), *cells])
    return markdown(["workload", "rows x features", "fastest peer (fit, predict)", *found], rows)


def fit_cell(record: Record) -> str:
    if "stopped_at" in record:
        return f"stopped at {figure(record['stopped_at'])}"
    return figure(record["fit"]) if "fit" in record else record["status"]


def predict_cell(record: Record, key: str, scale: float) -> str:
    if key not in record:
        return ""
    about = "~" if key == "predict" and record["predict_estimated"] else ""
    return about + figure(scale * record[key]) + ("†" if "stopped_at" in record else "")


def memory_cell(record: Record) -> str:
    if "extra_mb" not in record:
        return ""
    limit = f" (limit {record['limit_mb']:.0f})" if "limit_mb" in record else ""
    return f"{record['extra_mb']:.0f}{limit}"


def optimality_cell(record: Record) -> str:
    return "{objective:.8g}, {violation:.1e}".format_map(record) if "objective" in record else ""


DETAILS: dict[str, Callable[[Record], str]] = {
    "Fit, seconds": fit_cell,
    "Predict up to 10,000 rows, seconds": lambda record: predict_cell(record, "predict", 1),
    "Predict one row, microseconds": lambda record: predict_cell(record, "one_row", 1e6),
    "Peak extra memory of fit and predict, MB": memory_cell,
    "Objective and true violation, recomputed in float64": optimality_cell,
}
NOTES = """\
intelex32 and intelex64 are scikit-learn-intelex on float32 and on float64 input; one-thread and \
avx2 are svmcache. liblinear is scikit-learn's `LinearSVC` with the hinge loss, which also \
penalises its intercept; its objective is the primal one, negated. \
A peer is stopped once its fit is clearly slower than the fastest peer's. \
† With svmcache's support vectors, since its own fit was stopped. \
~ Scaled up from a sample of the rows. \
The memory limit is `cache_size`, twice the data as float64, 100 bytes a row, 64 MB and the \
fitted model."""


def report(machine: str, gflops: dict[str, float], records: list[Record]) -> str:
    parts = [machine]
    if speedups(records) or any("error" in record for record in records):
        parts += ["### How many times faster svmcache is", summary(records)]
    libraries = list(dict.fromkeys(record["library"] for record in records))
    for title, cell in DETAILS.items():
        rows = [[name, *map(cell, own)] for name, own in by_workload(records).items()]
        if any(any(row[1:]) for row in rows):
            parts += [f"### {title}", markdown(["workload", *libraries], rows)]
    parts.append(NOTES)
    parts += [
        "{library} failed on {workload}: {error}".format(**r) for r in records if "error" in r
    ]
    if gflops:
        peak = gflops["matrix product"]
        rows = [[name, f"{rate:.0f}", f"{rate / peak:.0%}"] for name, rate in gflops.items()]
        parts += ["### Dense tiles in `predict`", markdown(["float32", "GFLOP/s", "share"], rows)]
    return "\n\n".join(parts)


def draw(records: list[Record], machine: str, path: Path) -> None:
    """Bars of the fit and predict ratios, which start at a tie on a logarithmic axis."""
    found = speedups(records)
    if "fit" not in found:
        return
    names = sorted(
        found["fit"].keys() - SUMMARIES.keys(), key=found["fit"].__getitem__, reverse=True
    )
    places = {name: float(place) for place, name in enumerate(names)}
    places["median"] = len(names) + 0.4
    values = [value for title in ("fit", "predict") for value in found[title].values()]
    chart = Figure(figsize=(8.5, 1.7 + 0.26 * len(places)), layout="constrained")
    panels = chart.subplots(1, 2, sharex=True, sharey=True)
    for axes, title, colour in zip(panels, ("fit", "predict"), ("#2b6cb0", "#2f855a"), strict=True):
        shown = [found[title][name] for name in places]
        bars = axes.barh(list(places.values()), [v - 1 for v in shown], 0.7, 1, color=colour)
        bars[-1].set_color("#333333")
        axes.bar_label(bars, [f"{value:.1f}x" for value in shown], padding=3, fontsize=9)
        axes.set(xscale="log", title=title)
        axes.set_xticks([0.1, 0.3, 1, 3, 10, 30, 100], ["0.1", "0.3", "1", "3", "10", "30", "100"])
        axes.set_xlim(min(1, min(values) / 1.6) if min(values) < 1 else 1, 1.8 * max(*values, 1))
        axes.minorticks_off()
        axes.axvline(1, color="#333333", linewidth=0.8)
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[0].set_yticks(list(places.values()), list(places))
    panels[0].set_ylim(places["median"] + 0.7, -0.7)
    chart.suptitle(
        "Times faster than the fastest of scikit-learn, scikit-learn-intelex, LIBSVM and LIBLINEAR"
    )
    chart.supxlabel(machine.partition(";")[0], fontsize=9, color="#555555")
    chart.savefig(path, dpi=100)
