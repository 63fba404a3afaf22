"""A fitted model's objective and true violation, recomputed in float64 from public attributes.

It serves any library with scikit-learn's attributes, and shares no code with the solver.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import gen_batches


class Optimality(NamedTuple):
    objective: float  # summed over pairs of classes
    violation: float  # the largest; for NuSVC, before the final rescaling
    infeasibility: float  # how far a bound or a sum is off, over the largest coefficient


def dense(X: Any) -> Any:
    return np.asarray(X.toarray() if sp.issparse(X) else X, dtype=np.float64)


def gamma_of(model: Any, X: Any) -> float:
    if model.gamma == "auto":
        return 1 / X.shape[1]
    if model.gamma != "scale":
        return model.gamma
    variance = X.multiply(X).mean() - X.mean() ** 2 if sp.issparse(X) else X.var()
    return 1 / (X.shape[1] * variance) if variance else 1.0


def kernel_block(model: Any, gamma: float, A: Any, B: Any) -> Any:
    if callable(model.kernel):
        return dense(model.kernel(A, B))
    if model.kernel == "rbf":
        # Subtracting never cancels, but is slow for many features.
        if sp.issparse(A) or (A.shape[1] > 32 and gamma * A.shape[1] * abs(B).max() ** 2 < 1e6):
            return np.exp(-gamma * euclidean_distances(A, B, squared=True))
        return np.exp(-gamma * cdist(A, B, "sqeuclidean"))
    products = dense(A @ B.T)
    if model.kernel == "linear":
        return products
    inner = gamma * products + model.coef0
    return np.tanh(inner) if model.kernel == "sigmoid" else inner**model.degree


def kernel_sums(model: Any, X: Any, gamma: float, rows: Any, b: Any) -> Any:
    """K[rows, rows] @ b."""
    used = rows[b != 0]
    if not len(used):
        return np.zeros(len(rows))
    if model.kernel == "precomputed":
        return X[np.ix_(rows, used)] @ b[b != 0]
    vectors = X[used]
    if model.kernel == "linear":
        return X[rows] @ (vectors.T @ b[b != 0])
    parts = gen_batches(len(rows), max(2**20 // len(used), 64))
    return np.concatenate(
        [kernel_block(model, gamma, X[rows[part]], vectors) @ b[b != 0] for part in parts]
    )


def gap(gradient: Any, b: Any, lower: Any, upper: Any, epsilon: float, slack: float) -> float:
    up = (gradient - np.where(b >= 0, epsilon, -epsilon))[b < upper * (1 - slack)]
    down = (gradient - np.where(b > 0, epsilon, -epsilon))[b > lower * (1 - slack)]
    return max(up.max(initial=-np.inf) - down.min(initial=np.inf), 0.0)


def binary_problems(model: Any, y: Any, weights: Any) -> Any:
    """Yield each problem's rows, their signs and their signed coefficients."""
    coefficients, support = dense(model.dual_coef_), np.asarray(model.support_).ravel()
    classes = getattr(model, "classes_", None)
    if classes is None:
        b = np.zeros(len(weights))
        b[support] = coefficients.ravel()
        rows = np.flatnonzero(weights > 0)
        yield rows, np.ones(len(rows)), b[rows]
        return
    labels = np.searchsorted(classes, y)
    for first, second in combinations(range(len(classes)), 2):
        b = np.zeros(len(y))
        for own, line, sign in ((first, second - 1, 1), (second, first, -1)):
            mine = labels[support] == own
            b[support[mine]] = sign * abs(coefficients[line, mine])
        rows = np.flatnonzero(np.isin(labels, (first, second)) & (weights > 0))
        if len(set(labels[rows])) == 2:
            yield rows, np.where(labels[rows] == first, 1.0, -1.0), b[rows]


def optimality(
    model: Any, X: Any, y: Any = None, weights: Any = None, slack: float = 1e-9
) -> Optimality:
    """A coefficient within a share `slack` of its bound counts as on it."""
    kind = type(model).__name__
    X = sp.csr_array(X, dtype=np.float64) if sp.issparse(X) else dense(X)
    if sp.issparse(X) and X.shape[0] * X.shape[1] < 3e7:
        X = dense(X)
    gamma = gamma_of(model, X)
    if model.kernel == "linear" and kind != "OneClassSVM" and not sp.issparse(X):
        X = X - np.median(X, axis=0)
    weights = np.ones(X.shape[0]) if weights is None else np.maximum(weights, 0.0)
    if getattr(model, "class_weight", None) is not None:
        weights = weights * model.class_weight_[np.searchsorted(model.classes_, y)]
    objective = violation = infeasibility = 0.0
    for rows, signs, b in binary_problems(model, y, weights):
        bound = weights[rows] * (1 if kind in ("NuSVC", "OneClassSVM") else model.C)
        linear = signs if kind == "SVC" else np.zeros(len(rows))
        lower, upper = np.where(signs < 0, -bound, 0), np.where(signs > 0, bound, 0)
        if kind.endswith("SVR"):
            linear, lower = np.asarray(y, np.float64)[rows], -bound
            linear = linear - linear.mean()
        if kind == "NuSVC":
            b = b * model.nu * bound.sum() / abs(b).sum()
        epsilon = model.epsilon if kind == "SVR" else 0.0
        gradient = linear - kernel_sums(model, X, gamma, rows, b)
        objective += epsilon * abs(b).sum() - b @ (linear + gradient) / 2
        if kind == "NuSVC":
            groups = [(signs == s, b, lower, upper) for s in (1, -1)]
        elif kind == "NuSVR" and abs(b).sum() > (1 - 1e-6) * model.nu * bound.sum():
            zero, every = np.zeros(len(b)), slice(None)
            groups = [
                (every, np.maximum(b, 0), zero, upper),
                (every, np.minimum(b, 0), lower, zero),
            ]
        else:  # a NuSVR that does not use up nu has a tube of no width
            groups = [(slice(None), b, lower, upper)]
        for part, values, low, high in groups:
            found = gap(gradient[part], values[part], low[part], high[part], epsilon, slack)
            violation = max(violation, found)
        total = model.nu * bound.sum() if kind == "OneClassSVM" else 0.0
        off = max(abs(b.sum() - total), (b - upper).max(), (lower - b).max())
        infeasibility = max(infeasibility, off / max(abs(b).max(), 1e-300))
    return Optimality(objective, violation, infeasibility)
