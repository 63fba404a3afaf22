"""`svmcache predict`."""

from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor

from svmcache import load, read_libsvm_model
from svmcache.cli._estimates import LAPLACE, inlier_probability, regression_scores
from svmcache.cli._paths import check_output
from svmcache.cli._problem import blaming, kernel_values
from svmcache.io.text import Data, is_archive, open_output, read_data

_NUMERIC = "biuf"
_VALUES_AT_ONCE = 2**22


def run(options: SimpleNamespace) -> None:
    check_output(options.output, options.data, options.model)
    data = read_data(options.data, test=True)
    saved = is_archive(options.model)
    model = _load(options.model) if saved else read_libsvm_model(options.model, zero_based=True)
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=options.jobs)
    X = _rows(model, data, saved)

    report, lines = getattr(model, "fit_report_", {}), []
    able = hasattr(model, "predict_proba") or "sigma" in report or "density_marks" in report
    if options.probability and not able:
        raise ValueError(f"{options.model}: the model has no probabilities; train it with -b 1")
    if able and not options.probability:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    with blaming(data.name), open_output(options.output) as output:
        if options.probability and not is_regressor(model):
            predicted = _write_probabilities(model, X, output)
        else:
            predicted = model.predict(X) if len(data.y) else np.empty(0)
            _write_table(output, predicted)

    if options.probability and is_regressor(model):
        lines.append(LAPLACE.format(report["sigma"]))
    if data.labelled:
        lines += _scores(model, predicted, data.y)
    if lines and not options.quiet:
        print(*lines, sep="\n")


def _load(path: str) -> Any:
    """The estimator in a file from `svmcache.save`, set to take columns by position."""
    model = load(path)
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "intercept_"):
        raise ValueError(
            f"{path}: predict takes a fitted kernel or linear model, and this "
            f"{type(model).__name__} is not one"
        )
    vars(model).pop("feature_names_in_", None)
    return model


def _rows(model: Any, data: Data, saved: bool) -> Any:
    """The rows at the model's width. An index that only one side has is zero on the other."""
    kernel = model.kernel_.name if hasattr(model, "kernel_") else None
    if kernel == "precomputed":
        return kernel_values(data, model.n_features_in_)
    X = data.X
    if saved:
        if (X.indices == 0).any():
            row = X.indptr.searchsorted((X.indices == 0).argmax(), "right") - 1
            raise data.error(int(row), "index 0, but a .npz model's first column is index 1")
        X = X[:, 1:]
    if kernel == "rbf" or not saved:  # only a distance depends on features that the model lacks
        model.n_features_in_ = max(model.n_features_in_, X.shape[1])
        model.support_vectors_ = type(X)(model.support_vectors_)
        model.support_vectors_.resize(len(model.support_), model.n_features_in_)
    X.resize(X.shape[0], model.n_features_in_)
    return X.toarray() if isinstance(getattr(model, "support_vectors_", None), np.ndarray) else X


def _scores(model: Any, predicted: NDArray[Any], y: NDArray[Any]) -> list[str]:
    if is_regressor(model):
        scores = regression_scores(predicted, y)
        return [f"{name} = {score:g} (regression)" for name, score in scores.items()]
    if predicted.dtype.kind not in _NUMERIC:  # a data file cannot name such classes
        return []
    right, total = int((predicted == y).sum()), len(y)
    percent = right / total * 100 if total else np.nan
    return [f"Accuracy = {percent:g}% ({right}/{total}) (classification)"]


def _write_table(output: BinaryIO, predicted: NDArray[Any], *shares: NDArray[Any]) -> None:
    """A prediction in full, then any probabilities to six digits."""
    numeric = predicted.dtype.kind in _NUMERIC
    table = np.column_stack([predicted if numeric else predicted.astype(object), *shares])
    line = ("%.17g" if numeric else "%s") + " %g" * (table.shape[1] - 1) + "\n"
    step = max(2**16 // table.shape[1], 1)
    for start in range(0, len(table), step):
        batch = table[start : start + step]
        output.write((line * len(batch) % tuple(batch.ravel().tolist())).encode())


def _write_probabilities(model: Any, X: Any, output: BinaryIO) -> NDArray[Any]:
    """Returns the predictions. A classifier's is its likeliest class, and not the vote's winner."""
    if "density_marks" in model.fit_report_:
        decisions = model.decision_function(X) if X.shape[0] else np.empty(0)
        predicted = np.where(decisions >= 0, 1, -1)
        inlier = inlier_probability(decisions, model.fit_report_.density_marks)
        output.write(b"label normal outlier\n")
        _write_table(output, predicted, inlier, 1 - inlier)
        return predicted
    labels = np.array(model.fit_report_.get("labels", model.classes_))
    output.write(" ".join(["labels", *map(str, labels)]).encode() + b"\n")
    predicted = np.empty(X.shape[0], labels.dtype)
    step = max(_VALUES_AT_ONCE // len(labels) ** 2, 16)
    for start in range(0, len(predicted), step):
        batch = slice(start, start + step)
        shares = np.ones((len(predicted[batch]), 1))
        if len(labels) > 1:
            shares = model.predict_proba(X[batch])[:, model.classes_.searchsorted(labels)]
        predicted[batch] = labels[shares.argmax(axis=1)]
        _write_table(output, predicted[batch], shares)
    return predicted
