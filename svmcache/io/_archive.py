"""Saved files: an uncompressed .npz of plain arrays, one of which is a JSON manifest.

In the manifest, None, booleans, strings, integers, finite floats and lists stand for themselves.
Any other value is an object whose "type" names one of the cases in `Decoder.decode`.
"""

import json
import math
import os
import zipfile
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.bridge import canonical
from svmcache._engine.model import KernelModel
from svmcache._engine.rows import Csr
from svmcache._engine.schema import FORMAT, FORMULATION_OF, model_from, upgraded
from svmcache.io._files import PathName, whole_file
from svmcache.io._libsvm import read_model
from svmcache.io.text import is_archive

PLAIN_KINDS = "biufSUMm"
_BYTES_AT_ONCE = 2**18
_GROUPS = ("parameters", "fitted", "requests", "attributes", "records")  # the last two in format 1


class Decoder:
    """Gives plain data. Raises on a damaged value, though not always a ValueError."""

    def __init__(self, array: Callable[[str], NDArray[Any]]) -> None:
        self._array = array

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "bytes":
                return bytes.fromhex(node["value"])
            case "tuple":
                return tuple(self._list(node["items"]))
            case "dict":
                return dict(self._pairs(node["items"]))
            case "record":
                return self.record(dict(self._pairs(node["items"])))
            case "scalar":
                return self._only(np.ndarray, node["value"]).reshape(())[()]
            case "array":
                return self._array(node["name"])
            case "objects":
                items = self._list(node["items"])
                return np.fromiter(items, object, len(items)).reshape(node["shape"])
            case "csr_matrix" | "csr_array":
                data, indices, indptr = (self._only(np.ndarray, part) for part in node["parts"])
                if (
                    data.dtype.kind not in "biuf"
                    or {indices.dtype.kind, indptr.dtype.kind} != {"i"}
                    or {data.ndim, indices.ndim} != {1}
                ):
                    raise ValueError("a sparse matrix holds the wrong types.")
                return self.sparse(
                    canonical(Csr(data, indices, indptr, tuple(node["shape"]))), node["type"]
                )
            case "random_state":
                return self.random_state(self._only(dict, node["state"]))
            case "estimator":
                groups = {name: self._fields(node[name]) for name in _GROUPS if name in node}
                return self.estimator(node["module"], node["class"], upgraded(node | groups))
            case "splitter":
                return self.splitter(node["class"], self._fields(node["arguments"]))
            case "distribution":
                args, kwds = self._list(node["args"]), self._only(dict, node["kwds"])
                return self.distribution(node["name"], args, kwds)
        raise ValueError(f"it holds an unknown kind of value, {node['type']!r}.")

    # A subclass builds the objects that need SciPy or scikit-learn.

    def record(self, items: dict[str, Any]) -> Any:
        return items

    def sparse(self, matrix: Csr, kind: str) -> Any:
        return matrix

    def random_state(self, state: dict[str, Any]) -> Any:
        return state

    def splitter(self, name: str, arguments: dict[str, Any]) -> Any:
        return arguments

    def distribution(self, name: str, args: list[Any], kwds: dict[str, Any]) -> Any:
        return name

    def estimator(self, module: str, name: str, state: dict[str, Any]) -> Any:
        """The kernel model that it predicts with, or else its name."""
        if name in FORMULATION_OF and state["fitted"]:
            return model_from(FORMULATION_OF[name], state["fitted"], name)
        return state["fitted"].get("best_estimator_", name)

    def _only(self, kind: type, node: Any) -> Any:
        value = self.decode(node)
        if type(value) is not kind:
            raise ValueError(f"a {type(value).__name__} stands in place of a {kind.__name__}.")
        return value

    def _list(self, node: Any) -> list[Any]:
        return self._only(list, node)

    def _pairs(self, node: Any) -> list[tuple[Any, Any]]:
        return [(key, value) for key, value in self._list(node)]

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in fields.items()}


def write_archive(path: PathName, model: Any, arrays: dict[str, NDArray[Any]]) -> None:
    text = json.dumps({"format": FORMAT, "model": model}, allow_nan=False).encode()
    with whole_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {"manifest": np.frombuffer(text, np.uint8), **arrays}.items():
            # An entry of our own has a fixed date, so that equal models give equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read_archive(path: PathName, decoder: type[Decoder]) -> Any:
    with open(path, "rb") as file:
        try:
            version, model = _read(file, decoder)
        except MemoryError:
            raise
        except Exception as error:  # whatever a damaged part makes its reader raise
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{os.fspath(path)} is damaged, or was not written by svmcache.save: {cause}"
            ) from error
    if version not in range(1, FORMAT + 1):
        raise ValueError(
            f"{os.fspath(path)} is stored in format {version!r}, and this release of svmcache "
            f"reads formats up to {FORMAT}. Upgrade svmcache to open this newer file."
        )
    return model


def _read(file: BinaryIO, decoder: type[Decoder]) -> tuple[Any, Any]:
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > os.fstat(file.fileno()).st_size:
            raise ValueError("its arrays claim more bytes than it has, or are compressed.")

        @cache
        def array(name: str) -> NDArray[Any]:
            return _read_array(archive, f"{name}.npy")

        manifest = json.loads(array("manifest").tobytes())
        if manifest["format"] not in range(1, FORMAT + 1):
            return manifest["format"], None
        if manifest["model"]["type"] != "estimator":
            raise ValueError("it holds no estimator.")
        return FORMAT, decoder(array).decode(manifest["model"])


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


def load_model(
    path: PathName, n_features: int | None = None, *, zero_based: bool = False
) -> KernelModel:
    """Read a fitted kernel SVM for prediction alone, without importing scikit-learn or SciPy.

    Parameters
    ----------
    path : str or path
        A file from `save` that holds a kernel estimator or a search over one, or a LIBSVM model.
    n_features, zero_based
        For a LIBSVM model, as in `read_libsvm_model`.

    Examples
    --------
    >>> import svmcache
    >>> model = svmcache.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> svmcache.save(model, "model.npz")
    >>> svmcache.load_model("model.npz").predict([[6]]).tolist()
    [1]
    """
    if not is_archive(path):
        return read_model(path, n_features, zero_based).with_sorted_classes()
    if not isinstance(model := read_archive(path, Decoder), KernelModel):
        raise ValueError(
            f"{os.fspath(path)} holds no fitted kernel SVM. Open its {model} with svmcache.load."
        )
    return model
