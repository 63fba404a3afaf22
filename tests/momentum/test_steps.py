"""The C loop against the definition of the method."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from momentum_reference import ITERATES, defining_form
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import SGDClassifier, SGDRegressor

from svmcache._engine.bridge import ISA_NAMES
from svmcache.momentum import MomentumSVC, MomentumSVR, sgd_epochs

PLAIN = {"learning_rate": "constant", "shuffle": False, "tol": None, "average": False}
FORMS = [np.asarray, sp.csr_array]


def problem(rows=300, features=21, classes=2, density=0.3):
    rng = np.random.default_rng(0)
    X = rng.normal(0.5, 1, (rows, features)) * (rng.random((rows, features)) < density)
    scores = X @ rng.normal(size=(features, classes)) + rng.normal(size=(rows, classes))
    return X, (scores - scores.mean(axis=0)).argmax(axis=1), rng.uniform(0.2, 2, rows)


def parameters(model):
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("s", ITERATES)
@pytest.mark.parametrize(("x", "alpha"), [(0.0, 1), (1.0, 0)], ids=["penalty", "loss"])
def test_known_iterates(form, s, x, alpha):
    model = MomentumSVR("squared_epsilon_insensitive", epsilon=0, fit_intercept=False, **PLAIN)
    model.set_params(alpha=alpha, eta0=0.1, s=s, max_iter=1)
    for steps, expected in enumerate(ITERATES[s], 1):
        model.fit(form(np.full((steps, 1), x)), np.zeros(steps), 0.5, coef_init=[1])
        assert model.coef_[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alpha", [0, 1e-3, 3])
@pytest.mark.parametrize(("beta", "s"), [(0.9, 0), (0.9, 1), (0.5, 2), (0.01, 0.5), (0, 3)])
def test_iterate_and_average_follow_the_defining_form(form, alpha, beta, s):
    X, y, weights = problem()
    rows, signs = np.column_stack([X, np.ones(len(y))]), 2 * y - 1

    def gradient(t, theta):
        at = t % len(y)
        slope = -2 * signs[at] * max(0, 1 - signs[at] * rows[at] @ theta)
        return weights[at] * slope * rows[at] + alpha * np.append(theta[:-1], 0)

    path = list(defining_form(np.zeros(rows.shape[1]), gradient, [0.004] * 900, beta, s))
    model = MomentumSVC("squared_hinge", alpha=alpha, momentum=beta, s=s, eta0=0.004, **PLAIN)
    for average, expected in (False, path[-1]), ("uniform", np.mean(path, axis=0)):
        model.set_params(average=average, max_iter=3).fit(form(X), y, weights)
        assert_allclose(parameters(model)[0], expected, atol=1e-11)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(
    "loss", ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]
)
def test_equals_scikit_learn_without_momentum(form, average, loss):
    X, y, weights = problem(classes=5)
    ours, theirs = (MomentumSVC, SGDClassifier) if "hinge" in loss else (MomentumSVR, SGDRegressor)
    shared = PLAIN | {"eta0": 0.01, "alpha": 0.01, "max_iter": 3}
    model = ours(loss, momentum=0, **shared | {"average": average and "uniform"})
    peer = theirs(loss, **shared)
    if average:  # scikit-learn's own average lags the penalty, so take it from single steps
        rows = [(X[[at]], y[[at]]) for at in range(30)]
        classes = {"classes": range(5)} if "hinge" in loss else {}
        expected = np.mean([parameters(peer.partial_fit(*row, **classes)) for row in rows], axis=0)
        model.set_params(max_iter=1).fit(form(X[:30]), y[:30])
    else:
        expected = parameters(peer.fit(X, y, sample_weight=weights))
        model.fit(form(X), y, weights)
    assert_allclose(parameters(model), expected, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 3, 9])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"s": 1, "loss": "squared_hinge"},
        {"momentum": 0.3, "average": False},
        {"momentum": 0, "learning_rate": "inverse"},
        {"momentum": 0.99, "alpha": 0.1},
        {"eta0": 0.05, "learning_rate": "invscaling", "fit_intercept": False},
    ],
)
def test_sparse_equals_dense(classes, options):
    X, y, weights = problem(2500, 45, classes, 0.1)
    model = MomentumSVC(max_iter=3, tol=None, random_state=0, **options)
    dense = parameters(model.fit(X, y, weights))
    assert_allclose(parameters(model.fit(sp.csr_array(X), y, weights)), dense, atol=1e-9)


@pytest.mark.parametrize("momentum", [0.001, 0.9])
def test_sparse_equals_dense_when_few_entries_are_stored(momentum):
    X, y, _ = problem(800, 2000, 3, 0.002)
    model = MomentumSVC(momentum=momentum, max_iter=3, tol=None, random_state=0)
    dense = parameters(model.fit(X, y))
    assert_allclose(parameters(model.fit(sp.csr_array(X), y)), dense, atol=1e-9)


@pytest.mark.parametrize("density", [0.003, 0.0002])
def test_empty_columns_change_nothing(density):
    X, y, _ = problem(200, 1000, 3, density)
    sparse = sp.csr_array(X)
    assert sparse.nnz < X.shape[1]
    model = MomentumSVC(max_iter=3, tol=None, random_state=0)
    dense = parameters(model.fit(X, y).partial_fit(X, y))
    assert_allclose(parameters(model.fit(sparse, y).partial_fit(sparse, y)), dense, atol=1e-9)
    assert_allclose(model.decision_function(sparse), model.decision_function(X), atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_float32_rows_are_read_exactly(form):
    X, y, _ = problem(classes=3)
    X = X.astype(np.float32)
    model = MomentumSVC(max_iter=3, tol=None, random_state=0)
    wide = parameters(model.fit(form(X.astype(np.float64)), y))
    assert_array_equal(parameters(model.fit(form(X), y)), wide)
    assert_allclose(model.decision_function(form(X)), X @ wide[:, :-1].T + wide[:, -1], atol=1e-12)


@pytest.mark.parametrize("name", ["inverse", "invscaling"])
def test_schedules(name):
    step = {"inverse": lambda t: 0.1 / (1 + 0.4 * t), "invscaling": lambda t: 0.1 / (1 + t) ** 0.7}
    model = MomentumSVR(alpha=2, momentum=0.5, s=1, eta0=0.1, power_t=0.7, max_iter=20, **PLAIN)
    model.set_params(learning_rate=name).fit([[0.0]], [0.0], coef_init=[1])
    *_, expected = defining_form(1.0, lambda t, x: 2 * x, map(step[name], range(20)), 0.5, 1)
    assert model.coef_[0] == pytest.approx(expected, abs=1e-14)


def test_a_shuffled_epoch_visits_each_row_once():
    model = MomentumSVR(alpha=0, momentum=0, eta0=1, fit_intercept=False, max_iter=3, **PLAIN)
    model.set_params(shuffle=True).fit(sp.eye_array(500).tocsr(), np.full(500, 10))
    assert_array_equal(model.coef_, 3)


@pytest.mark.parametrize("form", FORMS)
def test_threads_do_not_change_the_model(form):
    X, y, _ = problem(3000, 40, 9)
    one, many = (MomentumSVC(alpha=0.01, random_state=1, n_jobs=n).fit(form(X), y) for n in (1, 3))
    assert_array_equal(parameters(one), parameters(many))


def test_instruction_sets_give_the_same_bits():
    code = """
import hashlib, numpy as np, scipy.sparse as sp
from svmcache.fair import FairSVC
from svmcache.momentum import MomentumSVC
X, y = np.random.default_rng(0).random((400, 29)), np.arange(400) % 6
digest = hashlib.sha256()
for rows in X, X.astype("f"), sp.csr_array(X), sp.csr_array(X.astype("f")):
    digest.update(MomentumSVC(max_iter=9, tol=None, random_state=0).fit(rows, y).coef_)
    digest.update(FairSVC(solver="q-fedsgd", rounds=3).fit(rows, y, y % 2).coef_)
print(digest.hexdigest())
"""
    command = [sys.executable, "-c", code]
    runs = [
        subprocess.Popen(command, env=os.environ | {"SVMCACHE_ISA": isa}, stdout=subprocess.PIPE)
        for isa in ISA_NAMES
    ]
    (digest,) = {run.communicate()[0] for run in runs}
    assert len(digest) == 65


def test_sgd_epochs_is_the_estimators_loop():
    X, y, _ = problem(classes=3)
    start = np.random.default_rng(1).normal(size=(3, 22))
    model = MomentumSVC(alpha=0.1, momentum=0, eta0=0.01, max_iter=2, random_state=7, **PLAIN)
    model.set_params(shuffle=True).fit(X, y, coef_init=start[:, :-1], intercept_init=start[:, -1])
    result = sgd_epochs(X, y, start, [0, 1, 2], step=0.01, alpha=0.1, epochs=2, seed=7)
    assert_array_equal(result, parameters(model))
    with pytest.raises(ValueError, match="shape"):
        sgd_epochs(X, y, start[:, 1:], [0, 1, 2], step=0.01, alpha=0.1)
    with pytest.raises(FloatingPointError, match="step size of 50"):
        sgd_epochs(X, y, start, [0, 1, 2], step=50, alpha=0.1, squared=True)
