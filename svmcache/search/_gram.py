"""Kernel values computed once for many fits, where that beats computing them again."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import _num_samples

from svmcache._columns import narrow, used_columns
from svmcache._config import settings_of
from svmcache._kernels import KernelData, call_kernel, prepare, take
from svmcache._validation import Floats, check_rows
from svmcache.search._fold import sees_only_predictions
from svmcache.search._plan import Job, Study
from svmcache.search._seeds import is_indefinite

# The solver computes a kernel value about as fast as it looks one up, so a table pays only for long
# rows, and only where many pairs of classes would each compute the values within a class again.
_DENSE_WIDTH, _SPARSE_WIDTH = 400, 40
_FEWEST_FITS, _FEWEST_CLASSES = 3, 5
_BLOCK_ROWS = 512
# Of gamma * |x|^2. The solver centres its rows; plain dot products lose this many roundings.
_LARGEST_NORM = 1e6
_SHARE_OF_CACHE = 0.9


def _pays(svm: Any, X: Any, y: Any, fits: int) -> bool:
    if callable(svm.kernel):
        return fits > 1
    if sp.issparse(X):
        wide = X.nnz >= _SPARSE_WIDTH * X.shape[0]
    else:
        wide = len(getattr(X, "shape", ())) == 2 and X.shape[1] >= _DENSE_WIDTH
    return (
        wide
        and fits >= _FEWEST_FITS
        and not (svm.kernel == "precomputed" or is_indefinite(svm))
        and is_classifier(svm)
        and len(set(np.ravel(y).tolist())) >= _FEWEST_CLASSES
    )


def _called(data: KernelData, others: Any) -> Floats:
    table = np.empty((data.n_rows if others is None else _num_samples(others), data.n_rows))
    numbers = np.arange(max(table.shape))
    for rows in gen_batches(len(table), _BLOCK_ROWS):
        for columns in gen_batches(data.n_rows, _BLOCK_ROWS):
            if others is not None:
                left, right = take(others, numbers[rows]), take(data.X, numbers[columns])
                table[rows, columns] = call_kernel(data.kernel.function, left, right)
            elif columns.start <= rows.start:
                block = data.blocks(numbers[rows], numbers[columns])
                table[columns, rows], table[rows, columns] = block.T, block
    return table


def _tables(svm: Any, data: KernelData, others: list[Any]) -> list[Floats]:
    """The training rows' kernel matrix, and the others' values against them; or none at all."""
    kernel = data.kernel
    if kernel.name == "callable":
        return [_called(data, rows) for rows in (None, *others)]
    try:
        others = [check_rows(svm, rows, reset=False) for rows in others]
    except (ValueError, TypeError):  # each fit's scorer will report it
        return []
    columns = used_columns(data.X)
    sets = [narrow(rows, columns).astype(np.float64, copy=False) for rows in (data.X, *others)]
    shape = {name: kernel[name] for name in ("gamma", "degree", "coef0")}
    scale = 1 if kernel.name == "linear" else kernel.gamma
    with np.errstate(all="ignore"):
        if not all(scale * row_norms(rows, squared=True).max() <= _LARGEST_NORM for rows in sets):
            return []
        if kernel.name == "poly" and kernel.degree == 0:  # which scikit-learn refuses
            return []
        tables = [
            pairwise_kernels(rows, sets[0], kernel.name, filter_params=True, **shape)
            for rows in sets
        ]
        if not all(np.isfinite(table.sum()) for table in tables):
            return []
    return [np.ascontiguousarray(table) for table in tables]


def for_chain(
    svm: Any, data: KernelData, y: Any, scored: list[Any], fits: int, cache_bytes: float
) -> list[Floats]:
    """Tables for the fits of one fold: of its training rows, and of each set of `scored` rows."""
    if any(rows is None for rows in scored) or not _pays(svm, data.X, y, fits):
        return []
    size = 8 * data.n_rows * (data.n_rows + sum(map(_num_samples, scored)))
    return _tables(svm, data, scored) if size <= _SHARE_OF_CACHE * cache_bytes else []


def _bytes_for_all_folds(study: Study) -> int:
    """The whole matrix, and the parts of two folds: one is cut while the last is in use."""
    copies = 1 + study.return_train_score
    fold = max(len(train) * (copies * len(train) + len(test)) for train, test in study.splits)
    return 8 * (_num_samples(study.X) ** 2 + 2 * fold)


def suits_all_folds(study: Study, job: Job) -> bool:
    """Whether the folds of a job of one path see one kernel, and gain by one table of it."""
    svm = job.first.svm
    entries = sum(len(study.splits[fold][0]) ** 2 for fold in job.folds)
    return (
        not job.has_steps
        and (callable(svm.kernel) or svm.kernel == "linear" or svm.gamma != "scale")
        and (callable(svm.kernel) or not sp.issparse(study.X))  # cheaper to compute than to cut
        and sees_only_predictions(study.scorer)
        and entries > _num_samples(study.X) ** 2
        and _pays(svm, study.X, study.y, len(job.folds) * len(job.paths[0]))
        and _bytes_for_all_folds(study) <= _SHARE_OF_CACHE * settings_of(svm).cache_bytes
    )


def for_all_folds(study: Study, job: Job) -> tuple[Study, Job]:
    """The same search over a precomputed kernel, or as it is if there can be no table."""
    svm = copy.copy(job.first.svm)
    try:
        (table,) = _tables(svm, prepare(svm, study.X, settings_of(svm).threads), [])
    except Exception:  # it may lie in rows that only some folds use
        if callable(svm.kernel) and study.error_score == "raise":
            raise
        return study, job
    changes = {
        "kernel": "precomputed",
        "cache_size": svm.cache_size - _bytes_for_all_folds(study) / 2**20,
    }
    path = [
        each._replace(estimator=copy.copy(each.svm).set_params(**changes)) for each in job.paths[0]
    ]
    return replace(study, X=table), replace(job, paths=[path])
