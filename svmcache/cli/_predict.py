"""`svmcache predict`."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.model import KernelModel
from svmcache._engine.rows import Rows, batches, column_range, take, to_csr, to_scipy
from svmcache._engine.threads import thread_count
from svmcache.cli._estimates import LAPLACE, inlier_probability, regression_scores
from svmcache.cli._experiment import error_prefix, precomputed_values
from svmcache.cli._paths import check_output
from svmcache.io._archive import Decoder, read_archive
from svmcache.io._libsvm import read_model
from svmcache.io.text import Data, is_archive, open_output, read_data, row_with_index_0

_NUMERIC = "biuf"
_NO_PROBABILITIES = "{}: the model has no probabilities; train it with -b 1"


def run(options: SimpleNamespace) -> None:
    check_output(options.output, options.data, options.model)
    data = read_data(options.data, test=True)
    saved = is_archive(options.model)
    model = (
        read_archive(options.model, Decoder)
        if saved
        else read_model(options.model, zero_based=True)
    )
    if saved and (not isinstance(model, KernelModel) or model.kernel.has_features):
        if (row := row_with_index_0(data.X)) is not None:
            raise data.error(row, "index 0, but a .npz model's first column is index 1")
        data = data._replace(X=column_range(data.X, 1, max(data.X.shape[1], 2)))
    apply: Any = _apply_kernel_model if isinstance(model, KernelModel) else _apply_linear_model
    lines = apply(model, data, options)
    if lines and not options.quiet:
        print(*lines, sep="\n")


def _apply_kernel_model(model: KernelModel, data: Data, options: SimpleNamespace) -> list[str]:
    """Write the predictions, and return the lines to print."""
    if model.classes is None and len(model.intercepts) > 1:
        data = data._replace(labelled=False)  # a file's one label cannot score several targets
    model, X = _at_one_width(model, data)
    regression, threads, lines = model.formulation.endswith("svr"), thread_count(options.jobs), []
    able = any(part is not None for part in (model.sigmoids, model.sigma, model.density_marks))
    if options.probability and not able:
        raise ValueError(_NO_PROBABILITIES.format(options.model))
    if able and not options.probability:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    with error_prefix(data.name), open_output(options.output) as output:
        if options.probability and not regression:
            predicted = _write_probabilities(model, X, threads, output)
        else:
            _write_table(output, predicted := model.answers(X, threads))
    if options.probability and regression:
        lines.append(LAPLACE.format(model.sigma))
    return lines + _scores(predicted, data, regression)


def _apply_linear_model(name: str, data: Data, options: SimpleNamespace) -> list[str]:
    from svmcache.io._estimators import load  # which imports scikit-learn

    model = load(options.model)
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "intercept_") or hasattr(model, "model_"):
        raise ValueError(
            f"{options.model}: predict takes a fitted kernel or linear model, "
            f"and this {name} is not one"
        )
    if options.probability:
        raise ValueError(_NO_PROBABILITIES.format(options.model))
    vars(model).pop("feature_names_in_", None)  # a data file has columns by position
    X = to_scipy(column_range(data.X, 0, model.n_features_in_))
    with error_prefix(data.name), open_output(options.output) as output:
        _write_table(output, predicted := model.predict(X) if len(data.y) else np.empty(0))
    return _scores(predicted, data, regression=not hasattr(model, "classes_"))


def _at_one_width(model: KernelModel, data: Data) -> tuple[KernelModel, Rows]:
    """An index that only one side has is zero on the other."""
    assert model.n_features is not None
    if not model.kernel.has_features:
        return model, precomputed_values(data, model.n_features)
    width = max(model.n_features, data.X.shape[1])
    if model.kernel.name == "linear" or width == model.n_features:
        return model, column_range(data.X, 0, model.n_features)
    return replace(
        model, n_features=width, vectors=column_range(to_csr(model.vectors), 0, width)
    ), data.X


def _scores(predicted: NDArray[Any], data: Data, regression: bool) -> list[str]:
    if not data.labelled or predicted.dtype.kind not in _NUMERIC:  # a file cannot name such classes
        return []
    if regression:
        scores = regression_scores(predicted, data.y)
        return [f"{name} = {score:g} (regression)" for name, score in scores.items()]
    right, total = int((predicted == data.y).sum()), len(data.y)
    percent = right / total * 100 if total else np.nan
    return [f"Accuracy = {percent:g}% ({right}/{total}) (classification)"]


def _write_table(output: BinaryIO, predicted: NDArray[Any], *shares: NDArray[Any]) -> None:
    """A prediction in full, then any probabilities to six digits."""
    numeric = predicted.dtype.kind in _NUMERIC
    table = np.column_stack([predicted if numeric else predicted.astype(object), *shares])
    line = ("%.17g" if numeric else "%s") + " %g" * (table.shape[1] - 1) + "\n"
    for rows in batches(len(table), table.shape[1], 2**16):
        output.write((line * len(table[rows]) % tuple(table[rows].ravel().tolist())).encode())


def _write_probabilities(
    model: KernelModel, X: Rows, threads: int, output: BinaryIO
) -> NDArray[Any]:
    """Returns the predictions. A classifier's is its likeliest class, and not the vote's winner."""
    if model.classes is None:
        decisions = model.scores(X, threads)
        predicted = np.where(decisions >= 0, 1, -1)
        inlier = inlier_probability(decisions, model.density_marks or [])
        output.write(b"label normal outlier\n")
        _write_table(output, predicted, inlier, 1 - inlier)
        return predicted
    output.write(" ".join(["labels", *map(str, model.classes)]).encode() + b"\n")
    predicted = np.empty(len(X), model.classes.dtype)
    for rows in batches(len(X), len(model.classes)):
        shares = model.probabilities(take(X, np.arange(rows.start, rows.stop)), threads)
        predicted[rows] = model.classes[shares.argmax(axis=1)]
        _write_table(output, predicted[rows], shares)
    return predicted
