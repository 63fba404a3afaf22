"""Estimators as the JSON and plain arrays of a saved file, and back."""

import math
from importlib import import_module
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import Bunch

from svmcache._engine.rows import Csr, to_scipy
from svmcache._estimators.base import StoredEstimator
from svmcache.io._archive import PLAIN_KINDS, Decoder

# A file can name the estimators that these modules export, these splitters and distributions, and
# nothing else.
_MODULES = (
    "svmcache", "svmcache.fair", "svmcache.io", "svmcache.momentum", "svmcache.search",
    "svmcache.linear", "svmcache.structured", "svmcache.svm",
)  # fmt: skip
_SPLITTERS = (
    "KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit",
    "RepeatedKFold", "RepeatedStratifiedKFold", "PredefinedSplit",
    "ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit",
    "LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut",
)  # fmt: skip
_DISTRIBUTIONS = (
    "uniform", "loguniform", "reciprocal", "randint", "expon", "geom", "poisson",
    "norm", "lognorm", "halfnorm", "truncnorm", "gamma", "beta",
)  # fmt: skip
_TWISTER_WORDS = 624


def _estimator_class(module: str, name: str) -> Any:
    if module in _MODULES and name in (home := import_module(module)).__all__:
        found = getattr(home, name)
        if isinstance(found, type) and issubclass(found, StoredEstimator):
            return found
    return None


def _splitter_class(name: str) -> Any:
    return getattr(import_module("sklearn.model_selection"), name) if name in _SPLITTERS else None


def _distribution(name: Any) -> Any:
    return getattr(import_module("scipy.stats"), name) if name in _DISTRIBUTIONS else None


def _are_numbers(args: Any, kwds: dict[str, Any]) -> bool:
    return all(isinstance(value, Real) for value in (*args, *kwds.values()))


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
        if kind in (sp.csr_matrix, sp.csr_array):
            parts = [value.data, value.indices, value.indptr]
            shape = [int(size) for size in value.shape]
            return {"type": kind.__name__, **self._fields(where, parts=parts, shape=shape)}
        if kind is np.random.RandomState:
            state = value.get_state(legacy=False)
            if state["bit_generator"] == "MT19937":
                return {"type": "random_state", **self._fields(where, state=state)}
        if kind is _estimator_class(kind.__module__, kind.__name__):
            state = value.__getstate__()
            for group in ("parameters", "fitted", "requests"):
                state[group] = self._fields(where, **state[group])
            return {"type": "estimator", "module": kind.__module__, "class": kind.__name__, **state}
        if kind is _splitter_class(kind.__name__):
            known = vars(value) | getattr(value, "cvargs", {})
            arguments = {name: known[name] for name in signature(kind).parameters}
            arguments = self._fields(where, **arguments)
            return {"type": "splitter", "class": kind.__name__, "arguments": arguments}
        family: Any = getattr(value, "dist", None)
        named = _distribution(getattr(family, "name", None))
        if named and type(family) is type(named) and _are_numbers(value.args, value.kwds):
            arguments = self._fields(where, args=list(value.args), kwds=value.kwds)
            return {"type": "distribution", "name": family.name, **arguments}
        raise ValueError(
            f"Cannot save {where}, which holds a {'callable' if callable(value) else kind.__name__}"
            ": a saved file has only plain data and svmcache's own classes, so that loading it "
            "runs no code. Use pickle for this model."
        )

    def _fields(self, where: str, /, **fields: Any) -> dict[str, Any]:
        return {name: self.encode(value, f"{where}.{name}") for name, value in fields.items()}


class EstimatorDecoder(Decoder):
    def record(self, items: dict[str, Any]) -> Bunch:
        return Bunch(**items)

    def sparse(self, matrix: Csr, kind: str) -> Any:
        return to_scipy(matrix, kind)

    def random_state(self, state: dict[str, Any]) -> np.random.RandomState:
        if not 0 <= state["state"]["pos"] <= _TWISTER_WORDS:  # NumPy would read from there
            raise ValueError("a random state points outside its words.")
        generator = np.random.RandomState(0)
        generator.set_state(state)
        return generator

    def splitter(self, name: str, arguments: dict[str, Any]) -> Any:
        if name not in _SPLITTERS:
            raise ValueError(f"it names an unknown splitter, {name!r}.")
        return _splitter_class(name)(**arguments)

    def distribution(self, name: str, args: list[Any], kwds: dict[str, Any]) -> Any:
        if name not in _DISTRIBUTIONS:
            raise ValueError(f"it names an unknown distribution, {name!r}.")
        if not _are_numbers(args, kwds):
            raise ValueError("a distribution's parameters are not numbers.")
        return _distribution(name)(*args, **kwds)

    def estimator(self, module: str, name: str, state: dict[str, Any]) -> StoredEstimator:
        kind = _estimator_class(module, name)
        if kind is None:
            raise ValueError(f"{module}.{name} is no estimator of this release.")
        parameters = signature(kind).parameters.keys()
        names = {*state["parameters"], *state["fitted"]}
        if missing := parameters - names - {*kind._added_parameters}:
            raise KeyError(min(missing))
        if hiding := [each for each in names - parameters if hasattr(kind, each)]:
            raise ValueError(f"{name} stores no attribute {min(hiding)!r}.")
        model = kind.__new__(kind)
        model.__setstate__(state)
        return model
