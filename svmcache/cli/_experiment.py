"""A data file and svm-train's options, as fits on all rows or on folds."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.core import FORMULATIONS, KERNELS
from svmcache._engine.fitting import train
from svmcache._engine.kernels import Kernel, training_set
from svmcache._engine.model import KernelModel, class_pairs
from svmcache._engine.reports import Fit, Settings
from svmcache._engine.rows import Floats, Indices, column_range, places_by_group, take, to_dense
from svmcache._engine.threads import thread_count
from svmcache._engine.training import MAX_CLASSES, largest_nu
from svmcache.cli._folds import held_out_rows
from svmcache.io._libsvm import KERNEL_TYPES
from svmcache.io.text import Data, read_data, row_with_index_0

_CERTAIN_SLOPE = -20  # of a sigmoid that takes a decision of 1 to a probability of nearly 1


def kernel_name(choice: int | str) -> str:
    """svmcache's name for the value of -t."""
    if isinstance(choice, int):
        return list(KERNEL_TYPES.values())[choice]
    names = [name for name in KERNELS if name != "callable"]
    if (name := KERNEL_TYPES.get(choice, choice)) not in names:
        raise ValueError(f"-t must be 0 to 4 or one of {', '.join(names)}, not {choice!r}")
    return name


def precomputed_values(data: Data, width: int) -> Floats:
    """Indices 1 to `width` of a file of precomputed kernel values, in which none may be absent."""
    values = column_range(data.X, 1, width + 1)
    counts = np.diff(values.indptr)
    if (counts < width).any():
        row = int((counts < width).argmax())
        cause = f"a precomputed kernel needs indices 1 to {width}, and only {counts[row]} are here"
        raise data.error(row, cause)
    return values.data.reshape(len(counts), width)


@contextmanager
def error_prefix(name: str) -> Iterator[None]:
    """Name the data file in the solver's errors."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


class Experiment:
    """For classification, `classes` is in LIBSVM's order and `y` has places in it.

    For a precomputed kernel, X is square and `serials` has each row's column in the file.
    """

    def __init__(self, options: SimpleNamespace) -> None:
        formulation = FORMULATIONS[options.svm_type]
        if formulation not in ("nu_svc", "one_class") and not options.C:
            raise ValueError("-c must be above 0")
        if formulation not in ("c_svc", "epsilon_svr") and not options.nu:
            raise ValueError("-n must be above 0")
        kernel = Kernel(kernel_name(options.kernel), 0.0, options.degree, options.coef0)
        file = read_data(options.data)
        self.options, self.name, self.largest_index = options, file.name, file.X.shape[1] - 1
        self.regression = formulation.endswith("svr")
        self.show_progress = sys.stderr.isatty() and not options.quiet
        self.settings = Settings(
            formulation,
            options.C,
            options.nu,
            options.epsilon,
            options.tol,
            cache_bytes=options.cache_size * 2**20,
            shrinking=bool(options.shrinking),
            threads=thread_count(options.jobs),
        )
        self.classes: Any
        self.y: Any
        self.classes, self.y = _classes(file) if formulation.endswith("svc") else (None, file.y)
        self.class_weights = self._class_weights(options.weights)
        if formulation == "nu_svc" and options.nu > (largest := largest_nu(np.bincount(self.y))) * (
            1 + 1e-12
        ):
            raise ValueError(
                f"{self.name}: The specified nu is infeasible: the classes differ so much in size "
                f"that -n can be at most {int(largest * 1e6) / 1e6:g}"
            )
        self.serials = None if kernel.has_features else _serials(file)
        X: Any = file.X
        if self.serials is not None:
            X = precomputed_values(file, self.largest_index).take(self.serials - 1, axis=1)
        with error_prefix(self.name):
            kernel = kernel._replace(gamma=self._gamma(kernel, file))
            self.data = training_set(X, kernel, self.settings.threads, self.settings.cache_bytes)
        if self.classes is not None:
            self.data = self.data._replace(
                weights=self.class_weights[self.y], labels=self.y, classes=self.classes
            )
        elif self.regression:
            self.data = self.data._replace(targets=self.y)

    def _gamma(self, kernel: Kernel, file: Data) -> float:
        gamma = self.options.gamma
        if gamma == "scale" and "gamma" in kernel.parameters:
            # As the estimators find it, for which an unused index 0 is no column.
            first = int(row_with_index_0(file.X) is None)
            X = column_range(file.X, first, max(file.X.shape[1], 2))
            scaled = training_set(X, kernel._replace(gamma=gamma), self.settings.threads, 0)
            return scaled.kernel.gamma
        return gamma if gamma and not isinstance(gamma, str) else 1 / max(self.largest_index, 1)

    def _class_weights(self, weights: dict[int, float]) -> Floats:
        labels = [] if self.classes is None else self.classes.tolist()
        if weights and self.settings.formulation != "c_svc":
            warnings.warn("-wN is ignored: it applies to C-SVC alone", stacklevel=1)
            weights = {}
        for label in sorted(weights.keys() - set(labels)):
            warnings.warn(f"-w{label} is ignored: {self.name} has no such class", stacklevel=1)
        return np.array([weights.get(label, 1.0) for label in labels])

    def splits(self, n_folds: int) -> "Splits":
        n_rows = len(self.y)
        if n_rows < 2:
            raise ValueError(f"{self.name}: cross-validation needs at least two rows")
        if n_folds > n_rows:
            warnings.warn(f"{n_folds} folds for {n_rows} rows: leaving one out", stacklevel=1)
        groups: list[Indices] = [np.arange(n_rows)]
        if self.classes is not None and n_folds < n_rows:
            groups = list(places_by_group(self.y).values())
        folds = held_out_rows(groups, min(n_folds, n_rows), self.options.seed)
        if len(folds) < 2:
            raise ValueError(f"{self.name}: cross-validation needs a class with at least two rows")
        return Splits(folds, n_rows)

    def only_class(self, training: Any = slice(None)) -> int | None:
        """The place of the class that LIBSVM always predicts if no two have weight, or None."""
        if self.classes is None:
            return None
        present = np.flatnonzero(np.bincount(self.y[training]))
        weighted = present[self.class_weights[present] > 0]
        return None if len(weighted) > 1 else int((weighted if len(weighted) else present)[-1])

    def usable_nu(self, training: Indices) -> float:
        """As in LIBSVM, a nu that suits all rows serves every fold."""
        if self.settings.formulation != "nu_svc":
            return self.settings.nu
        return min(self.settings.nu, largest_nu(np.bincount(self.y[training])))

    def constant_model(self, winner: int) -> KernelModel:
        """A model without support vectors, in which one class wins each of its pairs."""
        assert self.classes is not None
        count, width = len(self.classes), self.data.X.shape[1]
        intercepts = np.where(class_pairs(max(count, 2))[0] == winner, 1.0, -1.0)
        sigmoids = (
            np.outer([_CERTAIN_SLOPE, 0.0], abs(intercepts)) if self.options.probability else None
        )
        arrays = (
            np.empty(0, int),
            np.zeros(count, int),
            np.empty((0, width)),
            np.empty((max(count - 1, 1), 0)),
        )
        return KernelModel(
            self.settings.formulation,
            Kernel("linear"),
            width,
            *arrays,
            intercepts,
            self.classes,
            sigmoids=sigmoids,
        )

    def fit(self, weights: Any = 1, gamma: float | None = None, **changes: Any) -> Fit:
        """`weights` multiplies those of the rows, and `changes` are to the settings."""
        kernel = self.data.kernel._replace(gamma=gamma or self.data.kernel.gamma)
        data = self.data._replace(kernel=kernel, weights=self.data.weights * weights)
        seed = self.options.seed if self.options.probability and self.classes is not None else None
        with error_prefix(self.name):
            fit, warning = train(data, self.settings._replace(**changes), seed=seed)
        if warning:
            warnings.warn(warning, stacklevel=1)
        return fit

    def predict_fold(self, training: Indices, held_out: Indices, **parameters: Any) -> NDArray[Any]:
        """Values, or places among the classes."""
        if (winner := self.only_class(training)) is not None:
            return np.full(len(held_out), winner)
        weights = np.bincount(training, minlength=len(self.y))
        model = self.fit(weights, nu=self.usable_nu(training), **parameters).model
        X, threads = take(self.data.X, held_out), self.settings.threads
        if model.sigmoids is not None:
            return model.probabilities(X, threads).argmax(axis=1)
        return model.answers(X, threads) if model.classes is None else model.votes(X, threads)


class Splits:
    """Training and held-out rows. The former are made on demand: leave-one-out has n of them."""

    def __init__(self, folds: list[Indices], n_rows: int) -> None:
        self.folds, self._n_rows = folds, n_rows

    def __iter__(self) -> Iterator[tuple[Indices, Indices]]:
        return ((np.delete(np.arange(self._n_rows), fold), fold) for fold in self.folds)


def _classes(data: Data) -> tuple[Any, Any]:
    wrong = data.y != data.y.round().clip(-(2**31), 2**31 - 1)
    if wrong.any():
        row = int(wrong.argmax())
        cause = f"a class label is a 32-bit whole number, and {data.y[row]} is not"
        raise data.error(row, f"{cause}. For regression, use -s 3 or -s 4")
    classes, first_rows, places = np.unique(
        data.y.astype(np.int64), return_index=True, return_inverse=True
    )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{data.name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. "
            "For regression, use -s 3 or -s 4"
        )
    order = np.array([1, 0]) if classes.tolist() == [-1, 1] else first_rows.argsort()
    return classes[order], order.argsort()[places]


def _serials(data: Data) -> NDArray[np.int32]:
    serials, width = to_dense(column_range(data.X, 0, 1)).ravel(), data.X.shape[1] - 1
    wrong = (serials < 1) | (serials > width) | (serials != serials.round())
    if wrong.any():
        cause = f"a precomputed kernel's row starts with 0:serial_number, from 1 to {width}"
        raise data.error(int(wrong.argmax()), cause)
    return serials.astype(np.int32)
