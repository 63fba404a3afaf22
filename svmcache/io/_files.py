"""How the package writes a file: whole, or not at all."""

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias, cast

PathName: TypeAlias = str | os.PathLike[str]

_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2}
_BYTES_IN_MEMORY = 2**26
_WINDOWS = sys.platform == "win32"
# How the absolute path of a stream starts. Windows makes \\.\NUL of NUL, and so on.
_STREAM = re.compile(r"\\\\\.\\(?!\w:)" if _WINDOWS else r"/dev/std|/dev/fd/|/proc/")
_SECONDS_FOR_A_READER = 2


def _is_stream(path: str) -> bool:
    """A device, a pipe or an open descriptor, none of which a rename may replace."""
    if _STREAM.match(os.path.abspath(path)):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def is_ordinary_file(path: PathName) -> bool:
    """Whether a file is there, under a name that stands for no stream."""
    return path != "-" and not _is_stream(os.fspath(path)) and os.path.isfile(path)


def _draft_in(folder: str) -> str:
    return os.path.join(folder, f".svmcache-{os.urandom(8).hex()}.tmp")


def _takes_new_files(folder: str) -> bool:
    if sys.platform != "win32":
        return os.access(folder, os.W_OK)
    try:  # os.access ignores access control lists
        os.close(os.open(_draft_in(folder), os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def check_writable(path: PathName) -> None:
    """Raise the OSError that `whole_file` would, before the work that fills the file is done."""
    path = os.fspath(path)
    if _is_stream(path):
        return
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.isdir(target) or path.endswith((os.sep, "/")):
        code = errno.EISDIR
    elif _WINDOWS and re.search(r'[<>:"|?*\0-\x1f]', os.path.basename(target)):
        code = errno.EINVAL
    elif not os.path.isdir(folder):
        code = errno.ENOENT
    elif not (os.access(target, os.W_OK) if os.path.exists(target) else _takes_new_files(folder)):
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
    return open(path, "ab") if _is_stream(path) and not _WINDOWS else open(path, "wb")


def _replace(draft: str, target: str) -> None:
    """Windows refuses while either file is open, as each briefly is to a virus scanner."""
    deadline = time.monotonic() + _SECONDS_FOR_A_READER
    while True:
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            if not _WINDOWS:
                raise
            if time.monotonic() > deadline:
                cause = f"{error.strerror}. Another program may have the file open"
                raise PermissionError(error.errno, cause) from None
        time.sleep(0.02)


@contextmanager
def whole_file(path: PathName) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` if the block ends without an exception.

    Links are followed, and an older file passes on its permissions. What cannot be replaced,
    such as a pipe or a file in a read-only folder, is written in place once the block has ended.
    """
    path = os.fspath(path)
    check_writable(path)
    # Windows opens a pipe to resolve its name, and that would end the reader's one connection.
    target = None if _is_stream(path) else os.path.realpath(path)
    draft = None
    try:
        if target is None or not _takes_new_files(os.path.dirname(target)):
            with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as content:
                yield cast(BinaryIO, content)
                content.seek(0)
                with _open_in_place(path) as stream:
                    shutil.copyfileobj(content, stream)
            return
        draft = _draft_in(os.path.dirname(target))
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, target)
    except BaseException as error:
        if draft:
            with suppress(OSError):
                os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (None, draft):
            raise OSError(error.errno, error.strerror, path) from None
        raise
