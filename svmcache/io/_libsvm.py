"""Between LIBSVM's models and the estimators, whose classes are sorted and whose signs differ.

What a file says and an estimator has no attribute for stays in `fit_report_`, which the next fit
replaces: `labels` in the file's order, a regressor's `sigma`, and one-class `density_marks`.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from svmcache._base import KernelEstimator, _as_sparse
from svmcache._classes import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svmcache._classifier import KernelClassifier
from svmcache._files import PathName
from svmcache._model import Model
from svmcache._problems import Dual, class_pairs, pair_number
from svmcache._validation import Floats, Indices
from svmcache.io._model_file import (
    KERNEL_PARAMETERS,
    LARGEST_INTEGER,
    ModelFile,
    read_model_file,
    write_model_file,
)
from svmcache.io._portable import dense, portable_vectors

# A decision of exactly zero goes to the second class, so swapping two classes would turn it. An
# intercept of zero makes that common, on rows far from every support vector; this one does not.
_ALMOST_ZERO = 1e-290


class _Arrangement(NamedTuple):
    """A classifier with its classes in another order."""

    dual: Dual
    vectors: Indices  # where each support vector was
    pairs: Indices  # where each pair of classes was
    signs: Floats  # -1 for a pair whose classes changed places


def _arrange(dual: Dual, order: Indices) -> _Arrangement:
    """Put class `order[i]` in place i."""
    n_classes, before = len(order), dense(dual.coefficients)
    if n_classes == 1:
        return _Arrangement(dual, order[:0], order[:0], np.empty(0))
    ends = np.cumsum(dual.counts)
    vectors, blocks = [], []
    for place, own in enumerate(order):
        others = np.delete(order, place)
        turned = (np.arange(n_classes - 1) < place) != (others < own)
        members = np.arange(ends[own] - dual.counts[own], ends[own])
        block = before[np.ix_(others - (others > own), members)]
        vectors.append(members)
        blocks.append(np.where(turned[:, None], -block, block))
    first, second = (order[side] for side in class_pairs(n_classes))
    pairs = pair_number(n_classes, np.minimum(first, second), np.maximum(first, second))
    signs, moved = np.where(first < second, 1.0, -1.0), np.concatenate(vectors)
    intercepts = signs * dual.intercepts[pairs]
    after = Dual(dual.support[moved], dual.counts[order], np.hstack(blocks), intercepts)
    return _Arrangement(after, moved, pairs, signs)


def _file_order(model: Any) -> Indices | None:
    labels = model.fit_report_.get("labels")
    if labels is None or sorted(labels) != model.classes_.tolist():
        return None
    return model.classes_.searchsorted(labels)


class _FileOrderVotes(KernelClassifier):
    _transient: Any = (*KernelClassifier._transient, "_voter")

    def _vote(self, X: Any) -> Any:
        model, order = self._model(), _file_order(self)
        if order is None:
            return super()._vote(X)
        X, intercepts, threads = self._query(X)
        if vars(self).get("_voter", (None,))[0] is not model:
            moved = _arrange(self._dual(), order)
            vectors = self.support_vectors_
            vectors = vectors if self.kernel_.name == "precomputed" else vectors[moved.vectors]
            self._voter = model, moved, Model(self.kernel_, moved.dual, vectors, threads)
        _, moved, voter = self._voter
        return order[voter.vote(X, moved.signs * intercepts[moved.pairs], threads)]


class LibsvmSVC(_FileOrderVotes, SVC):
    """An SVC from a model file with three or more unsorted labels.

    Until it is fitted again, a tied vote goes to the label that the file lists first, as in LIBSVM.
    """

    __module__ = "svmcache.io"


class LibsvmNuSVC(_FileOrderVotes, NuSVC):
    """A NuSVC that breaks ties as `LibsvmSVC` does."""

    __module__ = "svmcache.io"


_CLASSES: dict[str, Any] = {kind._impl: kind for kind in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}


def read_libsvm_model(
    path: PathName, n_features: int | None = None, *, zero_based: bool = False
) -> Any:
    """Read a LIBSVM model file as a fitted estimator, which takes dense and sparse rows.

    Parameters
    ----------
    path : str or path
    n_features : int, default=None
        LIBSVM does not record the width of its data, so the model is as wide as its largest
        index, or as this if that is more. For a precomputed kernel, the number of training rows.
    zero_based : bool, default=False
        Whether column 0 of X is index 0 in the file, and not index 1.

    A file that is cut short or inconsistent raises ValueError, with its name and the line.
    """
    file = read_model_file(path, zero_based)
    header, vectors, n_vectors = file.header, file.vectors, len(file.coefficients)
    name = "poly" if file.kernel_type == "polynomial" else file.kernel_type
    kernel = Bunch(name=name, gamma=0.0, degree=3, coef0=0.0)
    parameters = {word: header[word].item() for word in KERNEL_PARAMETERS[file.kernel_type]}
    kernel.update(parameters, function=None)
    kind, labels = _CLASSES[file.svm_type], header.get("label", ())
    if len(labels) > 2 and (np.diff(labels) < 0).any():
        kind = LibsvmSVC if kind is SVC else LibsvmNuSVC
    model = kind(kernel=kernel.name, **parameters)
    model.kernel_, model.fit_report_ = kernel, Bunch(status="loaded")

    support = np.arange(n_vectors, dtype=np.int32)
    if kernel.name == "precomputed":
        support = vectors.data.astype(np.int32) - 1
        width = max(int(support.max(initial=0)) + 1, n_features or 1)
        model.shape_fit_ = (width, width)
    else:
        shift = 0 if zero_based else 1
        width = max(vectors.shape[1] - shift, n_features or 1)
        model.shape_fit_ = (n_vectors, width)
        parts = (vectors.data, vectors.indices - shift, vectors.indptr)
        vectors = sp.csr_array(parts, shape=model.shape_fit_)
    counts = np.asarray(header.get("nr_sv", [n_vectors]), np.int32)
    dual = Dual(support, counts, np.ascontiguousarray(file.coefficients.T), -header["rho"])
    model.n_iter_ = 0
    if len(labels):
        dual, moved = _adopt_classes(model, dual, header)
        vectors = vectors[moved]
    elif "probA" in header:
        model.fit_report_["sigma"] = header["probA"].item()
    elif "prob_density_marks" in header:
        model.fit_report_["density_marks"] = header["prob_density_marks"].tolist()

    model.support_, model.n_support_, model.dual_coef_, model.intercept_ = dual
    model.support_vectors_ = np.empty((0, 0))
    if kernel.name != "precomputed":
        model.support_ = support
        model.support_vectors_, model.dual_coef_ = map(_as_sparse, (vectors, dual.coefficients))
    model.n_features_in_, model.fit_status_ = int(width), 0
    model._restore()
    return model


def _adopt_classes(model: Any, dual: Dual, header: dict[str, Any]) -> tuple[Dual, Indices]:
    labels = header["label"]
    order = labels.argsort()
    dual, vectors, pairs, signs = _arrange(dual, order)
    if len(labels) == 1:  # the only class wins a constant decision
        dual = dual._replace(coefficients=np.empty((1, 0)), intercepts=np.array([-1.0]))
    elif len(labels) == 2:
        dual = dual._replace(coefficients=-dual.coefficients, intercepts=-dual.intercepts)
        if order[0] and not dual.intercepts[0]:
            dual.intercepts[0] = -_ALMOST_ZERO
    model.classes_, model.class_weight_ = labels[order], np.ones(len(labels))
    model.n_iter_ = np.zeros(len(pairs), np.int64)
    model.fit_report_["labels"] = labels.tolist()
    model.probability = "probA" in header
    model.probA_ = model.probB_ = np.empty(0)
    if model.probability:
        model.probA_, model.probB_ = header["probA"][pairs], signs * header["probB"][pairs]
    return dual, vectors


def write_libsvm_model(model: Any, path: PathName, *, zero_based: bool = False) -> None:
    """Write a fitted kernel estimator as a model file for LIBSVM, with every digit.

    Column 0 of X becomes index 1, or index 0 if `zero_based`. LIBSVM's labels are 32-bit integers
    and its kernels are not callable: any other model raises ValueError, as does one whose
    predictions LIBSVM's rounding would change.
    """
    if not isinstance(model, KernelEstimator):
        raise TypeError(
            "write_libsvm_model takes an SVC, NuSVC, SVR, NuSVR or OneClassSVM of svmcache and "
            f"then a path; got a {type(model).__name__} first."
        )
    check_is_fitted(model, "support_")
    model._check_arrays()
    kernel, report = model.kernel_, model.fit_report_
    if kernel.name == "callable":
        raise ValueError("A LIBSVM model file cannot hold a callable kernel. Use pickle.")
    kernel_type = "polynomial" if kernel.name == "poly" else kernel.name
    header = {name: kernel[name] for name in KERNEL_PARAMETERS[kernel_type]}
    dual, vectors = model._dual(), model.support_vectors_
    if report.get("status") != "loaded":
        dual, vectors = portable_vectors(model)
    moved: Indices = np.arange(len(dual.support))
    header |= {"nr_class": 2, "total_sv": len(moved), "rho": -dual.intercepts}
    if is_classifier(model):
        dual, moved = _describe_classes(model, dual, header)
    for name, word in (("sigma", "probA"), ("density_marks", "prob_density_marks")):
        if name in report:
            header[word] = report[name]
    if kernel.name == "precomputed":
        vectors = sp.csr_array(dual.support[:, None] + 1.0)
    else:
        vectors = _indexed(sp.csr_array(vectors)[moved], 0 if zero_based else 1)
    file = ModelFile(model._impl, kernel_type, header, dense(dual.coefficients).T, vectors)
    write_model_file(file, path)


def _integer_labels(classes: NDArray[Any]) -> Indices:
    for label in classes.tolist():
        if not (isinstance(label, Real) and label % 1 == 0 and -(2**31) <= float(label) < 2**31):
            raise ValueError(
                f"LIBSVM's labels are whole numbers up to {LARGEST_INTEGER}, and {label!r} is not. "
                "Fit on encoded labels, or keep these with svmcache.save."
            )
    return classes.astype(np.int64)


def _describe_classes(model: Any, dual: Dual, header: dict[str, Any]) -> tuple[Dual, Indices]:
    labels, order = _integer_labels(model.classes_), _file_order(model)
    if order is None:
        order = np.arange(len(labels))
        if labels.tolist() == [-1, 1]:
            order = order[::-1]
            dual = dual._replace(intercepts=np.array([dual.intercepts[0] or _ALMOST_ZERO]))
    dual, vectors, pairs, signs = _arrange(dual, order)
    if len(labels) == 2:
        dual = dual._replace(coefficients=-dual.coefficients, intercepts=-dual.intercepts)
    rho = -dual.intercepts[: len(pairs)]
    header.update(nr_class=len(labels), rho=rho, label=labels[order], nr_sv=dual.counts)
    if len(model.probA_):
        header.update(probA=model.probA_[pairs], probB=signs * model.probB_[pairs])
    return dual, vectors


def _indexed(vectors: sp.csr_array, shift: int) -> sp.csr_array:
    """Columns as indices. An explicit zero in the last column records the width if nothing does."""
    n_vectors, width = vectors.shape
    vectors.eliminate_zeros()
    values, indices, indptr = vectors.data, vectors.indices, vectors.indptr
    if n_vectors and indices.max(initial=-1) < width - 1:
        values, indices = np.concatenate([values, [0]]), np.concatenate([indices, [width - 1]])
        indptr = np.concatenate([indptr[:-1], [len(values)]])
    return sp.csr_array((values, indices + shift, indptr), shape=(n_vectors, width + shift))
