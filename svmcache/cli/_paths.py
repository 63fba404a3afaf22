"""The names of a command's output files."""

import os

from svmcache.io._files import check_writable


def named_after(data: str, suffix: str) -> str:
    """LIBSVM's default: the data file's name with a suffix, in the working directory."""
    return ("stdin" if data == "-" else os.path.basename(data)) + suffix


def check_output(path: str, *inputs: str) -> None:
    """Raise, before any work is done, if `path` cannot be written or would replace an input."""
    if path == "-":
        return
    check_writable(path)
    for source in inputs:
        if os.path.isfile(path) and os.path.isfile(source) and os.path.samefile(path, source):
            raise ValueError(f"{path}: this is an input, and the output would replace it")
