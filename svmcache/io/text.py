"""The one reader and writer of LIBSVM's text: data files, and the lines of model and range files.

A name that ends in .gz, .bz2 or .xz is compressed, and "-" is standard input or output.
"""

import os
import re
import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.rows import Csr, batches
from svmcache.io._files import PathName, is_ordinary_file, whole_file
from svmcache.io._numbers import MAX_INDEX, BadWord, format_rows, parse_rows

__all__ = [
    "MAX_INDEX",
    "Data",
    "Text",
    "is_archive",
    "open_output",
    "quoted",
    "read_data",
    "row_with_index_0",
    "write_rows",
]

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_LINE = re.compile(rb"([^#\r\n]*)[^\r\n]*(?:\r\n?|\n|\Z)")
_PAIR = re.compile(rb"(?:\+?\d+|qid):[^,;:]*")
_WORDS_AT_ONCE = 2**16
_ZIP = b"PK\x03\x04"


def _compressor(path: PathName) -> Any:
    module = _COMPRESSORS.get(os.path.splitext(path)[1].lower())
    return module and import_module(module)


def quoted(word: bytes) -> str:
    """A word from a file, short and safe to print."""
    return repr(word[:40].decode(errors="replace")) + "..." * (len(word) > 40)


class Text:
    """A file's content, taken line by line and then as rows. `line` is the last line taken."""

    def __init__(self, path: PathName) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        if path == "-":
            self.content = sys.stdin.buffer.read()
        else:
            with open(path, "rb") as file:
                self.content = file.read()
        if compressor := _compressor(path):
            try:
                self.content = compressor.decompress(self.content)
            except MemoryError:
                raise
            except Exception as error:  # each compressor has several of its own
                raise ValueError(f"{self.name}: cannot decompress it: {error}") from error
        if self.content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # from Windows PowerShell's `>`
            self.content = self.content.decode("utf-16", "replace").encode()
        self._at = len(BOM_UTF8) if self.content.startswith(BOM_UTF8) else 0
        self.line = 0

    def error(self, cause: str, line: int | None = None) -> ValueError:
        line = line or max(self.line, 1)
        if self.content.startswith(_ZIP):
            line, cause = 1, "this is a NumPy .npz or another zip archive, and not LIBSVM's text"
            if b"manifest.npy" in self.content[:64]:
                cause = "this is a .npz model from svmcache.save, and not LIBSVM's text"
        elif b"\0" in self.content[:64]:
            line, cause = 1, "this is not plain text. Decompress it, or save it as ASCII or UTF-8"
        return ValueError(f"{self.name}, line {line}: {cause}")

    def words(self) -> list[bytes]:
        """Take the next line that has any words. At the end of the file there are none."""
        while self._at < len(self.content):
            found = _LINE.match(self.content, self._at)
            assert found is not None
            self._at, self.line = found.end(), self.line + 1
            if words := found[1].split():
                return words
        return []

    def peek(self, n_lines: int) -> list[list[bytes]]:
        """The words of the next lines that have any, without taking them."""
        lines = (found[1].split() for found in _LINE.finditer(self.content, self._at))
        return list(islice(filter(None, lines), n_lines))

    def numbers(
        self, words: list[bytes], line: int | None = None, *, finite: bool = True
    ) -> NDArray[np.float64]:
        """The values of some words of a line."""
        joined = b" ".join(words)
        return self._parse(joined, 0, line or self.line, len(words), "a number", finite)[0].ravel()

    def rows(
        self, n_leading: int, name: str, *, finite: bool = True
    ) -> tuple[NDArray[Any], Csr, NDArray[Any]]:
        """The remaining lines: the numbers that lead each, its pairs, and its line number.

        An index is a column, so a file whose indices start at 1 leaves column 0 empty. Unless
        `finite`, a leading number may be NaN or infinite.
        """
        leading, parts, lines = self._parse(
            self.content, self._at, self.line + 1, n_leading, name, finite
        )
        values, indices, indptr = parts
        return (
            leading,
            Csr(values, indices, indptr, (len(lines), int(indices.max(initial=0)) + 1)),
            lines,
        )

    def _parse(self, *arguments: Any) -> Any:
        try:
            return parse_rows(*arguments)
        except BadWord as bad:
            line, wanted, word = bad.args
            found = quoted(word) if word else "the end of the line"
            raise self.error(f"expected {wanted}, found {found}", line) from None


class Data(NamedTuple):
    """A data file. Column j of X holds index j, and row i came from line `lines[i]`."""

    X: Csr
    y: NDArray[np.float64]
    lines: NDArray[np.int64]
    name: str
    labelled: bool  # if not, y is NaN

    def error(self, row: int, cause: str) -> ValueError:
        return ValueError(f"{self.name}, line {self.lines[row]}: {cause}")


def read_data(path: PathName, *, test: bool = False) -> Data:
    """Read lines of `label index:value ...`. A fault raises ValueError with the file and line.

    A `test` file may be empty, and its labels may be NaN, infinite or all left out.
    """
    text = Text(path)
    head = text.peek(10)
    labelled = not (test and head and _PAIR.fullmatch(head[0][0]))
    try:
        wanted = "a number as the label" if test else "a finite number as the label"
        labels, X, lines = text.rows(int(labelled), wanted, finite=not test)
    except ValueError:
        if not _is_table(head):
            raise
        raise text.error(
            "this looks like CSV or another table, and not LIBSVM's `label index:value ...`. "
            "Read it with pandas.read_csv, and convert it with "
            "sklearn.datasets.dump_svmlight_file(X, y, path, zero_based=False)"
        ) from None
    if not (test or len(lines)):
        raise text.error("there are no rows of data")
    if not labelled and lines[-1] > len(lines):
        _refuse_blank_lines(text, lines[-1])
    y = labels.ravel() if labelled else np.full(len(lines), np.nan)
    return Data(X, y, lines, text.name, labelled)


def _is_table(lines: list[list[bytes]]) -> bool:
    """Whether some line has several columns, and none has an index:value."""
    words = [word for line in lines for word in line]
    columns = len(words) > len(lines) or any(b"," in word or b";" in word for word in words)
    return columns and not any(map(_PAIR.fullmatch, words))


def _refuse_blank_lines(text: Text, last: int) -> None:
    """Without labels, skipping what may be a row of zeros would shift every later prediction."""
    for number, line in enumerate(text.content.splitlines()[:last], 1):
        if not line.strip():
            cause = "a blank line among rows without labels. Remove it, or write 1:0 for zeros"
            raise text.error(cause, number)


def row_with_index_0(X: Csr) -> int | None:
    zeros = np.flatnonzero(X.indices == 0)
    return int(X.indptr.searchsorted(zeros[0], "right")) - 1 if len(zeros) else None


def is_archive(path: PathName) -> bool:
    """Whether this is a file that starts as a .npz does. A pipe is left unread."""
    if not is_ordinary_file(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(_ZIP)) == _ZIP


@contextmanager
def open_output(path: PathName) -> Iterator[BinaryIO]:
    """Yield a binary stream for `path`. A file appears whole or not at all."""
    if path in ("-", "/dev/stdout"):
        sys.stdout.flush()
        with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            yield stream
    elif compressor := _compressor(path):
        with whole_file(path) as file, compressor.open(file, "wb") as packed:
            yield packed
    else:
        with whole_file(path) as file:
            yield file


def write_rows(file: BinaryIO, leading: Any, X: Csr, *, exact: bool = True) -> None:
    """Write each row of `leading`, then that of X. Values keep every bit, or else six digits."""
    leading = np.ascontiguousarray(leading, np.float64).reshape(X.shape[0], np.shape(leading)[1])
    values = np.ascontiguousarray(X.data, np.float64)
    indices = np.ascontiguousarray(X.indices, np.int32)
    indptr = np.ascontiguousarray(X.indptr, np.int64)
    for rows in batches(
        len(leading), (leading.size + len(values)) // max(len(leading), 1), _WORDS_AT_ONCE
    ):
        file.write(format_rows(leading[rows], values, indices, indptr[rows.start :], exact))
