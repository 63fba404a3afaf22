"""`svmcache train`."""

import warnings
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.model import KernelModel
from svmcache._engine.progress import progress
from svmcache._engine.reports import Fit
from svmcache.cli._estimates import (
    BINS_A_SIDE,
    LAPLACE,
    density_marks,
    laplace_scale,
    regression_scores,
    tube_width,
)
from svmcache.cli._experiment import Experiment, kernel_name
from svmcache.cli._paths import check_output, named_after
from svmcache.io._libsvm import KERNEL_TYPES, write_model
from svmcache.io._portable import portable

_PROBABILITY_FOLDS = 5


def run(options: SimpleNamespace) -> None:
    if options.folds:
        _report_cross_validation(Experiment(options), options.folds)
        return
    if (kernel := kernel_name(options.kernel)) not in KERNEL_TYPES.values():
        raise ValueError(
            f"a LIBSVM model file cannot hold the {kernel} kernel. Cross-validate it with -v, or "
            "fit it in Python and keep it with svmcache.save, whose files predict takes"
        )
    path = options.model or named_after(options.data, ".model")
    check_output(path, options.data)
    experiment = Experiment(options)
    if (winner := experiment.only_class()) is not None:
        label, weights = experiment.classes[winner], experiment.class_weights
        which = f"only class {label}" + " with a weight above 0" * (len(weights) > 1)
        if not weights[winner]:
            which = f"no class with a weight above 0, and last class {label}"
        warnings.warn(f"{experiment.name} has {which}, which is all it predicts", stacklevel=1)
        write_model(experiment.constant_model(winner), path, zero_based=True)
        return
    fit = experiment.fit(verbose=experiment.show_progress)
    if options.probability and experiment.classes is None:
        fit = fit._replace(model=_with_probabilities(fit.model, experiment))
    summary = [] if options.quiet or path == "-" else _summary(fit, experiment)
    model = portable(fit.model, options.tol)
    if experiment.serials is not None:
        model = replace(model, support=experiment.serials[model.support] - 1)
    write_model(model, path, zero_based=True)
    for line in summary:
        print(line)


def _with_probabilities(model: KernelModel, experiment: Experiment) -> KernelModel:
    if experiment.regression:
        residuals = _cross_validate(experiment, _PROBABILITY_FOLDS) - experiment.y
        return replace(model, sigma=laplace_scale(residuals))
    if not (marks := density_marks(model.scores(experiment.data.X, experiment.settings.threads))):
        message = (
            f"the model has no probabilities: they need {BINS_A_SIDE} inliers and as many outliers"
        )
        warnings.warn(message, stacklevel=1)
    return replace(model, density_marks=marks)


def _summary(fit: Fit, experiment: Experiment) -> list[str]:
    """svm-train's lines. With more than two classes, only the totals."""
    model, report, settings, data = fit.model, fit.report(), experiment.settings, experiment.data
    n_vectors, n_rows = len(model.support), len(experiment.y)
    lines = [f"optimization finished, #iter = {report['n_iter']}"]
    if len(model.intercepts) == 1:
        sizes, objective = abs(model.coefficients[0]), report["objective"]
        bounds: Any = (model.C or 1) * data.weights[model.support]
        if model.formulation == "nu_svc":
            bounds = sizes.sum() / (settings.nu * n_rows)
            objective *= bounds**2  # of the C-SVC that it equals
            lines.append(f"C = {bounds:f}")
        elif model.formulation == "nu_svr":
            shares = np.bincount(model.support, model.coefficients[0], n_rows) / settings.C
            residuals = experiment.y - model.answers(data.X, settings.threads)
            lines.append(f"epsilon = {tube_width(residuals, shares):f}")
        elif model.C and (data.weights == 1).all():
            lines.append(f"nu = {sizes.sum() / (model.C * n_rows):f}")
        lines.append(f"obj = {objective:f}, rho = {0 - model.intercepts[0]:f}")
        lines.append(f"nSV = {n_vectors}, nBSV = {(sizes >= bounds * (1 - 1e-9)).sum()}")
    if model.classes is not None:
        lines.append(f"Total nSV = {n_vectors}")
    if model.sigma is not None:
        lines.append(LAPLACE.format(model.sigma))
    return lines


def _cross_validate(experiment: Experiment, n_folds: int) -> NDArray[Any]:
    """Each row's prediction by the model that was fitted without its fold."""
    predicted, splits = np.empty_like(experiment.y), experiment.splits(n_folds)
    with progress(experiment.show_progress, "cross-validation", len(splits.folds), "fold") as show:
        for done, (training, held_out) in enumerate(splits, 1):
            predicted[held_out] = experiment.predict_fold(training, held_out)
            if show:
                show(done)
    return predicted


def _report_cross_validation(experiment: Experiment, n_folds: int) -> None:
    predicted = _cross_validate(experiment, n_folds)
    if experiment.regression:
        for name, score in regression_scores(predicted, experiment.y).items():
            print(f"Cross Validation {name} = {score:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == experiment.y):g}%")
