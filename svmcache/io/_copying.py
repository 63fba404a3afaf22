"""A deep copy of any object, with some of the objects inside it replaced."""

import io
import pickle
from collections.abc import Callable
from copy import deepcopy
from types import FunctionType
from typing import Any


def copy_replacing(value: Any, chosen: Callable[[Any], bool], replace: Callable[[Any], Any]) -> Any:
    """Copy by pickling, which visits every object inside and lets us put another in its place."""
    replacements: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its id unique

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if id(part) not in replacements:
                if isinstance(part, type | FunctionType):  # shared, since a lambda has no pickle
                    replacements[id(part)] = part, part
                elif chosen(part):
                    replacements[id(part)] = part, replace(part)
                else:
                    return None
            return id(part)

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return replacements[key][1]

    buffer = io.BytesIO()
    Writer(buffer).dump(value)
    buffer.seek(0)
    return Reader(buffer).load()


def copy_attributes(source: Any, target: Any, *names: str) -> None:
    """Those named and those that any estimator may have, where the source has them."""
    for name in (*names, "classes_", "n_features_in_", "feature_names_in_", "n_iter_"):
        if hasattr(source, name):
            setattr(target, name, deepcopy(getattr(source, name)))
