"""A whole fit: the solve, its probabilities, and the model that a user keeps."""

import math
from dataclasses import replace

import numpy as np

from svmcache._engine.bridge import Matrix
from svmcache._engine.kernels import PRECOMPUTED, Tabulated, TrainingSet
from svmcache._engine.model import KernelModel, kernel_values
from svmcache._engine.probability import calibrate
from svmcache._engine.reports import Fit, Settings
from svmcache._engine.rows import Floats, copy_rows, take
from svmcache._engine.training import check_feasible, solve

_SOUND = ("converged", "max_iter", "max_time", "margin_collapsed")
# Values in a row past which a kernel value costs several times more to compute than to look up:
# for one problem, and for several that share every row.
_WIDE, _WIDE_IF_SHARED = 1000, 100
# The solver centres its rows. A table of the rows as they are may lose this many roundings.
_LARGEST_SHIFT = 1e4


def table_pays(data: TrainingSet) -> bool:
    """Whether computing every kernel value once beats computing those that are needed.

    With fewer rows than features, most rows become support vectors.
    """
    n_rows = len(data.weights)
    width = data.nonzeros / n_rows
    if data.targets is not None and data.n_problems > 1 and data.kernel.name != "linear":
        return width * min(data.n_problems / 4, 2) >= _WIDE_IF_SHARED
    return width >= max(_WIDE, n_rows)


def is_precise(K: Floats) -> bool:
    """Whether a table's values differ by enough, beside their size, to keep their digits."""
    diagonal = K.diagonal()
    return abs(diagonal).max() <= _LARGEST_SHIFT * (np.median(diagonal) - K.mean()) < math.inf


def _with_table(data: TrainingSet, settings: Settings) -> tuple[TrainingSet, Settings]:
    size = 8 * len(data.weights) ** 2
    free_to_choose = not (settings.working_set_size or data.remote) and math.isinf(
        settings.max_time
    )
    if not (free_to_choose and size <= 0.9 * settings.cache_bytes and table_pays(data)):
        return data, settings
    K = kernel_values(data.kernel, data.X, data.X, settings.threads)
    if not is_precise(K):
        return data, settings
    tabulated = Tabulated(data.kernel, data.X, depends_on_batch=False)
    data = data._replace(X=K, kernel=PRECOMPUTED, matrix=Matrix(K), tabulated=tabulated)
    return data, settings._replace(
        cache_share=settings.cache_share * (1 - size / settings.cache_bytes)
    )


def _without_table(model: KernelModel, tabulated: Tabulated) -> KernelModel:
    kernel, samples, depends_on_batch = tabulated
    if kernel.has_features:
        return replace(
            model,
            kernel=kernel,
            n_features=samples.shape[1],
            vectors=copy_rows(samples, model.support),
        )
    kept = take(samples, np.arange(model.n_features or 0)) if depends_on_batch else None
    return replace(
        model, kernel=kernel, n_features=None, vectors=take(samples, model.support), samples=kept
    )


def train(
    data: TrainingSet, settings: Settings, last: KernelModel | None = None, seed: int | None = None
) -> tuple[Fit, str | None]:
    """Return the fit, and the text of a warning if it stopped early.

    It starts from the `last` model where that helps. A `seed` asks for probabilities.
    """
    check_feasible(data, settings)
    used, its_settings = _with_table(data, settings)
    fit = solve(used, its_settings, last)
    if fit.status not in _SOUND and (last or used is not data):
        used, its_settings = data, settings
        fit = solve(data, settings)
    if used is not data:
        fit.counts["kernel_evaluations"] = math.comb(len(data.weights) + 1, 2)
    model = fit.model if used.tabulated is None else _without_table(fit.model, used.tabulated)
    warning = fit._replace(model=model).check(settings)
    if seed is not None:
        model = replace(model, sigmoids=calibrate(used, its_settings, fit, seed))
    return fit._replace(model=model), warning
