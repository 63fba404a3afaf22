"""What a loaded estimator must satisfy, beyond the checks of its own `_restore`."""

import math
from collections.abc import Set
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from svmcache._base import KernelEstimator


def check_names(kind: Any, names: Set[str]) -> None:
    """Every parameter is there, and nothing hides a method or a constant of the class."""
    if missing := set(kind._get_param_names()) - names:
        raise KeyError(min(missing))
    for name in names:
        if name in kind._transient or hasattr(kind, name):
            raise ValueError(f"{kind.__name__} stores no attribute {name!r}.")


def check_restored(model: Any) -> None:
    if isinstance(model, KernelEstimator) and any(name.endswith("_") for name in vars(model)):
        _check_kernel_estimator(model)


def _holds(array: Any, kinds: str) -> Any:
    values = array.data if sp.issparse(array) else array
    return type(values) is np.ndarray and values.dtype.kind in kinds and np.isfinite(values).all()


def _check_kernel_estimator(model: Any) -> None:
    kernel, classifier = model.kernel_, is_classifier(model)
    floats = ["dual_coef_", "support_vectors_", "intercept_"] + ["probA_", "probB_"] * classifier
    sound = {name: _holds(getattr(model, name), "f") for name in floats}
    sound |= {name: _holds(getattr(model, name), "i") for name in ("support_", "n_support_")}
    sound["n_features_in_"] = isinstance(model.n_features_in_, Integral)
    sound["kernel_"] = (
        kernel.function is None
        and kernel.name != "callable"
        and isinstance(kernel.degree, Integral)
        and all(isinstance(x, Real) and math.isfinite(x) for x in (kernel.gamma, kernel.coef0))
    )
    if classifier:
        sound["classes_"] = type(model.classes_) is np.ndarray
    else:
        sound["n_support_"] &= np.size(model.n_support_) == 1
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        sound["feature_names_in_"] = type(names) is np.ndarray and (
            names.shape == (model.n_features_in_,)
        )
    for name, good in sound.items():
        if not good:
            raise ValueError(f"its {name} is not what a fit leaves.")
    model._check_arrays()
