"""`svmcache run`: a Python program, with `sklearn.svm` patched."""

import os
import runpy
import sys
from collections.abc import Sequence

from svmcache._patch import patch_sklearn
from svmcache.cli._options import RUN_HELP


def run(arguments: Sequence[str]) -> int:
    """The program's exceptions, `SystemExit` among them, pass through as they do under `python`."""
    if not arguments or list(arguments) == ["-m"] or arguments[0] in ("--help", "-h"):
        print(RUN_HELP)
        return 0 if arguments and arguments[0] != "-m" else 1
    is_module = arguments[0] == "-m"
    target, *rest = arguments[is_module:]
    if not is_module and not os.path.exists(target):
        print(f"svmcache: no such script: {target!r}", file=sys.stderr)
        return 1
    patch_sklearn()
    sys.argv = [target, *rest]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(target), run_name="__main__")
    return 0
