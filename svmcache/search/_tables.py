"""Kernel values computed once for many fits, where that beats computing them again."""

from dataclasses import replace
from typing import Any

from svmcache._engine.fitting import is_precise, table_pays
from svmcache._engine.kernels import TrainingSet
from svmcache._engine.model import kernel_values
from svmcache._engine.reports import Settings
from svmcache._engine.rows import Floats, count_rows
from svmcache._sklearn import response_methods
from svmcache.search._plan import Job, Search

# The solver computes a kernel value about as fast as it looks one up, so a table pays only for long
# rows, and only where many pairs of classes would each compute the values within a class again.
_DENSE_WIDTH, _SPARSE_WIDTH = 400, 40
_FEWEST_FITS, _FEWEST_CLASSES = 3, 5
_SHARE_OF_CACHE = 0.9


def _is_wide(X: Any) -> bool:
    if hasattr(X, "nnz"):
        return X.nnz >= _SPARSE_WIDTH * X.shape[0]
    return len(getattr(X, "shape", ())) == 2 and X.shape[1] >= _DENSE_WIDTH


def _pays(data: TrainingSet, fits: int) -> bool:
    if data.tabulated:
        return fits > 1
    many_classes = data.classes is not None and len(data.classes) >= _FEWEST_CLASSES
    shared = many_classes and fits >= _FEWEST_FITS and _is_wide(data.X)
    suits = data.kernel.has_features and not data.kernel.is_indefinite
    return suits and (shared or (fits > 1 and table_pays(data)))


def _tables(data: TrainingSet, others: list[Any], threads: int) -> list[Floats]:
    """The training rows' kernel matrix, and the others' values against them; or none at all."""
    if data.tabulated:
        kernel, samples, K = *data.tabulated[:2], data.X
    else:
        kernel, samples = data.kernel, data.X
        if not is_precise(K := kernel_values(kernel, samples, samples, threads)):
            return []
    return [K, *(kernel_values(kernel, rows, samples, threads) for rows in others)]


def for_path(data: TrainingSet, scored: list[Any], fits: int, settings: Settings) -> list[Floats]:
    """Tables for the fits of one fold: of its training rows, and of each set of `scored` rows."""
    size = 8 * len(data.weights) * (len(data.weights) + sum(map(count_rows, scored)))
    room = _SHARE_OF_CACHE * settings.cache_bytes * settings.cache_share
    return _tables(data, scored, settings.threads) if size <= room and _pays(data, fits) else []


def for_all_folds(search: Search, job: Job) -> tuple[Search, Job] | None:
    """A job of one path over a precomputed kernel, if its folds see one kernel and gain by that."""
    svm, n_rows = job.first.svm.shallow_copy(), count_rows(search.X)
    settings, sizes = svm.solver_settings(), [tuple(map(len, split)) for split in search.splits]
    # The whole matrix, and the parts of two folds: one is cut while the last is in use.
    size = 8 * (
        n_rows**2
        + 2 * max(train * (train * (1 + search.return_train_score) + test) for train, test in sizes)
    )
    same_kernel = svm.kernel == "linear" or svm.gamma != "scale"
    if not (
        # Sparse rows are cheaper to multiply again than a table is to cut.
        (
            callable(svm.kernel)
            or (same_kernel and _is_wide(search.X) and not hasattr(search.X, "nnz"))
        )
        and not job.has_steps
        and response_methods(search.scorer) is not None
        and sum(sizes[fold][0] ** 2 for fold in job.folds) > n_rows**2
        and size <= _SHARE_OF_CACHE * settings.cache_bytes
    ):
        return None
    try:
        data = svm.training_set(search.X, search.y, None, settings)
        if (data.tabulated and data.tabulated.depends_on_batch) or not _pays(
            data, len(job.folds) * len(job.paths[0])
        ):
            return None
        (table,) = _tables(data, [], settings.threads)
    except Exception:  # it may lie in rows that only some folds use, and else it comes again
        return None
    changes = {"kernel": "precomputed", "cache_size": svm.cache_size - size / 2**20}
    path = [
        each._replace(estimator=each.svm.shallow_copy().set_params(**changes))
        for each in job.paths[0]
    ]
    return replace(search, X=table), replace(job, paths=[path])
