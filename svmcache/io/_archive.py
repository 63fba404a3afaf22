"""`save` and `load`: an uncompressed .npz of plain arrays, one of which is a JSON manifest."""

import json
import math
import os
import zipfile
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from svmcache._files import PathName, whole_file
from svmcache._state import FORMAT, StoredEstimator
from svmcache.io._values import PLAIN_KINDS, Decoder, Encoder

_BYTES_AT_ONCE = 2**18


def save(model: Any, path: PathName) -> None:
    """Write an estimator of this package, fitted or not, to exactly `path`.

    The file holds arrays and JSON, and no code. A model that holds code, such as a callable
    kernel, raises ValueError. If writing fails, an older file at `path` is left as it was.
    """
    if not isinstance(model, StoredEstimator):
        raise TypeError(
            f"save takes an estimator of svmcache and then a path; got a {type(model).__name__} "
            "first. Use pickle for other objects."
        )
    encoder = Encoder()
    manifest = {"format": FORMAT, "model": encoder.encode(model, type(model).__name__)}
    text = json.dumps(manifest, allow_nan=False).encode()
    with whole_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {"manifest": np.frombuffer(text, np.uint8), **encoder.arrays}.items():
            # An entry of our own has a fixed date, so that equal models give equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def load(path: PathName) -> Any:
    """Read an estimator that `save` wrote. Nothing in the file is run.

    A file that is cut short, inconsistent or from a newer format raises ValueError.
    """
    with open(path, "rb") as file:
        try:
            version, model = _read(file)
        except MemoryError:
            raise
        except Exception as error:  # whatever a damaged part makes its reader raise
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{os.fspath(path)} is damaged, or was not written by svmcache.save: {cause}"
            ) from error
    if version != FORMAT:
        raise ValueError(
            f"{os.fspath(path)} is stored in format {version!r}, and this release of svmcache "
            f"reads format {FORMAT}. Upgrade svmcache to open this newer file."
        )
    return model


def _read(file: BinaryIO) -> tuple[Any, Any]:
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > os.fstat(file.fileno()).st_size:
            raise ValueError("its arrays claim more bytes than it has, or are compressed.")

        @cache
        def array(name: str) -> NDArray[Any]:
            return _read_array(archive, f"{name}.npy")

        manifest = json.loads(array("manifest").tobytes())
        if manifest["format"] != FORMAT:
            return manifest["format"], None
        model = Decoder(array).decode(manifest["model"])
    if not isinstance(model, StoredEstimator):
        raise ValueError("it holds no estimator.")
    return FORMAT, model


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """The header's claim is held against the entry before anything is allocated for it."""
    if name not in archive.NameToInfo:
        raise KeyError(name)
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} has an unknown layout.")
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in PLAIN_KINDS or not dtype.itemsize:
            raise ValueError(f"{name} is not a plain array.")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} does not hold the shape {shape} that it claims.")
        array = np.empty(shape, dtype, "F" if by_column else "C")
        room = array.reshape(-1, order="A").view(np.uint8).data
        for start in range(0, len(room), _BYTES_AT_ONCE):
            room[start : start + _BYTES_AT_ONCE] = member.read(_BYTES_AT_ONCE)
    return array.astype(dtype.newbyteorder("="), copy=False)
