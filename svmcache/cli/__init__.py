"""The `svmcache` command: LIBSVM's four tools, with their arguments, files and exit codes.

`_options` describes the commands and imports nothing slow. The module of each has a `run`.
"""

import errno
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn, TextIO

from svmcache.cli._options import COMMANDS, overview

__all__ = ["main"]

_STATUS_CONTROL_C_EXIT = 0xC000013A - 2**32  # as a C int


def _discard(stream: TextIO) -> None:
    """Its reader has gone, as `head` does. Python would complain of that again on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _tell(prefix: str, message: object) -> None:
    """One line on stderr, in which no text from a file or an argument can steer the terminal."""
    line = " ".join(str(message).split("\n"))
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    try:
        print(prefix + line, file=sys.stderr)
    except OSError:
        _discard(sys.stderr)


def _interrupt(number: int, frame: object) -> NoReturn:
    """Unwind as Ctrl-C does, which removes unfinished files."""
    raise KeyboardInterrupt(number)


def _die_of(number: int) -> int:
    """A shell ends its loop only if the command died of the signal. Windows has a code for that."""
    if sys.platform == "win32":
        return _STATUS_CONTROL_C_EXIT
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    return 128 + number


def _reader_left(error: OSError) -> bool:
    """Windows reports a write to a closed pipe as an invalid argument."""
    closed = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return closed or isinstance(error, BrokenPipeError)


def _replace_closed_streams() -> None:
    """In this order each gets its own descriptor, which an output file would otherwise take."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _dispatch(arguments: Sequence[str], own_process: bool) -> int:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        print("svmcache", import_module("svmcache").__version__)
        return 0
    if name in ("--help", "-h"):
        print(overview())
        return 0 if arguments else 1
    if name not in COMMANDS:
        raise ValueError(f"unknown command {name!r}; use one of {', '.join(COMMANDS)}, run")
    if not rest or "--help" in rest:
        print(COMMANDS[name].help())
        return 0 if rest else 1
    options = COMMANDS[name].parse(rest)
    if own_process:
        signal.signal(signal.SIGTERM, _interrupt)
        if sys.platform == "win32":
            signal.signal(signal.SIGBREAK, _interrupt)
        gc.disable()  # importing makes many objects and no garbage
    command = import_module(f"svmcache.cli._{name}")
    if own_process:
        gc.freeze()
        gc.enable()
    before = warnings.showwarning  # which catch_warnings does not restore on free-threaded Python
    warnings.showwarning = lambda message, *_, **__: _tell("WARNING: ", message)
    try:
        with warnings.catch_warnings():
            command.run(options)
    finally:
        warnings.showwarning = before
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the one in `sys.argv`, and return its exit code."""
    _replace_closed_streams()
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["run"]:  # the program keeps its own arguments, signals, warnings and errors
        return import_module("svmcache.cli._run").run(words[1:])
    try:
        code = _dispatch(words, arguments is None)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt as interrupt:
        number = interrupt.args[0] if interrupt.args else signal.SIGINT
        return _die_of(number) if arguments is None else 128 + number
    except OSError as error:
        if _reader_left(error):
            _discard(sys.stdout)
            return 141
        _tell("svmcache: ", f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        _tell("svmcache: out of memory. ", error)
    except (ValueError, ImportError) as error:
        _tell("svmcache: ", error)
    return 1
