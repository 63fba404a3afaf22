"""The commands' arguments.

argparse cannot take LIBSVM's: `-w-1 5` joins a label to its option, and in `-log2c -5,15,2` a
value looks like one.
"""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

MOST_GRID_STEPS = 1000


class Kind(NamedTuple):
    description: str
    convert: Callable[[str], Any]  # raises ValueError


def _number(description: str, allowed: Callable[[float], bool], form: type = float) -> Kind:
    def convert(word: str) -> Any:
        if not allowed(float(word)) or (form is int and not float(word).is_integer()):
            raise ValueError(word)
        return form(float(word))

    return Kind(description, convert)


def _whole(least: int, most: int = 2**31 - 1) -> Kind:
    description = f"a whole number from {least}" + f" to {most}" * (most < 10)
    return _number(description, lambda value: least <= value <= most, int)


def _or_word(description: str, kind: Kind, allowed: Callable[[str], bool]) -> Kind:
    return Kind(description, lambda word: word if allowed(word) else kind.convert(word))


def _exponents(word: str) -> list[float] | None:
    if word == "null":
        return None
    begin, end, step = map(float, word.split(","))
    steps = (end - begin) / step if step else math.inf
    if not (0 <= steps < MOST_GRID_STEPS and max(abs(begin), abs(end)) < 1000):
        raise ValueError(word)
    return [round(begin + count * step, 12) for count in range(int(steps + 1e-9) + 1)]


_FINITE = _number("a number", math.isfinite)
_POSITIVE = _number("a number above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = _number("a number from 0", lambda value: 0 <= value < math.inf)
_COST = _number("a number from 0", lambda value: value >= 0)
_SHARE = _number("a number from 0 to 1", lambda value: 0 <= value <= 1)
_JOBS = _number("a whole number other than 0", lambda value: 0 < abs(value) < 2**31, int)
_LABEL = _whole(-(2**31))
_SWITCH = _whole(0, 1)
_KERNEL = _or_word("0 to 4, or a kernel's name", _whole(0, 4), str.isidentifier)
_GAMMA = _or_word("a number from 0, scale or auto", _NOT_NEGATIVE, {"scale", "auto"}.__contains__)
_PATH = Kind("a file name", str)
_STEPS = Kind(f"null, or begin,end,step with at most {MOST_GRID_STEPS} steps", _exponents)


class Option(NamedTuple):
    usage: str  # the flag, then a word for each value
    name: str
    kind: Kind
    default: Any
    help: str


class Command(NamedTuple):
    name: str
    summary: str
    files: str  # one in brackets may be left out
    options: list[Option]

    def help(self) -> str:
        width = max(len(option.usage) for option in self.options)
        lines = [f"  {option.usage:{width}}  {option.help}" for option in self.options]
        usage = f"Usage: svmcache {self.name} [options] {self.files}"
        note = "A file may be compressed (.gz, .bz2, .xz), and - is standard input or output."
        return "\n".join([usage, "", f"{self.summary}.", "", *lines, "", note])

    def parse(self, arguments: Sequence[str]) -> SimpleNamespace:
        """Return each option and each file under its name."""
        known = {option.usage.split()[0]: option for option in self.options}
        values = {option.name: option.default for option in self.options}
        words = list(arguments)
        files: list[str] = []
        while words:
            word = words.pop(0)
            if word == "--":
                files, words = files + words, []
            elif word == "-" or not word.startswith("-"):
                files.append(word)
            elif word.startswith("-w") and "-wN" in known:
                label = _convert("the label in -wN", _LABEL, word[2:])
                weight = values["weights"].get(label, 1) * _take(word, known["-wN"], words)
                values["weights"] = values["weights"] | {label: weight}
            else:
                if word.startswith("--") and "=" in word:
                    word, value = word.split("=", 1)
                    words.insert(0, value)
                if word not in known:
                    raise ValueError(f"unknown option {word}; see svmcache {self.name} --help")
                values[known[word].name] = _take(word, known[word], words)
        names = self.files.split()
        if not len(names) - self.files.count("[") <= len(files) <= len(names):
            got = " ".join(files) or "no file"
            raise ValueError(f"{self.name} takes [options] {self.files}, and got {got}")
        for place, name in enumerate(names):
            values[name.strip("[]")] = files[place] if place < len(files) else None
        return SimpleNamespace(**values)


def _convert(what: str, kind: Kind, word: str) -> Any:
    try:
        return kind.convert(word)
    except ValueError:
        raise ValueError(f"{what} must be {kind.description}, not {word!r}") from None


def _take(flag: str, option: Option, words: list[str]) -> Any:
    """Remove an option's values from the front of `words`. An option without any is True."""
    count = len(option.usage.split()) - 1
    if not count or ("[" in option.usage and (len(words) < 2 or words[0].startswith("-"))):
        return True
    if len(words) < count:
        raise ValueError(f"{flag} lacks a value: {option.usage}")
    values = [_convert(flag, option.kind, words.pop(0)) for _ in range(count)]
    return values if count > 1 else values[0]


_QUIET = Option("-q", "quiet", _SWITCH, False, "print no summary and no progress")
_THREADS = Option("--jobs n", "jobs", _JOBS, None, "threads (default: all usable cores)")
_MODEL = [
    Option("-s type", "svm_type", _whole(0, 4), 0,
           "0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR"),
    Option("-t kernel", "kernel", _KERNEL, 2,
           "0 linear, 1 poly, 2 rbf (default), 3 sigmoid, 4 precomputed; or a name"),
    Option("-d degree", "degree", _whole(0), 3, "of the polynomial kernel (default 3)"),
    Option("-g gamma", "gamma", _GAMMA, 0.0, "a number, scale, or auto (default): 1 / features"),
    Option("-r coef0", "coef0", _FINITE, 0.0, "of the polynomial and sigmoid kernels (default 0)"),
    Option("-c cost", "C", _COST, 1.0, "C of C-SVC, epsilon-SVR and nu-SVR (default 1)"),
    Option("-n nu", "nu", _SHARE, 0.5, "of nu-SVC, one-class and nu-SVR (default 0.5)"),
    Option("-p epsilon", "epsilon", _NOT_NEGATIVE, 0.1, "of epsilon-SVR's loss (default 0.1)"),
    Option("-m megabytes", "cache_size", _POSITIVE, 100.0, "kernel cache (default 100)"),
    Option("-e tolerance", "tol", _POSITIVE, 1e-3, "at which the solver stops (default 0.001)"),
    Option("-h 0|1", "shrinking", _SWITCH, 1, "shrinking (default 1)"),
    Option("-b 0|1", "probability", _SWITCH, 0, "also fit a model of probabilities (default 0)"),
    Option("-wN weight", "weights", _NOT_NEGATIVE, {}, "multiply C for class N, in C-SVC"),
    _QUIET,
    _THREADS,
    Option("--seed n", "seed", _whole(0), 1, "of the folds (default 1, which gives LIBSVM's)"),
]  # fmt: skip
_TRAIN = [*_MODEL, Option("-v folds", "folds", _whole(2), None, "cross-validate; write no model")]
_PREDICT = [
    Option("-b 0|1", "probability", _SWITCH, 0, "write probabilities too (default 0)"),
    _QUIET,
    _THREADS,
]
_SCALE = [
    Option("-l lower", "lower", _FINITE, -1.0, "of each feature (default -1)"),
    Option("-u upper", "upper", _FINITE, 1.0, "of each feature (default 1)"),
    Option("-y lower upper", "targets", _FINITE, None, "scale the labels too"),
    Option("-s file", "save", _PATH, None, "save the ranges"),
    Option("-r file", "restore", _PATH, None, "scale by saved ranges"),
]
_GRID = [
    Option("-log2c begin,end,step", "log2c", _STEPS, range(-5, 16, 2),
           "exponents of C, or null (default -5,15,2)"),
    Option("-log2g begin,end,step", "log2g", _STEPS, range(3, -16, -2),
           "exponents of gamma, or null (default 3,-15,-2)"),
    Option("-log2p begin,end,step", "log2p", _STEPS, None,
           "exponents of epsilon-SVR's epsilon, or null (default)"),
    Option("-v folds", "folds", _whole(2), 5, "of the cross-validation (default 5)"),
    Option("-out file", "out", _PATH, None, "all results, or null (default DATA.out)"),
    Option("-png file", "png", _PATH, None, "the heat map, or null (default DATA.png)"),
    Option("-resume [file]", "resume", _PATH, None, "keep the results in it (default DATA.out)"),
    Option("-gnuplot null", "gnuplot", _PATH, None, "draw no heat map; a path is ignored"),
    Option("-svmtrain path", "svmtrain", _PATH, None, "only svm-train, and that is not run"),
    *_MODEL,
]  # fmt: skip

COMMANDS = {
    command.name: command
    for command in (
        Command("train", "Fit a model, as svm-train does", "data [model]", _TRAIN),
        Command(
            "predict",
            "Apply a LIBSVM or .npz model, as svm-predict does",
            "data model output",
            _PREDICT,
        ),
        Command("scale", "Scale features to standard output, as svm-scale does", "data", _SCALE),
        Command("grid", "Search C and gamma, as grid.py does", "data", _GRID),
    )
}


_RUN = "Run a Python program with svmcache in place of sklearn.svm"
RUN_HELP = f"Usage: svmcache run (script | -m module) [argument...]\n\n{_RUN}."


def overview() -> str:
    summaries = {command.name: command.summary for command in COMMANDS.values()} | {"run": _RUN}
    lines = [f"  {name:8} {summary}" for name, summary in summaries.items()]
    usage = "Usage: svmcache COMMAND [options] FILE..."
    return "\n".join([usage, "", *lines, "", "svmcache COMMAND --help lists its options."])
