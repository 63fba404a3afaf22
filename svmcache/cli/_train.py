"""`svmcache train`."""

import warnings
from itertools import combinations
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import clone

from svmcache import SVC, NuSVC, NuSVR, OneClassSVM, write_libsvm_model
from svmcache._progress import progress
from svmcache.cli._estimates import (
    BINS_A_SIDE,
    LAPLACE,
    density_marks,
    laplace_scale,
    regression_scores,
    tube_width,
)
from svmcache.cli._paths import check_output, named_after
from svmcache.cli._problem import Problem, Splits, blaming
from svmcache.io.text import open_output

_PROBABILITY_FOLDS = 5
_CERTAIN_SLOPE = -20  # of a sigmoid that takes a decision of 1 to a probability of nearly 1


def run(options: SimpleNamespace) -> None:
    if options.folds:
        _report_cross_validation(Problem(options), options.folds)
        return
    path = options.model or named_after(options.data, ".model")
    check_output(path, options.data)
    problem = Problem(options)
    if (label := problem.only_class(problem.y)) is not None:
        _write_constant_model(problem, label, options, path)
        return
    with blaming(problem.name):
        model = clone(problem.estimator).set_params(verbose=problem.show_progress)
        model.fit(problem.X, problem.y)
    if problem.labels:
        model.fit_report_["labels"] = problem.labels
    elif options.probability and problem.regression:
        predicted = _cross_validate(problem, problem.splits(_PROBABILITY_FOLDS))
        model.fit_report_["sigma"] = laplace_scale(predicted - problem.y)
    elif options.probability and (marks := density_marks(model.decision_function(problem.X))):
        model.fit_report_["density_marks"] = marks
    elif options.probability:
        warnings.warn(
            f"the model has no probabilities: they need {BINS_A_SIDE} inliers and as many outliers",
            stacklevel=1,
        )
    summary = [] if options.quiet or path == "-" else _summary(model, problem)
    if problem.serials is not None:
        model.support_ = problem.serials[model.support_] - 1
        model.n_features_in_ = problem.largest_index
    write_libsvm_model(model, path, zero_based=True)
    for line in summary:
        print(line)


def _write_constant_model(
    problem: Problem, label: int, options: SimpleNamespace, path: str
) -> None:
    """A model without support vectors, in which `label` wins each of its pairs."""
    labels = problem.labels
    which = f"only class {label}" + " with a weight above 0" * (len(labels) > 1)
    if not problem.weights[label]:
        which = f"no class with a weight above 0, and last class {label}"
    warnings.warn(f"{problem.name} has {which}, which is all it predicts", stacklevel=1)
    rho = [-1 if first == label else 1 for first, _ in combinations(labels, 2)]
    header = {"nr_class": [len(labels)], "total_sv": [0], "rho": rho, "label": labels}
    if options.probability:
        header |= {"probA": [_CERTAIN_SLOPE] * len(rho), "probB": [0] * len(rho)}
    header |= {"nr_sv": [0] * len(labels), "SV": []}
    lines = [f"svm_type {'nu' if options.svm_type else 'c'}_svc", "kernel_type linear"]
    lines += [" ".join([name, *map(str, values)]) for name, values in header.items()] + [""]
    with open_output(path) as file:
        file.write("\n".join(lines).encode())


def _summary(model: Any, problem: Problem) -> list[str]:
    """svm-train's lines. With more than two classes, only the totals."""
    report, n_vectors, n_rows = model.fit_report_, len(model.support_), len(problem.y)
    lines = [f"optimization finished, #iter = {report.n_iter}"]
    if len(model.intercept_) == 1:
        coefficients = sp.csr_array(model.dual_coef_).toarray().ravel()
        sizes = abs(coefficients)
        bounds, objective = getattr(model, "C", 1.0), report.objective
        if isinstance(model, SVC):
            bounds = bounds * model.class_weight_.repeat(model.n_support_)
        if isinstance(model, NuSVC):
            bounds = sizes.sum() / (model.nu * n_rows)
            objective *= bounds**2  # of the C-SVC that it equals
            lines.append(f"C = {bounds:f}")
        elif isinstance(model, NuSVR):
            shares = np.zeros(n_rows)
            shares[model.support_] = coefficients / model.C
            lines.append(f"epsilon = {tube_width(problem.y - model.predict(problem.X), shares):f}")
        elif not isinstance(model, OneClassSVM) and not getattr(model, "class_weight", 0):
            lines.append(f"nu = {sizes.sum() / (model.C * n_rows):f}")
        first, second = report.get("labels", (1, 0))
        rho = model.intercept_[0] * (-1 if first > second else 1)
        lines.append(f"obj = {objective:f}, rho = {rho:f}")
        lines.append(f"nSV = {n_vectors}, nBSV = {(sizes >= bounds * (1 - 1e-9)).sum()}")
    if "labels" in report:
        lines.append(f"Total nSV = {n_vectors}")
    if "sigma" in report:
        lines.append(LAPLACE.format(report.sigma))
    return lines


def _cross_validate(problem: Problem, splits: Splits) -> NDArray[Any]:
    """Each row's prediction by the model that was fitted without its fold."""
    predicted = np.empty_like(problem.y)
    bar = progress(problem.show_progress, "cross-validation", len(splits.folds), "fold")
    with blaming(problem.name), bar as show:
        for done, (training, held_out) in enumerate(splits, 1):
            predicted[held_out] = problem.predict_fold(training, held_out)
            if show:
                show(done)
    return predicted


def _report_cross_validation(problem: Problem, n_folds: int) -> None:
    predicted = _cross_validate(problem, problem.splits(n_folds))
    if problem.regression:
        for name, score in regression_scores(predicted, problem.y).items():
            print(f"Cross Validation {name} = {score:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == problem.y):g}%")
