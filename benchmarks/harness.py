"""What the race and the timing table share: a stopwatch, a process to stop, and their output."""

import csv
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import joblib

RESULTS = Path(__file__).parent / "results"
# These keep OpenBLAS from choosing the best code for the processor.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def median_seconds(call: Callable[[], object], budget: float, first: float | None = None) -> float:
    """Repeat until `budget` seconds are spent. `first` is a run that was already timed."""
    times = [seconds_of(call) if first is None else first]
    spent = times[0]
    while spent < budget:
        times.append(seconds_of(call))
        spent += times[-1]
    return statistics.median(times)


def _forward(sender: Connection, steps: Callable[..., Iterator[Any]], *arguments: Any) -> None:
    try:
        for step in steps(*arguments):
            sender.send(step)
    except Exception as error:
        sender.send(ChildProcessError(f"{type(error).__name__}: {error}"))


@contextmanager
def in_own_process(
    steps: Callable[..., Iterator[Any]], *arguments: Any
) -> Iterator[Callable[..., Any]]:
    """Run a generator in a new process, which ends with the block.

    Yields `receive(limit=None)`, which returns the generator's next value, or raises TimeoutError
    after `limit` seconds, or ChildProcessError if the generator fails or its process dies.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sklearn.svm", "sklearn.datasets", "matplotlib.figure"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_forward, args=(sender, steps, *arguments), daemon=True)
    process.start()
    sender.close()

    def receive(limit: float | None = None) -> Any:
        if not receiver.poll(limit):
            raise TimeoutError
        try:
            step = receiver.recv()
        except EOFError:
            process.join()
            raise ChildProcessError(f"its process ended with code {process.exitcode}") from None
        if isinstance(step, ChildProcessError):
            raise step
        return step

    try:
        yield receive
    finally:
        process.kill()
        process.join()
        receiver.close()


def machine(*packages: str) -> str:
    """The processor, and the versions of those packages that are installed."""
    from svmcache._engine.bridge import ISA

    processor = platform.processor() or platform.machine()
    with suppress(OSError, KeyError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        fields = {line.partition(":")[0].strip(): line.partition(":")[2].strip() for line in lines}
        processor = "{model name} (family {cpu family}, model {model})".format_map(fields)
    facts = [f"Python {platform.python_version()}"]
    for package in ("svmcache", "numpy", "scikit-learn", *packages):
        with suppress(PackageNotFoundError):
            facts.append(f"{package} {version(package)}")
    facts += [f"{name}={os.environ[name]}" for name in BLAS_OVERRIDES if name in os.environ]
    return f"{processor}, {joblib.cpu_count()} cores, {ISA}; {', '.join(facts)}."


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    places = 2 - int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(places, 0)}f}"


def markdown(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, rule, *rows))


def write_csv(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    names = list(dict.fromkeys(name for record in records for name in record))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, names)
        writer.writeheader()
        writer.writerows(records)
