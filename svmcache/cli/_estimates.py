"""LIBSVM's scores, and its probability models for regression and for one class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={:g}"
)
BINS_A_SIDE = 5


def regression_scores(predicted: NDArray[Any], targets: NDArray[Any]) -> dict[str, float]:
    if not len(targets):
        predicted = targets = np.full(1, np.nan)
    with np.errstate(all="ignore"):
        first, second = predicted - predicted.mean(), targets - targets.mean()
        correlation = (first * second).sum() ** 2 / ((first**2).sum() * (second**2).sum())
        error = np.mean((predicted - targets) ** 2)
    constant = not (np.ptp(predicted) and np.ptp(targets))
    return {
        "Mean squared error": float(error),
        "Squared correlation coefficient": np.nan if constant else float(correlation),
    }


def laplace_scale(residuals: NDArray[Any]) -> float:
    """The mean size of the residuals that lie within five standard deviations (Lin and Weng)."""
    sizes = np.abs(residuals)
    return float(sizes[sizes <= 5 * np.sqrt(2) * sizes.mean()].mean())


def tube_width(residuals: NDArray[Any], shares: NDArray[Any]) -> float:
    """nu-SVR's epsilon, from each row's residual and its coefficient as a share of C.

    An edge of the tube passes through its free support vectors, or else midway between the rows
    inside and outside it.
    """
    edges = []
    for distances, parts in ((residuals, shares), (-residuals, -shares)):
        outside = parts >= 1 - 1e-9
        free = (parts > 1e-9) & ~outside
        if free.any():
            edges.append(distances[free].mean())
        elif outside.any():
            edges.append((distances[outside].min() + distances[~outside].max()) / 2)
        else:
            edges.append(distances.max())
    return max(float(np.mean(edges)), 0.0)


def density_marks(decisions: NDArray[Any]) -> list[float] | None:
    """The middles of five equally full bins on each side of zero (Que and Lin), if rows suffice."""
    ordered = np.sort(decisions)
    below, above = ordered[ordered < 0], ordered[ordered >= 0]
    if min(len(below), len(above)) < BINS_A_SIDE:
        return None
    steps = np.arange(BINS_A_SIDE)
    lower = below[steps * len(below) // BINS_A_SIDE]
    upper = above[(steps + 1) * len(above) // BINS_A_SIDE - 1]
    edges = np.concatenate([lower, [0], upper])
    return ((edges[:-1] + edges[1:]) / 2).tolist()


def inlier_probability(decisions: NDArray[Any], marks: list[float]) -> NDArray[np.float64]:
    return (np.searchsorted(marks, decisions, "right") / len(marks)).clip(0.001, 0.999)
