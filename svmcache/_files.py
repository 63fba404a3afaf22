"""How the package writes a file: whole, or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

PathName: TypeAlias = str | os.PathLike[str]


def _is_stream(path: str) -> bool:
    """A device, a pipe or an open descriptor, none of which a rename may replace."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def check_writable(path: PathName) -> None:
    """Raise the OSError that `whole_file` would, before the work that fills the file is done."""
    path = os.fspath(path)
    if _is_stream(path):
        return
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.isdir(target) or path.endswith(os.sep):
        code = errno.EISDIR
    elif not os.path.isdir(folder):
        code = errno.ENOENT
    elif not all(os.access(part, os.W_OK) for part in (folder, target) if os.path.exists(part)):
        code = errno.EACCES
    else:
        return
    raise OSError(code, os.strerror(code), path)


@contextmanager
def whole_file(path: PathName) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` if the block ends without an exception.

    Links are followed, and an older file passes on its permissions. Devices and pipes are
    written directly.
    """
    path = os.fspath(path)
    check_writable(path)
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".svmcache-{os.urandom(8).hex()}.tmp")
    try:
        if _is_stream(path):
            with open(path, "ab") as stream:
                yield stream
            return
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (None, draft):
            raise OSError(error.errno, error.strerror, path) from None
        raise
