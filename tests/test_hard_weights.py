"""Weights, classes and values of nu at their edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, assert_optimal, curved, problem_for, values
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from svmcache import SVC, NuSVC, OneClassSVM

X, _, Y = curved()
IRIS = load_iris(return_X_y=True)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("absent", [0, -2])
def test_rows_without_weight_take_no_part(cls, absent):
    X, y = problem_for(cls)
    weights = np.where(np.arange(200) < 50, absent, 1)
    without = cls(gamma=0.3).fit(X[50:], y[50:])
    model = cls(gamma=0.3).fit(X, y, weights)
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert_allclose(values(model, X), values(without, X), atol=5e-3)
    K = rbf_kernel(X, gamma=0.3)
    assert_allclose(
        values(cls(kernel="precomputed").fit(K, y, weights), K), values(without, X), atol=5e-3
    )


@pytest.mark.parametrize("cls", [SVC, NuSVC])
@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("by_row", [True, False])
def test_a_class_without_weight_stays_and_is_never_predicted(cls, absent, by_row):
    X, y = IRIS
    model = cls(gamma=0.5, probability=True, class_weight=None if by_row else {absent: 0})
    model.fit(X, y, y != absent if by_row else None)
    rest = cls(gamma=0.5).fit(X[y != absent], y[y != absent])
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_array_equal(model.predict(X), rest.predict(X))
    assert_array_equal(model.decision_function(X).argmax(axis=1), rest.predict(X))
    assert (model.dual_coef_.shape[0], model.intercept_.shape, model.n_support_[absent]) == (
        2,
        (3,),
        0,
    )
    assert model.predict_proba(X)[:, absent].max() == 0


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_weights_must_be_finite(cls, bad):
    with pytest.raises(ValueError, match="sample_weight contains NaN or infinity"):
        cls().fit(X, Y, np.where(np.arange(200) == 3, bad, 1))
    with pytest.raises(ValueError, match="class_weight"):
        SVC(class_weight={0: bad}).fit(X, Y)


def test_nu_svc_applies_class_weight():
    by_class = NuSVC(nu=0.3, class_weight={1: 3}).fit(X, Y)
    assert_array_equal(by_class.dual_coef_, NuSVC(nu=0.3).fit(X, Y, 1 + 2 * Y).dual_coef_)
    assert by_class.predict(X).sum() > NuSVC(nu=0.3).fit(X, Y).predict(X).sum()


def test_infeasible_nu_names_the_pair_and_the_largest_nu():
    y = np.repeat(["rare", "common", "other"], [10, 140, 50])
    with pytest.raises(ValueError, match=r"classes rare and common.*usable nu is 0\.1333333333;"):
        NuSVC().fit(X, y)
    y = np.repeat([0, 1], [10, 190])
    with pytest.raises(ValueError, match=r"usable nu is 0\.1;"):
        NuSVC().fit(X, y)
    assert_optimal(NuSVC(nu=0.1, gamma=2).fit(X, y), X, y)


@pytest.mark.parametrize(
    ("params", "rows", "y"),
    [({}, np.vstack([X, X]), np.repeat([0, 1], 200)), ({"kernel": "linear", "nu": 0.01}, X, Y)],
)
def test_collapsed_margin_is_named(params, rows, y):
    with pytest.warns(ConvergenceWarning, match="margin collapsed.*Raise nu"):
        model = NuSVC(**params).fit(rows, y)
    assert (model.fit_status_, model.fit_report_.status) == (1, "margin_collapsed")
    assert abs(model.dual_coef_).max() <= 1


@pytest.mark.parametrize(("nu", "gamma"), [(0.1, 1e-13), (0.1, 3e-13), (0.5, 3e-14)])
def test_a_margin_that_rounding_blurs_is_named(nu, gamma):
    rows = np.random.RandomState(0).randn(700, 15)
    with pytest.warns(ConvergenceWarning, match="rounding hides it"):
        NuSVC(nu=nu, gamma=gamma).fit(rows, rows[:, 0] > 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_margin_that_is_lost_in_rounding_ends_the_fit(seed):
    rows = np.random.RandomState(seed).randn(500, 4) * [1, 1, 1, 1e5] + [0, 0, 0, 1.7e9]
    with pytest.warns(ConvergenceWarning, match="margin collapsed"):
        model = NuSVC().fit(rows, np.arange(500) % 2)
    assert model.n_iter_[0] < 3e6


def test_a_narrow_margin_is_resolved():
    model = NuSVC(nu=0.02).fit(X, Y)
    free = abs(model.dual_coef_[0]) < 0.99 * abs(model.dual_coef_).max()
    assert_allclose(abs(model.decision_function(model.support_vectors_[free])), 1, atol=0.015)


@pytest.mark.parametrize("nu", [1e-12, 1e-6, 1e-3, 0.1, 0.5, 1])
def test_at_most_a_share_nu_is_outside(nu):
    model = OneClassSVM(nu=nu).fit(X)
    assert np.isfinite(model.offset_).all()
    assert (model.predict(X) == -1).mean() <= nu <= len(model.support_) / 200
    assert_array_equal(model.predict(X + 20), -1)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("value", [0, 0.1, 7])
@pytest.mark.parametrize("nu", [0.33, 1])
def test_identical_rows_are_inliers(kernel, value, nu):
    rows = np.full((10, 3), float(value))
    model = OneClassSVM(kernel=kernel, nu=nu).fit(rows)
    assert_array_equal(model.predict(rows), 1)
    assert (model.decision_function(rows) >= 0).all()


def test_each_row_its_own_class():
    with pytest.raises(ValueError, match="looks continuous"):
        SVC().fit(np.zeros((40_000, 2)), np.arange(40_000))
    with pytest.raises(ValueError, match="continuous"):
        SVC().fit(X, X[:, 0])
    assert SVC(gamma=10).fit(X, np.arange(200)).score(X, np.arange(200)) == 1
