"""Estimators to and from files."""

from typing import Any

import numpy as np

from svmcache._estimators.base import StoredEstimator
from svmcache._estimators.kernel import KernelEstimator
from svmcache.io._archive import read_archive, write_archive
from svmcache.io._encoding import Encoder, EstimatorDecoder
from svmcache.io._files import PathName
from svmcache.io._libsvm import read_model, write_model
from svmcache.io._portable import portable
from svmcache.svm import BY_FORMULATION, SVC, NuSVC


def save(model: Any, path: PathName) -> None:
    """Write an estimator of this package, fitted or not, to a file of arrays and JSON.

    Parameters
    ----------
    model : estimator
        It may hold no code, such as a callable kernel: that raises ValueError.
    path : str or path
        Used as it is, with no suffix added. If writing fails, an older file is left as it was.

    Examples
    --------
    >>> import svmcache
    >>> model = svmcache.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> svmcache.save(model, "model.npz")
    """
    if not isinstance(model, StoredEstimator):
        raise TypeError(
            f"save takes an estimator of svmcache and then a path; got a {type(model).__name__} "
            "first. Use pickle for other objects."
        )
    encoder = Encoder()
    write_archive(path, encoder.encode(model, type(model).__name__), encoder.arrays)


def load(path: PathName) -> Any:
    """Read an estimator that `save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
        A file that is cut short, inconsistent or from a newer format raises ValueError.

    Examples
    --------
    >>> import svmcache
    >>> svmcache.save(svmcache.SVC(C=10), "model.npz")
    >>> svmcache.load("model.npz")
    SVC(C=10)
    """
    return read_archive(path, EstimatorDecoder)


class LibsvmSVC(SVC):
    """An SVC from a model file with three or more unsorted labels.

    Until it is fitted again, a tied vote goes to the label that the file lists first, as in LIBSVM.
    """

    __module__ = "svmcache.io"


class LibsvmNuSVC(NuSVC):
    """A NuSVC that breaks ties as `LibsvmSVC` does."""

    __module__ = "svmcache.io"


def read_libsvm_model(
    path: PathName, n_features: int | None = None, *, zero_based: bool = False
) -> Any:
    """Read a LIBSVM model file as a fitted estimator, which takes dense and sparse rows.

    Parameters
    ----------
    path : str or path
        A file that is cut short or inconsistent raises ValueError, with its name and the line.
    n_features : int, default=None
        LIBSVM does not record the width of its data, so the model is as wide as its largest
        index, or as this if that is more. For a precomputed kernel, the number of training rows.
    zero_based : bool, default=False
        Whether column 0 of X is index 0 in the file, and not index 1.

    Examples
    --------
    >>> import svmcache
    >>> model = svmcache.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> svmcache.write_libsvm_model(model, "model")
    >>> svmcache.read_libsvm_model("model").predict([[6]]).tolist()
    [1]
    """
    model = read_model(path, n_features, zero_based)
    kind, labels = BY_FORMULATION[model.formulation], model.classes
    if labels is not None and len(labels) > 2 and (np.diff(labels) < 0).any():
        kind = LibsvmSVC if kind is SVC else LibsvmNuSVC
    estimator = kind.from_model(model.with_sorted_classes())
    shown = {
        "labels": None if labels is None else labels.tolist(),
        "sigma": model.sigma,
        "density_marks": model.density_marks,
    }
    estimator.fit_report_.update(
        {name: value for name, value in shown.items() if value is not None}
    )
    return estimator


def write_libsvm_model(model: Any, path: PathName, *, zero_based: bool = False) -> None:
    """Write a fitted kernel estimator as a model file for LIBSVM, with every digit.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR or OneClassSVM
        Its labels must be 32-bit integers, and its kernel one of LIBSVM's. Any other model raises
        ValueError, as does one whose predictions LIBSVM's rounding would change.
    path : str or path
    zero_based : bool, default=False
        Whether column 0 of X becomes index 0, and not index 1.

    Examples
    --------
    >>> import svmcache
    >>> model = svmcache.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> svmcache.write_libsvm_model(model, "model")
    """
    if not isinstance(model, KernelEstimator):
        raise TypeError(
            "write_libsvm_model takes an SVC, NuSVC, SVR, NuSVR or OneClassSVM of svmcache and "
            f"then a path; got a {type(model).__name__} first."
        )
    fitted = model.to_model()
    from_a_file = model.fit_report_.get("status") == "loaded"
    write_model(fitted if from_a_file else portable(fitted, model.tol), path, zero_based)
