import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from svmcache.fair._lbfgs import _REMEMBERED_STEPS, _Curvature, descend


def test_the_direction_is_that_of_bfgs_on_the_remembered_steps():
    rng = np.random.default_rng(0)
    steps, gradient = rng.normal(size=(2 * _REMEMBERED_STEPS + 3, 30)), rng.normal(size=30)
    changes = steps * rng.uniform(0.5, 5, steps.shape)
    curvature = _Curvature(30)
    for count in range(1, len(steps) + 1):
        pairs = list(zip(steps[:count], changes[:count], strict=True))[-_REMEMBERED_STEPS:]
        s, y = pairs[-1]
        curvature.remember(s, y)
        inverse = np.eye(30) * (s @ y) / (y @ y)
        for s, y in pairs:
            turn = np.eye(30) - np.outer(s, y) / (s @ y)
            inverse = turn @ inverse @ turn.T + np.outer(s, s) / (s @ y)
        assert_allclose(curvature.direction(gradient), -inverse @ gradient, atol=1e-10)


def test_without_tolerances_it_ends_at_the_minimum():
    asked, path = [], []

    def objective(x):
        asked.append(rosen(x) + 1)
        return asked[-1], rosen_der(x)

    point, status = descend(objective, np.zeros(12), 0, 0, 999, lambda: path.append(asked[-1]))
    assert status == "converged" and (np.diff(path) <= 0).all()
    assert_allclose(point, 1, atol=1e-6)
    assert descend(objective, np.zeros(12), 0, 0, 3, int)[1] == "max_iter"


def test_a_step_into_overflow_is_shortened():
    def walled(x):
        return (float(x @ x), 2 * x) if abs(x).max() < 0.02 else (np.nan, x * np.nan)

    assert_allclose(descend(walled, np.array([0.01, -0.005]), 1e-12, 0, 99, int)[0], 0, atol=1e-12)


@pytest.mark.parametrize("slope", [-1, np.nan])
def test_a_failed_line_search_is_not_convergence(slope):
    status = descend(lambda x: (float(x @ x), slope * x), np.ones(2), 1e-6, 0, 99, int)[1]
    assert status == "line_search"
