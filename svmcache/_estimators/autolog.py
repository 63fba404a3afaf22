"""mlflow's autolog, for the subclasses of scikit-learn's estimators.

mlflow puts a wrapper in place of each method on scikit-learn's own classes. An override never
reaches that wrapper, and to call it would run scikit-learn's solver. So a copy of the wrapper is
made, which calls the override where it would have called scikit-learn's method.
"""

import sys
from collections.abc import Callable
from functools import wraps
from types import CellType, FunctionType
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _around(method: Callable[..., Any], kind: type) -> Callable[..., Any]:
    """The method inside mlflow's wrapper, if a base class in scikit-learn has one."""
    name, bases = method.__name__, (b for b in kind.__mro__ if b.__module__.startswith("sklearn."))
    wrapper: Any = next((getattr(base, name) for base in bases if hasattr(base, name)), None)
    if not getattr(wrapper, "__globals__", {}).get("__name__", "").startswith("mlflow."):
        return method
    original = CellType(getattr(wrapper, "__wrapped__", wrapper))  # cells compare by their contents
    if original not in (wrapper.__closure__ or ()):
        return method
    cells = tuple(CellType(method) if cell == original else cell for cell in wrapper.__closure__)
    return FunctionType(wrapper.__code__, wrapper.__globals__, closure=cells)


def autologged(method: _Method) -> _Method:
    """Let mlflow record a method as it does the one of scikit-learn that this overrides."""

    @wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        logged = _around(method, type(self)) if "mlflow.sklearn" in sys.modules else method
        return logged(self, *arguments, **options)

    return cast(_Method, call)
