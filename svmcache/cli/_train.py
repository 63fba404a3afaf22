"""`svmcache train`."""

import warnings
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
)
from svmcache.cli._paths import check_output, named_after
from svmcache.cli._problem import Problem, Splits, blaming
from svmcache.io.text import open_output

_PROBABILITY_FOLDS = 5


def run(options: SimpleNamespace) -> None:
    if options.folds:
        _report_cross_validation(Problem(options), options.folds)
        return
    path = options.model or named_after(options.data, ".model")
    check_output(path, options.data)
    problem = Problem(options)
    if len(problem.labels) == 1:
        _write_single_class(problem, options, path)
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
    if problem.serials is not None:
        model.support_ = problem.serials[model.support_] - 1
        model.n_features_in_ = problem.largest_index
    write_libsvm_model(model, path, zero_based=True)
    if not options.quiet and path != "-":
        print(*_summary(model, len(problem.y)), sep="\n")


def _write_single_class(problem: Problem, options: SimpleNamespace, path: str) -> None:
    (label,) = problem.labels
    warnings.warn(f"{problem.name} has only class {label}, which is all it predicts", stacklevel=1)
    lines = [f"svm_type {'nu' if options.svm_type else 'c'}_svc", "kernel_type linear"]
    lines += ["nr_class 1", "total_sv 0", "rho", f"label {label}"]
    lines += ["probA", "probB"] * options.probability + ["nr_sv 0", "SV", ""]
    with open_output(path) as file:
        file.write("\n".join(lines).encode())


def _summary(model: Any, n_rows: int) -> list[str]:
    """svm-train's lines. With more than two classes, only the totals."""
    report, n_vectors = model.fit_report_, len(model.support_)
    lines = [f"optimization finished, #iter = {report.n_iter}"]
    if len(model.intercept_) == 1:
        sizes = abs(sp.csr_array(model.dual_coef_).toarray().ravel())
        bounds, objective = getattr(model, "C", 1.0), report.objective
        if isinstance(model, SVC):
            bounds = bounds * model.class_weight_.repeat(model.n_support_)
        if isinstance(model, NuSVC):
            bounds = sizes.sum() / (model.nu * n_rows)
            objective *= bounds**2  # of the C-SVC that it equals
            lines.append(f"C = {bounds:f}")
        elif not isinstance(model, NuSVR | OneClassSVM) and not getattr(model, "class_weight", 0):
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
            y, X = problem.y[training], problem.rows(held_out, training)
            if problem.labels and (y == y[0]).all():
                predicted[held_out] = y[0]
            else:
                model = clone(problem.estimator).fit(problem.rows(training, training), y)
                if hasattr(model, "predict_proba"):
                    predicted[held_out] = model.classes_[model.predict_proba(X).argmax(axis=1)]
                else:
                    predicted[held_out] = model.predict(X)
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
