"""The kernel estimators' parameters: what each may be, and the settings that they add up to."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

from sklearn.utils._param_validation import Hidden, Interval, StrOptions

from svmcache._threads import N_JOBS_CONSTRAINT, thread_count

_POSITIVE = Interval(Real, 0, None, closed="neither")

CONSTRAINTS: dict[str, list[Any]] = {
    "C": [Interval(Real, 0, None, closed="right")],
    "nu": [Interval(Real, 0, 1, closed="right")],
    "epsilon": [Interval(Real, 0, None, closed="left")],
    "kernel": [StrOptions({"linear", "poly", "rbf", "sigmoid", "precomputed"}), callable],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")],
    "coef0": [Interval(Real, None, None, closed="neither")],
    "tol": [_POSITIVE],
    "shrinking": ["boolean"],
    "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
    "cache_size": [_POSITIVE],
    "class_weight": [StrOptions({"balanced"}), dict, None],
    "verbose": ["verbose"],
    "max_iter": [Interval(Integral, -1, None, closed="left")],
    "decision_function_shape": [StrOptions({"ovr", "ovo"})],
    "break_ties": ["boolean"],
    "random_state": ["random_state"],
    "n_jobs": N_JOBS_CONSTRAINT,
    "precision": [StrOptions({"auto", "float64"})],
    "working_set_size": [StrOptions({"auto"}), Interval(Integral, 2, None, closed="left")],
    "max_time": [None, Interval(Real, 0, None, closed="right")],
    "warm_start": ["boolean"],
}


class Settings(NamedTuple):
    formulation: str
    C: float
    nu: float
    epsilon: float
    tol: float
    max_iter: int
    max_time: float
    cache_bytes: float
    working_set_size: int
    shrinking: bool
    force_double: bool
    threads: int
    cache_share: float = 1.0  # of cache_bytes; unlike those, it never changes a result


_SCALARS = {str, int, float, bool, type(None)}
_accepted: set[tuple[Any, ...]] = set()


def check_parameters(estimator: Any) -> None:
    """Validate, remembering scalar values that passed: the check outlasts a small fit."""
    values = tuple(getattr(estimator, name, None) for name in estimator._parameter_constraints)
    types = tuple(map(type, values))
    key = (type(estimator), types, values) if _SCALARS.issuperset(types) else None
    if key not in _accepted:
        estimator._validate_params()
        if key is not None and len(_accepted) < 1000:
            _accepted.add(key)


def wants_probabilities(estimator: Any) -> bool:
    """Parameters copied from scikit-learn carry its default, "deprecated", which means no."""
    return getattr(estimator, "probability", False) not in (False, "deprecated")


def settings_of(estimator: Any) -> Settings:
    settings = Settings(
        formulation=estimator._impl,
        C=getattr(estimator, "C", 1.0),
        nu=getattr(estimator, "nu", 0.0),
        epsilon=getattr(estimator, "epsilon", 0.0),
        tol=estimator.tol,
        max_iter=estimator.max_iter,
        max_time=estimator.max_time or math.inf,
        cache_bytes=float(estimator.cache_size) * 2**20,
        working_set_size=0 if estimator.working_set_size == "auto" else estimator.working_set_size,
        shrinking=estimator.shrinking,
        force_double=estimator.precision == "float64",
        threads=thread_count(estimator.n_jobs),
    )
    if settings.formulation == "nu_svr" and math.isinf(settings.C):
        raise ValueError("NuSVR needs a finite C, since its coefficients add up to C * nu * rows.")
    return settings
