"""The exact solver on columns whose size hides what matters in them."""

import numpy as np
import pytest
import scipy.sparse as sp
from samples import HUGE_COLUMNS, with_huge_columns
from sklearn.exceptions import ConvergenceWarning

from svmcache import LinearSVC
from svmcache.fair import FairSVC


def assert_is_optimal(X, y, loss="squared_hinge", weights=None, fit_intercept=True):
    model = FairSVC(0, loss=loss, fit_intercept=fit_intercept)
    model.fit(X, y, groups=np.arange(len(y)) % 7, sample_weight=weights)
    total = len(y) if weights is None else weights.sum()
    exact = LinearSVC(loss=loss, C=1 / (total * model.alpha), penalize_intercept=False)
    exact.set_params(fit_intercept=fit_intercept).fit(X, y, sample_weight=weights)
    least = exact.fit_report_.objective * model.alpha
    assert model.fit_report_.objective == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("size", [99999, 99999999])
@pytest.mark.parametrize("kind", HUGE_COLUMNS)
def test_the_optimum_is_reached(kind, size, loss):
    X, scores = with_huge_columns(kind, size)
    assert_is_optimal(X, scores > 0, loss)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kind", ["code", "codes in one row"])
def test_sparse_weighted_rows_of_three_classes(kind, fit_intercept):
    X, scores = with_huge_columns(kind, 99999999)
    X[::7, :2] = 0  # so that a site lacks these columns
    X = sp.csr_array(np.hstack([np.zeros((len(X), 5000)), X]))
    weights = np.arange(len(scores)) % 3 + 1.0
    assert_is_optimal(X, np.digitize(scores, [-1, 1]), weights=weights, fit_intercept=fit_intercept)


def test_a_copy_of_a_column_of_nanoseconds_changes_nothing():
    X, scores = with_huge_columns("timestamps", 1e8)
    X[:, 0] = X[:, 1] = X[:, 1] * 1e9
    both, one = (FairSVC(0).fit(rows, scores > 0).fit_report_ for rows in (X, X[:, 1:]))
    assert both.objective == pytest.approx(one.objective, rel=1e-6)


def test_a_class_without_weight_is_never_predicted():
    X, scores = with_huge_columns("timestamps", 1e8)
    y = np.digitize(scores, [-1, 1])
    assert set(FairSVC(0, class_weight={1: 0}).fit(X, y).predict(X)) == {0, 2}


@pytest.mark.parametrize("solver", ["q-fedsgd", "q-fedavg"])
def test_federated_rounds_that_miss_a_small_difference_say_so(solver):
    random = np.random.default_rng(0)
    amounts, difference = 1e4 * random.normal(size=600), random.normal(size=600)
    X = np.column_stack([amounts, amounts + difference])
    with pytest.warns(ConvergenceWarning, match="stalled"):
        FairSVC(solver=solver, random_state=0).fit(X, difference > 0, groups=np.arange(600) % 3)
