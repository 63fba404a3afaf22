"""From a data file and svm-train's options to an estimator and the rows to fit it on."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from svmcache import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svmcache.cli._folds import held_out_rows
from svmcache.io.text import Data, read_data

_TYPES: tuple[Any, ...] = (SVC, NuSVC, OneClassSVM, SVR, NuSVR)
_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")


def kernel_values(data: Data, width: int) -> NDArray[np.float64]:
    """Indices 1 to `width` of a file of precomputed kernel values, in which none may be absent."""
    values = data.X[:, 1 : width + 1]
    counts = np.diff(values.indptr)
    if (counts < width).any():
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
        self.nu = options.nu if kind is NuSVC else 0.0
        if self.nu and self.nu > (largest := _largest_nu(self.y)) * (1 + 1e-12):
            raise ValueError(
                f"{self.name}: The specified nu is infeasible: the classes differ so much in size "
                f"that -n can be at most {int(largest * 1e6) / 1e6:g}"
            )
        self.serials = None
        if _KERNELS[options.kernel] == "precomputed":
            self.serials = _serials(data)
            self.X = kernel_values(data, self.largest_index).take(self.serials - 1, axis=1)
        weights = self._class_weights(options.weights, kind)
        if options.folds and len(self.labels) > 2 and self.labels != sorted(self.labels):
            self._number_classes()
        self.weights = dict(zip(self.labels, weights or [1.0] * len(self.labels), strict=True))
        parameters = vars(options) | {
            "kernel": _KERNELS[options.kernel],
            "gamma": options.gamma or 1 / max(self.largest_index, 1),
            "shrinking": bool(options.shrinking),
            "probability": bool(options.probability),
            "class_weight": weights and self.weights,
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

    def only_class(self, y: NDArray[Any]) -> Any:
        """The class that LIBSVM always predicts if `y` has no two with weight, and else None."""
        if not self.labels:
            return None
        seen = set(np.unique(y).tolist())
        present = [label for label in self.labels if label in seen]
        weighted = [label for label in present if self.weights[label]]
        return None if len(weighted) > 1 else (weighted or present)[-1]

    def fits_as_given(self, training: NDArray[Any]) -> bool:
        """Whether the estimator takes these rows: they have two classes, and allow its nu."""
        y = self.y[training]
        return self.only_class(y) is None and not (self.nu and self.nu > _largest_nu(y))

    def predict_fold(
        self, training: NDArray[Any], held_out: NDArray[Any], **parameters: Any
    ) -> NDArray[Any]:
        """Fit and predict one fold. As in LIBSVM, a nu that suits all rows serves every fold."""
        y, X = self.y[training], self.rows(held_out, training)
        if (label := self.only_class(y)) is not None:
            return np.full(len(held_out), label)
        if self.nu:
            parameters["nu"] = min(self.nu, _largest_nu(y))
        model = clone(self.estimator).set_params(**parameters)
        model.fit(self.rows(training, training), y)
        if hasattr(model, "predict_proba"):
            return model.classes_[model.predict_proba(X).argmax(axis=1)]
        return model.predict(X)


class Splits:
    """Training and held-out rows. The former are made on demand: leave-one-out has n of them."""

    def __init__(self, folds: list[NDArray[np.intp]], n_rows: int) -> None:
        self.folds, self._n_rows = folds, n_rows

    def __iter__(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        return ((np.delete(np.arange(self._n_rows), fold), fold) for fold in self.folds)


def _largest_nu(y: NDArray[Any]) -> float:
    sizes = np.unique(y, return_counts=True)[1]
    return float(2 * sizes.min() / (sizes.min() + sizes.max()))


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
