"""From a data file and svm-train's options to an estimator and the rows to fit it on."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcache import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svmcache.cli._folds import held_out_rows
from svmcache.io.text import Data, read_data

_TYPES: tuple[Any, ...] = (SVC, NuSVC, OneClassSVM, SVR, NuSVR)
_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")


def kernel_values(data: Data, width: int) -> NDArray[np.float64]:
    """Indices 1 to `width` of a file of precomputed kernel values, in which none may be absent."""
    values = data.X[:, 1 : width + 1]
    counts = np.diff(values.indptr)
    if counts.min() < width:
        row = int((counts < width).argmax())
        cause = f"a precomputed kernel needs indices 1 to {width}, and only {counts[row]} are here"
        raise data.error(row, cause)
    return values.data.reshape(len(counts), width)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Name the data file in the estimators' errors."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


class Problem:
    """`labels` is in LIBSVM's order, and empty unless this is classification.

    For a precomputed kernel, X is square and `serials` has each row's column in the file.
    """

    def __init__(self, options: SimpleNamespace) -> None:
        kind = _TYPES[options.svm_type]
        accepted = kind().get_params().keys()
        for flag, name in (("-c", "C"), ("-n", "nu")):
            if name in accepted and not getattr(options, name):
                raise ValueError(f"{flag} must be above 0")
        data = read_data(options.data)
        self.name, self.X, self.seed = data.name, data.X, options.seed
        self.y: NDArray[Any] = data.y
        self.largest_index = data.X.shape[1] - 1
        self.regression = kind in (SVR, NuSVR)
        self.show_progress = sys.stderr.isatty() and not options.quiet
        self.labels: list[Any] = []
        if kind in (SVC, NuSVC):
            self.y, self.labels = _classes(data)
        self.serials = None
        if _KERNELS[options.kernel] == "precomputed":
            self.serials = _serials(data)
            self.X = kernel_values(data, self.largest_index).take(self.serials - 1, axis=1)
        weights = self._class_weights(options.weights, kind)
        if options.folds and len(self.labels) > 2 and self.labels != sorted(self.labels):
            self._number_classes()
        parameters = vars(options) | {
            "kernel": _KERNELS[options.kernel],
            "gamma": options.gamma or 1 / max(self.largest_index, 1),
            "shrinking": bool(options.shrinking),
            "probability": bool(options.probability),
            "class_weight": weights and dict(zip(self.labels, weights, strict=True)),
            "random_state": options.seed,
            "n_jobs": options.jobs,
        }
        self.estimator = kind(**{name: parameters[name] for name in accepted & parameters.keys()})

    def _class_weights(self, weights: dict[int, float], kind: type) -> list[float] | None:
        if not weights:
            return None
        if kind is not SVC:
            warnings.warn("-wN is ignored: it applies to C-SVC alone", stacklevel=1)
            return None
        for label in sorted(weights.keys() - set(self.labels)):
            warnings.warn(f"-w{label} is ignored: {self.name} has no such class", stacklevel=1)
        return [weights.get(label, 1.0) for label in self.labels]

    def _number_classes(self) -> None:
        """Give the classes names that sort in LIBSVM's order, in which it settles tied votes."""
        digits, order = len(str(len(self.labels))), np.argsort(self.labels)
        names = [f"#{place:0{digits}} ({label})" for place, label in enumerate(self.labels, 1)]
        self.y = np.array(names)[order][np.searchsorted(self.labels, self.y, sorter=order)]
        self.labels = names

    def splits(self, n_folds: int) -> "Splits":
        n_rows = len(self.y)
        if n_rows < 2:
            raise ValueError(f"{self.name}: cross-validation needs at least two rows")
        if n_folds > n_rows:
            warnings.warn(f"{n_folds} folds for {n_rows} rows: leaving one out", stacklevel=1)
        groups = [np.arange(n_rows)]
        if self.labels and n_folds < n_rows:
            groups = [np.flatnonzero(self.y == label) for label in self.labels]
        folds = held_out_rows(groups, min(n_folds, n_rows), self.seed)
        if len(folds) < 2:
            raise ValueError(f"{self.name}: cross-validation needs a class with at least two rows")
        return Splits(folds, n_rows)

    def rows(self, rows: NDArray[Any], training: NDArray[Any]) -> Any:
        """Some rows, as a model that is fitted on the rows `training` takes them."""
        return self.X[rows] if self.serials is None else self.X[np.ix_(rows, training)]


class Splits:
    """Training and held-out rows. The former are made on demand: leave-one-out has n of them."""

    def __init__(self, folds: list[NDArray[np.intp]], n_rows: int) -> None:
        self.folds, self._n_rows = folds, n_rows

    def __iter__(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        return ((np.delete(np.arange(self._n_rows), fold), fold) for fold in self.folds)


def _classes(data: Data) -> tuple[NDArray[np.int64], list[int]]:
    wrong = data.y != data.y.round().clip(-(2**31), 2**31 - 1)
    if wrong.any():
        row = int(wrong.argmax())
        cause = f"a class label is a 32-bit whole number, and {data.y[row]} is not"
        raise data.error(row, f"{cause}. For regression, use -s 3 or -s 4")
    y = data.y.astype(np.int64)
    labels = y[np.sort(np.unique(y, return_index=True)[1])].tolist()
    return y, [1, -1] if labels == [-1, 1] else labels


def _serials(data: Data) -> NDArray[np.int32]:
    serials, width = data.X[:, :1].toarray().ravel(), data.X.shape[1] - 1
    wrong = (serials < 1) | (serials > width) | (serials != serials.round())
    if wrong.any():
        cause = f"a precomputed kernel's row starts with 0:serial_number, from 1 to {width}"
        raise data.error(int(wrong.argmax()), cause)
    return serials.astype(np.int32)
