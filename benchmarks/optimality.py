"""A fitted model's objective and true violation, recomputed in float64 from public attributes.

It serves any library with scikit-learn's attributes, and shares no code with the solver.
The KKT conditions put a floor and a ceiling on the intercept. The violation is how far the floor
lies above the ceiling, plus how far the intercept lies outside the two.
"""

from itertools import combinations, repeat
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances, pairwise_kernels
from sklearn.utils import gen_batches


class Optimality(NamedTuple):
    objective: float  # summed over pairs of classes
    violation: float  # the largest; for NuSVC, before the final rescaling
    infeasibility: float  # how far a sign, a bound or a sum is off, over the largest coefficient


def dense(X: Any) -> Any:
    return np.asarray(X.toarray() if sp.issparse(X) else X, dtype=np.float64)


def gamma_of(model: Any, X: Any) -> float:
    if model.gamma == "auto":
        return 1 / X.shape[1]
    if model.gamma != "scale":
        return model.gamma
    if model.kernel in ("laplacian", "chi2"):
        gaps, sums = abs(dense(X) - dense(X).mean(axis=0)), dense(X) + dense(X).mean(axis=0)
        terms = gaps if model.kernel == "laplacian" else gaps**2 / np.where(sums, sums, 1)
        return len(terms) / terms.sum()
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
    if model.kernel in ("laplacian", "chi2", "cosine"):
        A, B = dense(A).copy(), dense(B).copy()
        return pairwise_kernels(A, B, model.kernel, filter_params=True, gamma=gamma)
    if model.kernel == "intersection":
        return np.array([np.minimum(row, dense(B)).sum(axis=1) for row in dense(A)])
    products = dense(A @ B.T)
    if model.kernel == "tanimoto":
        union = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - products
        return np.divide(products, union, out=np.ones_like(union), where=union != 0)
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


def kkt_ends(gradient: Any, b: Any, lower: Any, upper: Any, epsilon: float, slack: float) -> Any:
    """The floor and the ceiling that these rows put on the intercept."""
    up = (gradient - np.where(b >= 0, epsilon, -epsilon))[b < upper * (1 - slack)]
    down = (gradient - np.where(b > 0, epsilon, -epsilon))[b > lower * (1 - slack)]
    return np.array([up.max(initial=-np.inf), down.min(initial=np.inf)])


def kkt_violation(ends: Any, bands: Any, intercept: float | None, rounding: float) -> float:
    """The widest gap of any `ends`, plus the intercept's distance from the farthest band."""
    gap = np.max([0.0, *(floor - ceiling for floor, ceiling in ends)])
    if intercept is None:
        return gap
    if not np.isfinite(intercept):
        return np.inf
    outside = max(max(band.min() - intercept, intercept - band.max()) for band in bands)
    return gap + max(outside - rounding, 0.0)


def binary_problems(model: Any, y: Any, weights: Any) -> Any:
    """Yield each problem's rows, their signs, their signed coefficients and its intercept."""
    coefficients, support = dense(model.dual_coef_), np.asarray(model.support_).ravel()
    classes = getattr(model, "classes_", None)
    intercepts = repeat(None) if model.intercept_ is None else dense(model.intercept_).ravel()
    if classes is None:
        b = np.zeros(len(weights))
        b[support] = coefficients.ravel()
        rows = np.flatnonzero(weights > 0)
        yield rows, np.ones(len(rows)), b[rows], next(iter(intercepts))
        return
    labels = np.searchsorted(classes, y)
    pairs = combinations(range(len(classes)), 2)
    for (first, second), intercept in zip(pairs, intercepts, strict=model.intercept_ is not None):
        b = np.zeros(len(y))
        for own, line in ((first, second - 1), (second, first)):
            mine = labels[support] == own
            b[support[mine]] = coefficients[line, mine]
        rows = np.flatnonzero(np.isin(labels, (first, second)) & (weights > 0))
        if len(set(labels[rows])) == 2:
            # scikit-learn makes the second of two classes positive, but the first of a pair.
            positive = second if len(classes) == 2 else first
            yield rows, np.where(labels[rows] == positive, 1.0, -1.0), b[rows], intercept


def optimality(
    model: Any, X: Any, y: Any = None, weights: Any = None, slack: float = 1e-9
) -> Optimality:
    """A coefficient within a share `slack` of its bound counts as on it.

    An `intercept_` of None leaves only the coefficients to check.
    """
    kind = type(model).__name__
    X = sp.csr_array(X, dtype=np.float64) if sp.issparse(X) else dense(X)
    if sp.issparse(X) and X.shape[0] * X.shape[1] < 3e7:
        X = dense(X)
    gamma = gamma_of(model, X)
    center = None
    if model.kernel == "linear" and kind != "OneClassSVM" and not sp.issparse(X):
        center = np.median(X, axis=0)
        X = X - center
    weights = np.ones(X.shape[0]) if weights is None else np.maximum(weights, 0.0)
    if getattr(model, "class_weight", None) is not None:
        weights = weights * model.class_weight_[np.searchsorted(model.classes_, y)]
    objective = violation = infeasibility = 0.0
    for rows, signs, b, intercept in binary_problems(model, y, weights):
        bound = weights[rows] * (1 if kind in ("NuSVC", "OneClassSVM") else model.C)
        linear = signs if kind == "SVC" else np.zeros(len(rows))
        lower, upper = np.where(signs < 0, -bound, 0), np.where(signs > 0, bound, 0)
        # What centring adds to the intercept, and the size of the terms that round in that sum.
        shift = size = 0.0
        if center is not None:
            vectors, values = X[rows[b != 0]], b[b != 0]
            shift, size = values @ vectors @ center, abs(values) @ abs(vectors) @ abs(center)
        if kind.endswith("SVR"):
            linear, lower = np.asarray(y, np.float64)[rows], -bound
            shift, size = shift - linear.mean(), size + abs(linear.mean())
            linear = linear - linear.mean()
        # NuSVC divides its solution by the margin.
        margin = model.nu * bound.sum() / abs(b).sum() if kind == "NuSVC" else 1.0
        b = b * margin
        epsilon = model.epsilon if kind == "SVR" else 0.0
        gradient = linear - kernel_sums(model, X, gamma, rows, b)
        objective += epsilon * abs(b).sum() - b @ (linear + gradient) / 2
        if kind == "NuSVC":
            ends = [
                kkt_ends(gradient[side], b[side], lower[side], upper[side], 0.0, slack)
                for side in (signs > 0, signs < 0)
            ]
            bands = [ends[0] + margin, ends[1] - margin]
        elif kind == "NuSVR" and abs(b).sum() > (1 - 1e-6) * model.nu * bound.sum():
            zero = np.zeros(len(b))
            ends = [
                kkt_ends(gradient, np.maximum(b, 0), zero, upper, 0.0, slack),
                kkt_ends(gradient, np.minimum(b, 0), lower, zero, 0.0, slack),
            ]
            # These bound the two edges of the tube, and the intercept is its middle.
            bands = [np.sort(ends).mean(axis=0)]
        else:  # a NuSVR that does not use up nu has a tube of no width
            ends = bands = [kkt_ends(gradient, b, lower, upper, epsilon, slack)]
        if intercept is not None:
            intercept = (intercept + shift) * margin
        rounding = 4 * np.finfo(float).eps * size * margin
        violation = np.maximum(violation, kkt_violation(ends, bands, intercept, rounding))
        total = model.nu * bound.sum() if kind == "OneClassSVM" else 0.0
        off = max(abs(b.sum() - total), (b - upper).max(), (lower - b).max())
        infeasibility = max(infeasibility, off / max(abs(b).max(), 1e-300))
    return Optimality(objective, violation, infeasibility)
