"""What is stored of an estimator, in pickles and in saved files alike, and how older forms open.

A state has `format`, `parameters`, `fitted` and `requests`. A kernel estimator's `fitted` holds its
documented attributes, and under "model" the fields of `KernelModel` that no attribute shows.
"""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from svmcache._engine import core
from svmcache._engine.bridge import canonical
from svmcache._engine.kernels import Kernel
from svmcache._engine.model import KernelModel
from svmcache._engine.reports import ESTIMATOR_NAMES
from svmcache._engine.rows import count_rows, is_sparse, to_dense

FORMAT = 2
# By the name of the estimator's class.
FORMULATION_OF = {name: formulation for formulation, name in ESTIMATOR_NAMES.items()} | {
    "LibsvmSVC": "c_svc",
    "LibsvmNuSVC": "nu_svc",
}
MODEL_ATTRIBUTES = (
    "support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "kernel_",
    "n_features_in_", "feature_names_in_", "classes_", "probA_", "probB_",
)  # fmt: skip
MODEL_FIELDS = ("C", "vote_order", "weights", "samples", "sigma", "density_marks")
# Format 1 stored private attributes under their own names.
_STORED_NAMES = {
    "_state": "iterates",
    "_updates": "update_counts",
    "_center": "center",
    "_columns": "columns",
    "_scales": "scales",
    "_seed": "seed",
}


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A state of any format in the current one."""
    if state.get("format") == FORMAT:
        return state
    if state.get("format") != 1:
        raise ValueError(
            f"This model is stored in format {state.get('format')!r}, and this release of svmcache "
            f"reads formats up to {FORMAT}. Upgrade svmcache to open it."
        )
    rest = state["attributes"] | state["records"]
    fitted = {name: rest.pop(name) for name in list(rest) if name.endswith("_")}
    if "support_" in fitted:
        report = fitted.get("fit_report_", {})
        fitted["model"] = {name: report.get(name) for name in ("sigma", "density_marks")}
        fitted["model"]["C"] = rest.pop("_fitted_C", None)
        if "labels" in report and sorted(report["labels"]) == fitted["classes_"].tolist():
            fitted["model"]["vote_order"] = fitted["classes_"].searchsorted(report["labels"])
    elif "_state" in rest:
        fitted |= {new: rest.pop(old, None) for old, new in _STORED_NAMES.items()}
    return {"format": FORMAT, "parameters": rest, "fitted": fitted, "requests": {}}


def _numbers(array: Any, kinds: str) -> Any:
    """A private copy, or the array itself if nothing can write to it. None if it holds anything
    but finite numbers of these kinds."""
    array = np.asarray(to_dense(array) if is_sparse(array) else array)
    if array.dtype.kind not in kinds or not np.isfinite(array).all():
        return None
    dtype = np.float64 if "f" in kinds else np.int32
    return array.astype(dtype, "C", copy=array.flags.writeable)


def _vectors(vectors: Any) -> Any:
    if not is_sparse(vectors := vectors.tocsr() if hasattr(vectors, "tocsr") else vectors):
        return _numbers(vectors, "fiu")
    vectors = canonical(vectors)
    values = _numbers(vectors.data, "fiu")
    return (
        values
        if values is None
        else type(vectors)(values, vectors.indices.copy(), vectors.indptr.copy(), vectors.shape)
    )


def model_from(formulation: str, fitted: dict[str, Any], name: str) -> KernelModel:
    """Raises ValueError unless the attributes describe one model."""

    def require(sound: Any, fault: str) -> None:
        if not sound:
            raise ValueError(f"The internal representation of {name} was altered: {fault}.")

    def array(key: str, kinds: str, *shape: Any, values: Any = None) -> Any:
        found = _numbers(fitted.get(key), kinds) if values is None else values
        require(found is not None, f"{key} is missing, or holds other than finite numbers")
        require(found.shape == shape, f"{key} has shape {found.shape}, not {shape}")
        return found

    kernel, width = Kernel(**fitted["kernel_"]), fitted.get("n_features_in_", 0)
    known = kernel.name in core.KERNELS and (kernel.name == "callable") == callable(kernel.function)
    numbers = isinstance(kernel.degree, Integral) and all(
        isinstance(x, Real) and math.isfinite(x) for x in kernel[1:4]
    )
    require(known and numbers and min(kernel.gamma, kernel.degree) >= 0, "kernel_ is not a kernel")
    require(kernel.function or (isinstance(width, Integral) and int(width) > 0), "it has no width")
    classes = np.asarray(fitted.get("classes_")) if formulation.endswith("svc") else None
    require(classes is None or (classes.ndim == 1 and len(classes)), "classes_ is not a list")
    n_classes = 1 if classes is None else len(classes)
    n_vectors = np.size(fitted.get("support_", ()))
    n_lines = max(
        np.size(fitted.get("intercept_", ())) if formulation.endswith("svr") else n_classes - 1, 1
    )
    n_functions, sign = math.comb(n_classes, 2) or n_lines, -1 if n_classes == 2 else 1
    support, counts = array("support_", "iu", n_vectors), array("n_support_", "iu", n_classes)
    require(
        counts.min() >= 0 and counts.sum() == n_vectors,
        f"n_support_ does not add up to {n_vectors}",
    )
    vectors, fields = fitted.get("support_vectors_"), dict(fitted.get("model", {}))
    if kernel.has_features:
        vectors = array("support_vectors_", "", n_vectors, width, values=_vectors(vectors))
    elif kernel.function:
        require(count_rows(vectors) == n_vectors, "support_vectors_ does not match support_")
    else:
        require(((support >= 0) & (support < width)).all(), "support_ points outside the rows")
    if classes is not None and any(np.size(fitted.get(key, ())) for key in ("probA_", "probB_")):
        fields["sigmoids"] = np.array(
            [array(key, "f", n_functions) for key in ("probA_", "probB_")]
        )
    if fields.get("weights") is not None:
        fields["weights"] = array(
            "weights", "f", n_functions, width, values=_numbers(fields["weights"], "f")
        )
    order, names = fields.get("vote_order"), fitted.get("feature_names_in_")
    require(order is None or sorted(order) == list(range(n_classes)), "its order of votes is wrong")
    require(names is None or np.shape(names) == (width,), "feature_names_in_ has the wrong length")
    coefficients = array("dual_coef_", "fiu", n_lines, n_vectors)
    coefficients = -coefficients if sign < 0 else coefficients
    intercepts = sign * array("intercept_", "fiu", n_functions)
    arrays = support, counts, vectors, coefficients, intercepts, classes, names
    return KernelModel(
        formulation, kernel, None if kernel.function else int(width), *arrays, **fields
    )
