"""A whole fit: the solve, its probabilities, and the model that a user keeps."""

from dataclasses import replace

import numpy as np

from svmcache._engine.kernels import TrainingSet
from svmcache._engine.model import KernelModel
from svmcache._engine.probability import calibrate
from svmcache._engine.reports import Fit, Settings
from svmcache._engine.rows import take
from svmcache._engine.training import check_feasible, solve


def train(
    data: TrainingSet, settings: Settings, last: KernelModel | None = None, seed: int | None = None
) -> tuple[Fit, str | None]:
    """Return the fit, and the text of a warning if it stopped early.

    It starts from the `last` model where that helps. A `seed` asks for probabilities.
    """
    check_feasible(data, settings)
    fit = solve(data, settings, last)
    if last and fit.status not in ("converged", "max_iter", "max_time", "margin_collapsed"):
        fit = solve(data, settings)
    warning, model = fit.check(settings), fit.model
    if seed is not None:
        model = replace(model, sigmoids=calibrate(data, settings, fit, seed))
    if data.tabulated is not None:
        kernel, samples, depends_on_batch = data.tabulated
        kept = take(samples, np.arange(len(data.weights))) if depends_on_batch else None
        vectors = take(samples, model.support)
        model = replace(model, kernel=kernel, n_features=None, vectors=vectors, samples=kept)
    return fit._replace(model=model), warning
