"""`working_set_size=2` against a naive SMO in NumPy, and its cache against `lru_cache`."""

from functools import lru_cache

import numpy as np
import pytest
from numpy_smo import linear_smo, smo
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import pairwise_kernels
from timing_table import megabytes_for, textbook

from svmcache import SVC

stops_early = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def coefficients(model, n_samples):
    b = np.zeros(n_samples)
    b[model.support_] = model.dual_coef_[0]
    return b


def path(X, y, steps, precision="float64"):
    """The coefficients before and after each step, with the first class positive."""
    fits = (
        textbook(kernel="linear", max_iter=step, precision=precision).fit(X, y)
        for step in range(1, steps + 1)
    )
    return np.array([np.zeros(len(y)), *(-coefficients(model, len(y)) for model in fits)])


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("C", [0.1, 3.0])
@pytest.mark.parametrize("make", [textbook, SVC])
def test_reaches_the_naive_optimum(kernel, C, make):
    X, y = make_classification(150, 6, random_state=1)
    K = pairwise_kernels(X, metric=kernel, filter_params=True, gamma=0.2, coef0=1, degree=3)
    naive = smo(K.__getitem__, K.diagonal(), 2.0 * y - 1, 8, C=C, tol=1e-7)
    model = make(kernel=kernel, C=C, gamma=0.2, coef0=1, tol=1e-7).fit(X, y)
    b = coefficients(model, len(y))
    assert b @ K @ b / 2 - abs(b).sum() == pytest.approx(naive.objective, rel=1e-9)
    expected = K @ naive.coefficients + naive.intercept
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-5)


@stops_early
def test_every_step_is_the_second_order_step():
    """Checked one step at a time: a free pair ends in a tie, which rounding breaks either way."""
    X, y = make_classification(200, 20, random_state=0)
    K, signs = X @ X.T, 1.0 - 2 * y
    lower, upper = np.minimum(signs, 0), np.maximum(signs, 0)
    states = path(X, y, 120)
    for b, change in zip(states[:-1], np.diff(states, axis=0), strict=True):
        i, j, gradient = change.argmax(), change.argmin(), signs - K @ b
        assert np.count_nonzero(change) == 2
        assert gradient[i] == pytest.approx(gradient[b < upper].max(), abs=1e-9)
        gaps = np.where(b > lower, np.maximum(gradient[i] - gradient, 0), 0)
        steps = gaps / np.maximum(K[i, i] + K.diagonal() - 2 * K[i], 1e-12)
        assert (gaps * steps)[j] == pytest.approx((gaps * steps).max(), rel=1e-6)
        assert change[i] == pytest.approx(min(steps[j], upper[i] - b[i], b[j] - lower[j]))


@stops_early
def test_a_thousand_steps_go_as_far_as_the_naive_ones():
    X, y = make_classification(1000, 20, random_state=0)
    naive = linear_smo(X, y, 32, max_steps=1000)
    report = textbook(kernel="linear", max_iter=1000).fit(X, y).fit_report_
    assert report.n_iter == naive.steps == 1000
    assert report.cache_hits + report.cache_misses == naive.hits + naive.misses == 2000
    assert report.objective == pytest.approx(naive.objective, rel=0.02)


@stops_early
@pytest.mark.parametrize("n_samples", [64, 65, 150])
@pytest.mark.parametrize("precision", ["auto", "float64"])
def test_hits_are_those_of_a_cache_of_exactly_that_many_rows(n_samples, precision):
    X, y = make_classification(n_samples, 20, flip_y=0.2, random_state=0)
    steps = 200
    changes = np.diff(path(X, y, steps, precision), axis=0)
    wanted = np.column_stack([changes.argmax(axis=1), changes.argmin(axis=1)]).ravel().tolist()

    def expected(rows):
        row = lru_cache(rows)(int)
        for key in wanted:
            row(key)
        return row.cache_info()[:2]

    def counted(cache_size):
        model = textbook(
            kernel="linear", max_iter=steps, cache_size=cache_size, precision=precision
        ).fit(X, y)
        return model.fit_report_.cache_hits, model.fit_report_.cache_misses

    assert len({expected(rows) for rows in range(2, 40)}) > 15
    for rows in range(3, 40):
        assert counted(megabytes_for(rows, n_samples, precision)) == expected(rows)
        assert counted(megabytes_for(rows, n_samples, precision) - 2**-20) == expected(rows - 1)
