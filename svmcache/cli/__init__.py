"""The `svmcache` command: LIBSVM's four tools, with their arguments, files and exit codes.

`_options` describes the commands and imports nothing slow. The module of each has a `run`.
"""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from svmcache.cli._options import COMMANDS, overview

__all__ = ["main"]


def _tell(prefix: str, message: object) -> None:
    """One line on stderr, in which no text from a file or an argument can steer the terminal."""
    line = " ".join(str(message).split("\n"))
    print(prefix + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)


def _dispatch(arguments: Sequence[str], own_process: bool) -> int:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        print("svmcache", import_module("importlib.metadata").version("svmcache"))
        return 0
    if name in ("--help", "-h"):
        print(overview())
        return 0 if arguments else 1
    if name not in COMMANDS:
        raise ValueError(f"unknown command {name!r}; use one of {', '.join(COMMANDS)}")
    if not rest or "--help" in rest:
        print(COMMANDS[name].help())
        return 0 if rest else 1
    options = COMMANDS[name].parse(rest)
    if own_process:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # which removes unfinished files
        gc.disable()  # importing makes many objects and no garbage
    command = import_module(f"svmcache.cli._{name}")
    if own_process:
        gc.freeze()
        gc.enable()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell("WARNING: ", message)
        command.run(options)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the one in `sys.argv`, and return its exit code."""
    try:
        code = _dispatch(sys.argv[1:] if arguments is None else arguments, arguments is None)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain of it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _tell("svmcache: ", f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        _tell("svmcache: out of memory. ", error)
    except (ValueError, ImportError) as error:
        _tell("svmcache: ", error)
    return 1
