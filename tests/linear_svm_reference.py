"""The linear SVMs' objectives in NumPy, and their optima by a general solver."""

import warnings

import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from svmcache import LinearSVC, LinearSVR

FORMS = {
    "squared_hinge": lambda **options: LinearSVC(**options),
    "hinge": lambda **options: LinearSVC(loss="hinge", **options),
    "l1": lambda **options: LinearSVC(penalty="l1", **options),
    "joint": lambda **options: LinearSVC(multi_class="crammer_singer", **options),
    "tube": lambda **options: LinearSVR(epsilon=0.2, **options),
    "squared_tube": lambda **options: LinearSVR(
        epsilon=0.2, loss="squared_epsilon_insensitive", **options
    ),
}


def sample(rows, columns, classes=3, density=1.0, seed=0):
    """Overlapping classes, whose numbers also serve as regression targets."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    X = rng.normal(size=(rows, columns)) + 2 * rng.normal(size=(classes, columns))[y] / columns**0.5
    return X * (rng.random(X.shape) < density), y


def _pieces(model, y, scores):
    """A row's loss for each model is the largest of these, or that squared."""
    if isinstance(model, LinearSVR):
        errors = y[:, None] - scores
        return np.stack([0 * errors, errors - model.epsilon, -errors - model.epsilon])
    own = y[:, None] == np.unique(y)[-scores.shape[1] :]
    if model.multi_class == "crammer_singer":
        return (scores + ~own - scores[own][:, None]).T[:, :, None]
    return np.stack([0 * scores, 1 - np.where(own, scores, -scores)])


def _form(model):
    joint = getattr(model, "multi_class", "") == "crammer_singer"
    return 1 if joint or "squared" not in model.loss else 2, getattr(model, "penalty", "") == "l1"


def _penalised(model, coef, intercept):
    return np.append(coef, intercept / model.intercept_scaling * model.penalize_intercept)


def objective(model, X, y, weights=1.0):
    power, l1 = _form(model)
    coef = np.atleast_2d(model.coef_)
    losses = _pieces(model, y, X @ coef.T + model.intercept_).max(axis=0) ** power
    w = _penalised(model, coef, model.intercept_)
    return (abs(w).sum() if l1 else w @ w / 2) + model.C * (weights * losses.sum(axis=1)).sum()


def optimum(model, X, y, weights):
    """By SLSQP, with a variable that bounds each loss and, for L1, each weight's size."""
    (power, l1), count = _form(model), len(np.atleast_2d(model.coef_))
    size, losses = count * (X.shape[1] + 1), _pieces(model, y, np.zeros((len(y), count)))[0]

    def parts(z):
        W = z[:size].reshape(count, -1)
        coef, intercept = W[:, :-1], W[:, -1] * model.fit_intercept
        bounds = z[size : size + losses.size].reshape(losses.shape)
        room = (bounds - _pieces(model, y, X @ coef.T + intercept)).ravel()
        w, sizes = _penalised(model, coef, intercept), z[size + losses.size :]
        return w, bounds, sizes, np.r_[room, sizes - w, sizes + w] if l1 else room

    def value(z):
        w, bounds, sizes, _ = parts(z)
        return (sizes.sum() if l1 else w @ w / 2) + model.C * weights @ (bounds**power).sum(axis=1)

    start = np.r_[np.zeros(size), np.full(losses.size + size * l1, 3.0)]
    offset = parts(0 * start)[3]
    matrix = np.array([parts(unit)[3] - offset for unit in np.eye(len(start))]).T
    room = {"type": "ineq", "fun": lambda z: matrix @ z + offset, "jac": lambda z: matrix}
    result = minimize(value, start, constraints=room, options={"ftol": 1e-11, "maxiter": 500})
    assert room["fun"](result.x).min() > -1e-7
    return result.fun


def assert_keeps_its_promise(model, X, y, weights=1.0):
    """Its objective is true, and its lower bound is below a far more exact fit's objective."""
    report = model.fit_report_
    assert report.status == "converged" and report.duality_gap <= model.tol
    assert_allclose(objective(model, X, y, weights), report.objective, rtol=1e-7)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        exact = type(model)(**model.get_params() | {"tol": 1e-8}).fit(X, y, weights)
    lower = report.objective * (1 - report.duality_gap - 1e-9)
    assert lower <= objective(exact, X, y, weights)
