"""How the package writes a file: whole, or not at all."""

import errno
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias, cast

PathName: TypeAlias = str | os.PathLike[str]

_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2}
_BYTES_IN_MEMORY = 2**26


def _is_stream(path: str) -> bool:
    """A device, a pipe or an open descriptor, none of which a rename may replace."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def is_ordinary_file(path: PathName) -> bool:
    """Whether a file is there, under a name that stands for no stream."""
    return path != "-" and os.path.isfile(path) and not _is_stream(os.fspath(path))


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
    elif not os.access(target if os.path.exists(target) else folder, os.W_OK):
        code = errno.EACCES
    else:
        return
    raise OSError(code, os.strerror(code), path)


def _open_in_place(path: str) -> BinaryIO:
    """A descriptor is written at its own position, so that later output follows this."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    descriptor = int(numbered[1]) if numbered else _STANDARD.get(name)
    if descriptor is not None:
        return open(descriptor, "wb", closefd=False)
    return open(path, "ab") if _is_stream(path) else open(path, "wb")


@contextmanager
def whole_file(path: PathName) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` if the block ends without an exception.

    Links are followed, and an older file passes on its permissions. What cannot be replaced,
    such as a pipe or a file in a read-only folder, is written in place once the block has ended.
    """
    path = os.fspath(path)
    check_writable(path)
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".svmcache-{os.urandom(8).hex()}.tmp")
    try:
        if _is_stream(path) or not os.access(os.path.dirname(target), os.W_OK):
            with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as content:
                yield cast(BinaryIO, content)
                content.seek(0)
                with _open_in_place(path) as stream:
                    shutil.copyfileobj(content, stream)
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
