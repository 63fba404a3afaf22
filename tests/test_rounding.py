"""Rounding never changes what a fit reports or what a model predicts."""

import numpy as np
import promise
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import assert_optimal, curved

from svmcache import SVC, SVR, NuSVC, OneClassSVM

TABLES = promise.real_tables(None)


@pytest.mark.parametrize("seed", range(60))
def test_random_fits_keep_the_promise(seed):
    result = promise.check(seed, TABLES, 600)
    assert result.wrong_labels == 0
    assert result.status != "converged" or result.violation <= 1.5


@pytest.mark.parametrize("seed", range(6))
def test_a_small_far_cluster_among_isolated_rows(seed):
    """Only the cluster's rows have large errors, and they are neither the farthest nor heaviest."""
    rng = np.random.default_rng(seed)
    X, y, _ = curved(2200, 6, seed)
    X[::11] *= 40
    X[5::150] = 35 + 0.3 * rng.normal(size=X[5::150].shape)
    assert_optimal(SVR(gamma=0.2, C=100, tol=1e-5).fit(X, y), X, y)


@pytest.mark.parametrize("kernel", ["poly", "rbf", "sigmoid"])
def test_labels_on_wide_rows_of_bits(kernel):
    X = 1.0 * (np.random.default_rng(0).random((60, 20_000)) < 0.5)
    model = OneClassSVM(kernel=kernel, gamma=1e-4).fit(X)
    assert promise.wrong_labels(model, X) == 0


def test_labels_with_many_equal_support_vectors():
    X = np.repeat(np.random.default_rng(0).normal(size=(20, 3)), 4000, axis=0)
    assert promise.wrong_labels(OneClassSVM().fit(X), X[::4000]) == 0


@pytest.mark.parametrize("C", [1e-5, 1e-4, 1e-3])
def test_balanced_bounds_give_the_middle_intercept(C):
    X, _, y = curved(800)
    y[:150] = 0
    model = SVC(C=C, gamma=1e-3, class_weight="balanced").fit(X, y)
    assert_array_equal(abs(model.dual_coef_[0]), C * model.class_weight_[y[model.support_]])
    assert abs(model.intercept_[0]) < 0.01


def test_one_far_row_does_not_set_the_scale():
    X, score, _ = curved(600, noise=0.1)
    X[0, 3] = 1e7
    assert NuSVC().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9
    X[0, 3] = 1e5
    assert (OneClassSVM(nu=0.1).fit_predict(X) < 0).sum() in (59, 60)
    X[0, 3], targets = 0, np.append(1e3, 1e-4 * score[1:])
    small = SVR(C=1e-4, epsilon=1e-5).fit(X, targets)
    assert_allclose(1e4 * small.predict(X), SVR().fit(X, 1e4 * targets).predict(X), atol=0.02)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_very_wide_dense_rows(kernel):
    X, _, y = curved(70, 66_000)
    model = SVC(kernel=kernel).fit(X, y)
    assert_optimal(model, X, y)
    assert_array_equal(model.decision_function(X[:2]), model.decision_function(X)[:2])
