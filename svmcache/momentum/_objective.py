"""The objective of one fit, for any models."""

from typing import Any, NamedTuple

import numpy as np

from svmcache._engine.bridge import Call, Matrix
from svmcache._engine.rows import Floats, Indices, Rows
from svmcache.momentum._core import LinearProblem


class Batch(NamedTuple):
    """Checked input. For a classifier, `labels` are class indices."""

    X: Rows
    labels: Any
    weights: Floats
    positives: Floats


class Loss(NamedTuple):
    regression: bool
    squared: bool
    epsilon: float


class Objective(NamedTuple):
    batch: Batch
    problem: LinearProblem  # the same rows and weights, for C
    loss: Loss
    alpha: float
    fit_intercept: bool
    constant_loss: float  # the mean loss of a model without features
    threads: int

    def values(self, models: Floats, chosen: Indices) -> Floats:
        """Of `models`, in the place of the fit's `chosen` ones."""
        losses = self.problem.total_losses(Call(self.threads), models, self.batch.positives[chosen])
        squares = np.einsum("ij,ij->i", models[:, :-1], models[:, :-1])
        return losses / len(self.batch.labels) + self.alpha / 2 * squares

    def value(self, model: Floats, at: int = 0) -> float:
        return self.values(model[None], np.array([at]))[0]

    def targets(self, at: int) -> Floats:
        labels = self.batch.labels
        return labels if self.loss.regression else labels == self.batch.positives[at]

    def with_weights(self, weights: Floats) -> "Objective":
        X, labels, _, _ = batch = self.batch._replace(weights=weights)
        problem = LinearProblem(Matrix(X), labels, weights, np.zeros(X.shape[1]), *self.loss)
        return self._replace(batch=batch, problem=problem)
