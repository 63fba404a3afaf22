"""A start from a sample of the rows saves work, and never changes the optimum."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import assert_optimal, curved, problem_for

from svmcache import SVC, SVR, NuSVC, NuSVR, OneClassSVM

UNSCREENED = {"max_iter": 10**9}  # an early stop could come before the guesses are mended


@pytest.mark.parametrize("cls", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_same_optimum_from_fewer_kernel_values(cls):
    X, y = problem_for(cls, 16_000, 2, noise=0.3)
    model, plain = cls().fit(X, y), cls(**UNSCREENED).fit(X, y)
    assert_optimal(model, X, y)
    assert model.fit_report_.objective == pytest.approx(plain.fit_report_.objective, rel=1e-5)
    assert model.fit_report_.kernel_evaluations < plain.fit_report_.kernel_evaluations
    assert_array_equal(cls(n_jobs=1).fit(X, y).dual_coef_, model.dual_coef_)


def test_small_clusters_that_the_sample_misjudges():
    X, _, y = curved(12_000, 2, noise=1)
    rng = np.random.default_rng(0)
    for cluster in range(40):
        rows = rng.choice(len(X), 6, replace=False)
        X[rows], y[rows] = [8 + 3 * cluster, 0] + 0.1 * rng.normal(size=(6, 2)), cluster % 2
    weights = rng.choice([0, 0.1, 1, 30], len(X), p=[0.05, 0.3, 0.64, 0.01])
    assert_optimal(SVC(gamma=0.1).fit(X, y), X, y)
    assert_optimal(SVC(gamma=0.1).fit(X, y, weights), X, y, weights)


def test_a_large_C_on_a_band_that_must_be_checked_early():
    X, _, y = curved(10_000, 4, noise=1)
    model = SVC(C=300).fit(X, y)
    assert_optimal(model, X, y)
    assert_array_equal(SVC(C=300, n_jobs=1).fit(X, y).dual_coef_, model.dual_coef_)
