"""Time whole processes of `svmcache train`, `predict` and `scale` beside LIBSVM's programs.

Each side predicts with its own model. Run nothing else on the machine.
"""

import argparse
import gzip
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import BLAS_OVERRIDES, RESULTS, figure, machine, markdown, median_seconds, write_csv

# The test file, and the options of train and of scale.
CASES = {
    "heart_scale": ("heart_scale", [], []),
    "svmguide1": ("svmguide1.t", [], []),
    "a9a": ("a9a.t", [], ["-l", "0"]),
    "usps": ("usps.t", ["-c", "10"], []),
    "letter": ("letter.t", ["-c", "10"], []),
    "news20": ("news20", ["-t", "0"], ["-l", "0"]),
}
PROGRAMS = {
    "libsvm": lambda tool: [f"svm-{tool}"],
    "svmcache": lambda tool: [sys.executable, "-m", "svmcache", tool],
}


def unpack(source: Path, folder: Path) -> str:
    """LIBSVM reads only plain files, so both sides get those."""
    packed = source.with_name(f"{source.name}.gz")
    content = source.read_bytes() if source.exists() else gzip.decompress(packed.read_bytes())
    (folder / source.name).write_bytes(content)
    return str(folder / source.name)


def timed(command: list[str], output: Path, budget: float) -> float:
    environment = {key: value for key, value in os.environ.items() if key not in BLAS_OVERRIDES}

    def call() -> None:
        with output.open("wb") as file:
            subprocess.run(
                command, stdout=file, stderr=subprocess.DEVNULL, env=environment, check=True
            )

    return median_seconds(call, budget)


def measure(name: str, folder: Path, options: argparse.Namespace) -> Iterator[dict[str, object]]:
    test_name, train_options, scale_options = CASES[name]
    train, test = (unpack(options.data / each, folder) for each in (name, test_name))
    for tool in ("train", "predict", "scale"):
        seconds, printed = {}, {}
        for side, program in PROGRAMS.items():
            model = str(folder / f"{side}.model")
            arguments = {
                "train": ["-q", *train_options, train, model],
                "predict": [test, model, str(folder / "predictions")],
                "scale": [*scale_options, train],
            }[tool]
            seconds[side] = timed(program(tool) + arguments, folder / "stdout", options.budget)
            printed[side] = (folder / "stdout").read_text()
        check = ""
        if tool == "predict":
            check = " and ".join(text.split()[2] for text in printed.values())
        elif tool == "scale":
            check = "same bytes" if len(set(printed.values())) == 1 else "outputs differ"
        ratio = seconds["libsvm"] / seconds["svmcache"]
        yield {"data": name, "command": tool, **seconds, "speed-up": ratio, "check": check}


def start_up(folder: Path, options: argparse.Namespace) -> list[list[str]]:
    """Jobs that are all start-up, beside NumPy's import. They take turns, to share any drift."""
    data, model = unpack(options.data / "heart_scale", folder), str(folder / "start.model")
    script = f"import svmcache; svmcache.load_model({model!r}).predict([[0] * 13])"
    commands = {
        "import numpy": [sys.executable, "-c", "import numpy"],
        "train": [*PROGRAMS["svmcache"]("train"), "-q", data, model],
        "predict": [*PROGRAMS["svmcache"]("predict"), data, model, str(folder / "predictions")],
        "load_model, then predict": [sys.executable, "-c", script],
    }
    rounds = [[timed(each, folder / "stdout", 0) for each in commands.values()] for _ in range(15)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    return [
        [name, figure(seconds), figure(seconds / medians[0])]
        for name, seconds in zip(commands, medians, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("SVMCACHE_DATA", "."), help="data folder")
    add("--cases", nargs="+", choices=CASES, default=["heart_scale", "a9a", "usps", "letter"])
    add("--budget", type=float, default=2.0, help="seconds to spend repeating a short command")
    options = parser.parse_args()
    if not shutil.which("svm-train"):
        parser.error("LIBSVM's programs are not installed (Debian: libsvm-tools)")
    with tempfile.TemporaryDirectory() as folder:
        records = [row for name in options.cases for row in measure(name, Path(folder), options)]
        starts = start_up(Path(folder), options)
    RESULTS.mkdir(exist_ok=True)
    write_csv(RESULTS / "command_line.csv", records)
    rows = [[figure(v) if isinstance(v, float) else v for v in row.values()] for row in records]
    print(machine(), markdown(list(records[0]), rows), sep="\n\n", end="\n\n")
    print(markdown(["heart_scale", "seconds", "times NumPy's import"], starts))


if __name__ == "__main__":
    main()
