"""A large gamma lets fits and predictions skip far rows, which must change nothing else."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kernel_block
from samples import ESTIMATORS, assert_optimal, values

from svmcache import SVC, SVR, NuSVR


def patches(n, one_hot):
    """A checkered square, alone or once for each of 30 categories."""
    random = np.random.RandomState(0)
    X = random.rand(n, 2) * (1 if one_hot else 6)
    score = np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1]) + 0.4 * random.randn(n)
    return np.hstack([X, np.eye(30)[random.randint(30, size=n)]]) if one_hot else X, score


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_the_optimum_and_its_values(cls, one_hot):
    X, score = patches(3600, one_hot)
    X, new, y = X[:3300], X[3300:], score[:3300] if cls in (SVR, NuSVR) else score[:3300] > 0
    model = cls(gamma=40, n_jobs=1).fit(X, y)
    assert_optimal(model, X, y)
    assert model.fit_report_.cache_misses == 0  # as only such a fit has
    expected = (
        kernel_block(model, 40, new, model.support_vectors_) @ model.dual_coef_[0]
        + model.intercept_
    )
    found = values(model, new)
    assert_allclose(found, expected, 0, 1e-7)
    assert_array_equal([values(model, new[[row]])[0] for row in range(5)], found[:5])
    other = cls(gamma=40, n_jobs=3).fit(sp.csr_array(X), y)
    assert_array_equal(values(other, sp.csr_array(new)), found)


def test_most_values_are_skipped():
    X, score = patches(20_000, False)
    model = SVC(gamma=100).fit(X, score > 0)
    assert model.fit_report_.kernel_evaluations < 0.5 * len(X) * len(model.support_)


def test_repeats_outliers_and_a_tight_tolerance():
    X, score = patches(3000, False)
    X[::3], X[1], y = X[::3].round(), 50, score > 0
    model = SVC(gamma=40, C=30, tol=1e-7).fit(X, y)
    assert_optimal(model, X, y)
    assert model.decision_function([[1e30, 0], [-1e3, 5]]) == pytest.approx(model.intercept_[0])


def test_a_large_pair_that_finishes_on_all_threads_keeps_its_bits():
    X, score = patches(6000, False)
    y = np.where(np.arange(6000) < 100, 2 + np.arange(6000) % 2, score > 0)
    one, two = (SVC(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert_array_equal(one.dual_coef_, two.dual_coef_)
