"""An estimator's state as JSON and plain arrays, and back.

None, booleans, strings, integers, finite floats and lists stand for themselves. Any other value is
an object whose "type" names one of the cases in `Decoder.decode`.
"""

import math
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import Bunch

from svmcache._state import StoredEstimator
from svmcache.io._consistency import check_names, check_restored

PLAIN_KINDS = "biufSUMm"

# A file can name the estimators that these modules export, these splitters, and nothing else.
_MODULES = ("svmcache", "svmcache.fair", "svmcache.io", "svmcache.momentum", "svmcache.structured")
_SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
    *("RepeatedKFold", "RepeatedStratifiedKFold", "PredefinedSplit"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit"),
    *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
)
_SPARSE = {"csr_matrix": sp.csr_matrix, "csr_array": sp.csr_array}
_TWISTER_WORDS = 624


def _estimator_class(module: str, name: str) -> Any:
    if module in _MODULES and name in (home := import_module(module)).__all__:
        found = getattr(home, name)
        if isinstance(found, type) and issubclass(found, StoredEstimator):
            return found
    return None


def _splitter_class(name: str) -> Any:
    return getattr(import_module("sklearn.model_selection"), name) if name in _SPLITTERS else None


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}

    def encode(self, value: Any, where: str) -> Any:
        """Return the JSON for a value. `where` names it in a refusal."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (list, range):
            return [self.encode(item, where) for item in value]
        if kind is float:
            return {"type": "float", "value": repr(value)}
        if kind is bytes:
            return {"type": "bytes", "value": value.hex()}
        if kind is tuple:
            return {"type": "tuple", "items": self.encode(list(value), where)}
        if isinstance(value, dict):
            items = [
                [self.encode(key, where), self.encode(item, f"{where}[{key!r}]")]
                for key, item in value.items()
            ]
            return {"type": "record" if kind is Bunch else "dict", "items": items}
        if isinstance(value, np.generic):
            return {"type": "scalar", **self._fields(where, value=np.asarray(value))}
        if kind in (np.ndarray, np.memmap) and value.dtype.kind in PLAIN_KINDS:
            name = f"array_{len(self.arrays)}"
            self.arrays[name] = value
            return {"type": "array", "name": name}
        if kind is np.ndarray and value.dtype.kind in "OT":
            items = self.encode(value.ravel().tolist(), where)
            return {"type": "objects", "shape": list(value.shape), "items": items}
        if kind in _SPARSE.values():
            parts = [value.data, value.indices, value.indptr]
            shape = [int(size) for size in value.shape]
            return {"type": kind.__name__, **self._fields(where, parts=parts, shape=shape)}
        if kind is np.random.RandomState:
            state = value.get_state(legacy=False)
            if state["bit_generator"] == "MT19937":
                return {"type": "random_state", **self._fields(where, state=state)}
        if kind is _estimator_class(kind.__module__, kind.__name__):
            state = value.__getstate__()
            for group in ("attributes", "records"):
                state[group] = self._fields(where, **state[group])
            return {"type": "estimator", "module": kind.__module__, "class": kind.__name__, **state}
        if kind is _splitter_class(kind.__name__):
            known = vars(value) | getattr(value, "cvargs", {})
            arguments = {name: known[name] for name in signature(kind).parameters}
            arguments = self._fields(where, **arguments)
            return {"type": "splitter", "class": kind.__name__, "arguments": arguments}
        raise ValueError(
            f"Cannot save {where}, which holds a {'callable' if callable(value) else kind.__name__}"
            ": a saved file has only plain data and svmcache's own classes, so that loading it "
            "runs no code. Use pickle for this model."
        )

    def _fields(self, where: str, /, **fields: Any) -> dict[str, Any]:
        return {name: self.encode(value, f"{where}.{name}") for name, value in fields.items()}


class Decoder:
    """Raises on a damaged value, though not always a ValueError."""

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
                return Bunch(**dict(self._pairs(node["items"])))
            case "scalar":
                return self._only(np.ndarray, node["value"]).reshape(())[()]
            case "array":
                return self._array(node["name"])
            case "objects":
                items = self._list(node["items"])
                return np.fromiter(items, object, len(items)).reshape(node["shape"])
            case "csr_matrix" | "csr_array":
                return self._sparse(node)
            case "random_state":
                return self._random_state(node)
            case "estimator":
                return self._estimator(node)
            case "splitter" if splitter := _splitter_class(node["class"]):
                return splitter(**self._fields(node["arguments"]))
        raise ValueError(f"it holds an unknown kind of value, {node['type']!r}.")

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

    def _sparse(self, node: dict[str, Any]) -> Any:
        data, indices, indptr = (self._only(np.ndarray, part) for part in node["parts"])
        matrix = _SPARSE[node["type"]]((data, indices, indptr), shape=tuple(node["shape"]))
        # SciPy's own check passes over the row pointers of a matrix whose last one is zero.
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("a sparse matrix's row pointers decrease.")
        matrix.check_format(full_check=True)
        return matrix

    def _random_state(self, node: dict[str, Any]) -> np.random.RandomState:
        state = self._only(dict, node["state"])
        if not 0 <= state["state"]["pos"] <= _TWISTER_WORDS:  # NumPy would read from there
            raise ValueError("a random state points outside its words.")
        generator = np.random.RandomState(0)
        generator.set_state(state)
        return generator

    def _estimator(self, node: dict[str, Any]) -> StoredEstimator:
        kind = _estimator_class(node["module"], node["class"])
        if kind is None:
            raise ValueError(f"{node['module']}.{node['class']} is no estimator of this release.")
        attributes, records = self._fields(node["attributes"]), self._fields(node["records"])
        check_names(kind, attributes.keys() | records.keys())
        model = kind.__new__(kind)
        model.__setstate__(node | {"attributes": attributes, "records": records})
        check_restored(model)
        return model
