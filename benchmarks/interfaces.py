"""Time each public call and command beside its nearest peer, on generated inputs.

Each has a small and a large input. svmcache also gets ten times the large one, to show how its
time grows. Run nothing else on the machine.
"""

import argparse
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

from harness import RESULTS, figure, machine, markdown, median_seconds, write_csv
from interfaces_cases import CASES, Case, MissingPeer
from sklearn.exceptions import ConvergenceWarning

Record = dict[str, float | None]
HEADER = ["call", "peer", "rows", "small: ms", "peer: ms", "faster"]
HEADER += ["large: ms", "peer: ms", "faster", "10 x large: ms", "growth"]


def seconds(case: Case, n_rows: int, ours: bool, budget: float) -> float | None:
    """None if the call needs something that is not installed."""
    try:
        call = case.prepare(n_rows, ours)
    except (MissingPeer, ModuleNotFoundError):
        return None
    return median_seconds(call, budget)


def measure(case: Case, sizes: list[str], budget: float) -> Record:
    record: Record = {}
    for size, n_rows in zip(("small", "large"), case.rows, strict=False):
        if size in sizes:
            for side, ours in ((size, True), (f"{size} peer", False)):
                if size == "small" and case.warm_up:
                    seconds(case, n_rows, ours, 0)
                record[side] = seconds(case, n_rows, ours, budget)
    if "tenfold" in sizes and len(case.rows) > 1:
        record["tenfold"] = seconds(case, 10 * case.rows[1], True, budget)
    return record


def table_row(name: str, record: Record) -> list[str]:
    def milliseconds(key: str) -> str:
        value = record.get(key)
        return figure(1e3 * value) if value else ""

    def ratio(over: str, under: str, least: float = 0) -> str:
        top, bottom = record.get(over), record.get(under)
        if not (top and bottom):
            return ""
        text = f"{figure(top / bottom)}x"
        return f"**{text}**" if top < least * bottom else text

    case = CASES[name]
    cells = [name, case.peer, " / ".join(f"{n_rows:,}" for n_rows in case.rows if n_rows)]
    for size in ("small", "large"):
        peer = f"{size} peer"
        cells += [milliseconds(size), milliseconds(peer), ratio(peer, size, least=1)]
    return [*cells, milliseconds("tenfold"), ratio("tenfold", "large")]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, sizes = parser.add_argument, ["small", "large", "tenfold"]
    add("--only", nargs="+", default=[""], metavar="TEXT", help="calls whose name holds any TEXT")
    add("--sizes", nargs="+", choices=sizes, default=sizes)
    add("--budget", type=float, default=0.15, help="seconds to spend repeating a short call")
    add("--output", type=Path, default=RESULTS, metavar="DIR", help="where interfaces.csv goes")
    options = parser.parse_args(arguments)
    names = [name for name in CASES if any(text in name for text in options.only)]
    if not names:
        parser.error(f"no call has such a name; choose from: {'; '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", FutureWarning)
        records = {name: measure(CASES[name], options.sizes, options.budget) for name in names}
    options.output.mkdir(parents=True, exist_ok=True)
    write_csv(options.output / "interfaces.csv", [{"call": n, **records[n]} for n in names])
    print(machine("libsvm-official", "python-crfsuite", "torch"), end="\n\n")
    print(markdown(HEADER, [table_row(name, records[name]) for name in names]))


if __name__ == "__main__":
    main()
