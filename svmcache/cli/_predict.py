"""`svmcache predict`."""

from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.utils import gen_batches

from svmcache import read_libsvm_model
from svmcache.cli._estimates import LAPLACE, inlier_probability, regression_scores
from svmcache.cli._paths import check_output
from svmcache.cli._problem import blaming, kernel_values
from svmcache.io.text import open_output, read_data

_VALUES_AT_ONCE = 2**22


def run(options: SimpleNamespace) -> None:
    check_output(options.output, options.data, options.model)
    data = read_data(options.data)
    model = read_libsvm_model(options.model, zero_based=True).set_params(n_jobs=options.jobs)
    if model.kernel == "precomputed":
        X = kernel_values(data, model.n_features_in_)
    else:  # an index that only one side has is zero on the other
        X, model.n_features_in_ = data.X, max(model.n_features_in_, data.X.shape[1])
        for matrix in (X, model.support_vectors_):
            matrix.resize(matrix.shape[0], model.n_features_in_)

    report, lines = model.fit_report_, []
    able = getattr(model, "probability", False) or "sigma" in report or "density_marks" in report
    if options.probability and not able:
        raise ValueError(f"{options.model}: the model has no probabilities; train it with -b 1")
    if able and not options.probability:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    with blaming(data.name), open_output(options.output) as output:
        if options.probability and not is_regressor(model):
            predicted = _write_probabilities(model, X, output)
        else:
            predicted = model.predict(X)
            _write_table(predicted[:, None], output)

    if is_regressor(model):
        if options.probability:
            lines.append(LAPLACE.format(report.sigma))
        for name, score in regression_scores(predicted, data.y).items():
            lines.append(f"{name} = {score:g} (regression)")
    else:
        right, total = int((predicted == data.y).sum()), len(predicted)
        lines.append(f"Accuracy = {right / total * 100:g}% ({right}/{total}) (classification)")
    if not options.quiet:
        print(*lines, sep="\n")


def _write_table(table: NDArray[Any], output: BinaryIO) -> None:
    """A prediction in full, then any probabilities to six digits."""
    line = b"%.17g" + b" %g" * (table.shape[1] - 1) + b"\n"
    for batch in gen_batches(len(table), max(2**16 // table.shape[1], 1)):
        output.write(line * len(table[batch]) % tuple(table[batch].ravel().tolist()))


def _write_probabilities(model: Any, X: Any, output: BinaryIO) -> NDArray[Any]:
    """Returns the predictions. A classifier's is its likeliest class, and not the vote's winner."""
    if "density_marks" in model.fit_report_:
        decisions = model.decision_function(X)
        predicted = np.where(decisions >= 0, 1, -1)
        inlier = inlier_probability(decisions, model.fit_report_.density_marks)
        output.write(b"label normal outlier\n")
        _write_table(np.column_stack([predicted, inlier, 1 - inlier]), output)
        return predicted
    labels = np.array(model.fit_report_.labels)
    output.write(" ".join(["labels", *map(str, labels)]).encode() + b"\n")
    predicted = np.empty(X.shape[0], labels.dtype)
    for batch in gen_batches(len(predicted), max(_VALUES_AT_ONCE // len(labels) ** 2, 16)):
        shares = np.ones((len(predicted[batch]), 1))
        if len(labels) > 1:
            shares = model.predict_proba(X[batch])[:, model.classes_.searchsorted(labels)]
        predicted[batch] = labels[shares.argmax(axis=1)]
        _write_table(np.column_stack([predicted[batch], shares]), output)
    return predicted
