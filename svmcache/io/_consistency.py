"""What a loaded estimator must satisfy, beyond the checks of its own `_restore`."""

import math
from collections.abc import Set
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from svmcache._base import KernelEstimator
from svmcache._linear import LinearModel


def check_names(kind: Any, names: Set[str]) -> None:
    """Every parameter is there, and nothing hides a method or a constant of the class."""
    if missing := set(kind._get_param_names()) - names:
        raise KeyError(min(missing))
    for name in names:
        if name in kind._transient or hasattr(kind, name):
            raise ValueError(f"{kind.__name__} stores no attribute {name!r}.")


def check_restored(model: Any) -> None:
    """A model with any fitted attribute has all that it predicts from, in the right types."""
    if not any(name.endswith("_") for name in vars(model)):
        return
    if isinstance(model, KernelEstimator):
        _require(_shared_parts(model) | _kernel_parts(model))
        model._check_arrays()
    elif isinstance(model, LinearModel):
        _require(_shared_parts(model) | {"coef_": _holds(model.coef_, "f")})


def _require(sound: dict[str, Any]) -> None:
    for name, good in sound.items():
        if not good:
            raise ValueError(f"its {name} is not what a fit leaves.")


def _holds(array: Any, kinds: str) -> Any:
    values = array.data if sp.issparse(array) else array
    return type(values) is np.ndarray and values.dtype.kind in kinds and np.isfinite(values).all()


def _shared_parts(model: Any) -> dict[str, Any]:
    width = model.n_features_in_
    sound = {"n_features_in_": isinstance(width, Integral) and int(width) > 0}
    sound["intercept_"] = _holds(model.intercept_, "f")
    if is_classifier(model):
        sound["classes_"] = type(model.classes_) is np.ndarray and model.classes_.ndim == 1
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        sound["feature_names_in_"] = type(names) is np.ndarray and names.shape == (width,)
    return sound


def _kernel_parts(model: Any) -> dict[str, Any]:
    kernel, classifier = model.kernel_, is_classifier(model)
    floats = ["dual_coef_", "support_vectors_"] + ["probA_", "probB_"] * classifier
    sound = {name: _holds(getattr(model, name), "f") for name in floats}
    sound |= {name: _holds(getattr(model, name), "i") for name in ("support_", "n_support_")}
    sound["n_support_"] &= classifier or np.size(model.n_support_) == 1
    sound["kernel_"] = (
        kernel.function is None
        and kernel.name != "callable"
        and isinstance(kernel.degree, Integral)
        and all(isinstance(x, Real) and math.isfinite(x) for x in (kernel.gamma, kernel.coef0))
    )
    return sound
