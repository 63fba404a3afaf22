"""What every estimator shares: declared parameters, an all-or-nothing fit, and stored state."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from functools import wraps
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform

from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from svmcache import _sklearn
from svmcache._engine.schema import FORMAT, upgraded
from svmcache._sklearn import Interval

_Class = TypeVar("_Class", bound=type)
_Method = TypeVar("_Method", bound=Callable[..., Any])

POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
N_JOBS = (
    None,
    Interval(Integral, 1, None, closed="left"),
    Interval(Integral, None, -1, closed="right"),
)
_RECORDS = ("fit_report_", "history_", "kernel_", "scales")  # a Bunch, stored as a dict
_SCALARS = {str, int, float, bool, type(None)}
_accepted: set[tuple[Any, ...]] = set()


def parameter(default: Any = MISSING, *allowed: Any, kw_only: bool = True) -> Any:
    """Declare a parameter of the constructor, and what scikit-learn's validation is to allow."""
    return field(default=default, kw_only=kw_only, metadata={"allowed": list(allowed)})


@dataclass_transform(eq_default=False, field_specifiers=(parameter,))
def declared(cls: _Class) -> _Class:
    """Write a class's constructor and constraints from its parameters, and its bases'."""
    made: Any = dataclass(eq=False, repr=False, match_args=False)(cls)
    setattr(
        cls, _sklearn.CONSTRAINTS, {each.name: each.metadata["allowed"] for each in fields(made)}
    )
    return cls


class FittedAttribute:
    """Hides a property of a base class in scikit-learn, so that `fit` can set a plain attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")


def check_parameters(estimator: Any) -> None:
    """Validate, remembering scalar values that passed: the check outlasts a small fit."""
    values = tuple(
        getattr(estimator, name, None) for name in getattr(estimator, _sklearn.CONSTRAINTS)
    )
    types = tuple(map(type, values))
    key = (type(estimator), types, values) if _SCALARS.issuperset(types) else None
    if key not in _accepted:
        _sklearn.validate_parameters(estimator)
        if key is not None and len(_accepted) < 1000:
            _accepted.add(key)


def all_or_nothing(fit: _Method) -> _Method:
    """Check the parameters, fit a copy, and take all its attributes in one step.

    So a failed fit keeps the last model, and another thread sees the last model or the new one.
    """

    @wraps(fit)
    def fit_a_copy(self: "StoredEstimator", *arguments: Any, **options: Any) -> Any:
        check_parameters(self)
        draft = self.shallow_copy()
        fit(draft, *arguments, **options)
        self.__dict__ = draft.__dict__
        return self

    return cast(_Method, fit_a_copy)


class StoredEstimator(BaseEstimator):
    """The base of every estimator in the package.

    Its stored state is its parameters, its public fitted attributes, and the private ones that
    `_stored_names` lists under names of their own. Keep those to numbers, strings, None, lists,
    dicts, arrays, CSR matrices and other stored estimators. What is `_transient` is rebuilt by
    `_restore`. Any attribute that a user adds is kept with the parameters.
    """

    _stored_names: ClassVar[dict[str, str]] = {}
    _transient: ClassVar[tuple[str, ...]] = ()
    _added_parameters: ClassVar[tuple[str, ...]] = ()  # older files lack them: the default holds

    def shallow_copy(self) -> Self:
        """The attributes as they are now, which no later fit changes."""
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__.copy()
        return copy

    def _forget_fit(self) -> None:
        self.__dict__ = {name: value for name, value in vars(self).items() if name[-1] != "_"}

    def _require_stored(self, sound: Any, fault: str) -> None:
        if not sound:
            raise ValueError(f"This stored {type(self).__name__} is damaged: {fault}.")

    def _restore(self) -> None:
        """Raise ValueError if loaded attributes disagree, and rebuild the transient ones."""

    def __getstate__(self) -> dict[str, Any]:
        left_out = (*self._transient, _sklearn.REQUESTS)
        rest = {name: value for name, value in vars(self).items() if name not in left_out}
        names = {name: name for name in rest if name.endswith("_")} | self._stored_names
        fitted = {stored: rest.pop(name) for stored, name in names.items() if name in rest}
        fitted |= {name: dict(fitted[name]) for name in _RECORDS if type(fitted.get(name)) is Bunch}
        requests = _sklearn.metadata_requests(self)
        return {"format": FORMAT, "parameters": rest, "fitted": fitted, "requests": requests}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(state)
        self._require_stored(
            {*state["parameters"], *state["fitted"]}.isdisjoint(self._transient),
            "it holds what is never stored",
        )
        self.__dict__.update(state["parameters"])
        for name, value in state["fitted"].items():
            is_record = name in _RECORDS and type(value) is dict
            self.__dict__[self._stored_names.get(name, name)] = (
                Bunch(**value) if is_record else value
            )
        _sklearn.request_metadata(self, state["requests"])
        self._restore()
