"""Predictions are those of the stored model in float64, whatever the batch or the threads."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kernel_block
from samples import ESTIMATORS, curved, dense, problem_for, values
from sklearn.datasets import make_blobs

from svmcache import SVC, SVR


def stored_values(model, X):
    K = kernel_block(model, model.kernel_.gamma, dense(X), dense(model.support_vectors_))
    return K @ dense(model.dual_coef_)[0] + model.intercept_[0]


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(("d", "density"), [(1, 1), (19, 1), (1100, 1), (80, 0.1), (3000, 0.01)])
def test_values_are_the_stored_models_in_any_batch(kernel, d, density):
    X, y = problem_for(SVR, 500, d, density=density)
    X = sp.csr_array(X) if density < 1 else X
    model = SVR(kernel=kernel, C=10).fit(X[:300], y[:300])
    together = model.predict(X)
    assert_allclose(together, stored_values(model, X), atol=1e-9)
    for start, stop in ((7, 8), (100, 103), (0, 17), (250, 381)):
        assert_array_equal(model.predict(X[start:stop]), together[start:stop])


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_labels_follow_the_sign_right_at_the_boundary(kernel):
    X, _, y = curved(1500)
    model = SVC(C=100, kernel=kernel, coef0=1).fit(X, y)
    decisions = model.decision_function(X)
    low, high = X[decisions < 0][:300], X[decisions > 0][:300]
    for _ in range(32):  # far closer than float32 can tell
        middle = (low + high) / 2
        # As in scikit-learn, exactly zero goes to the second class.
        above = (model.decision_function(middle) >= 0)[:, None]
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    assert_array_equal(model.predict(low), 0)
    assert_array_equal(model.predict(high), 1)


def test_votes_are_those_of_the_float64_decisions():
    X, y = make_blobs(900, centers=30, cluster_std=3, random_state=0)
    model = SVC(C=100, decision_function_shape="ovo").fit(X, y)
    new = np.random.RandomState(0).uniform(-15, 15, (3000, 2))
    first, second = np.triu_indices(30, 1)
    winners = np.where(model.decision_function(new) > 0, first, second)
    assert_array_equal(model.predict(new), [np.bincount(row).argmax() for row in winners])


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_rows_beyond_float32(kernel):
    X, _, y = curved(400)
    model = SVC(kernel=kernel).fit(X, y)
    far = X[:50] * 1e45
    assert_array_equal(model.predict(far), stored_values(model, far) > 0)


def test_overflow_in_prediction_is_an_error():
    X, _, y = curved()
    model = SVC(kernel="poly").fit(X, y)
    for method in (model.predict, model.decision_function):
        with pytest.raises(ValueError, match="overflows"):
            method(X * 1e200)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize(
    ("kernel", "d", "density"),
    [("rbf", 4, 1), ("rbf", 90, 1), ("rbf", 2000, 0.01), ("linear", 12, 1)],
)
def test_same_bits_on_any_thread_count(cls, kernel, d, density):
    X, y = problem_for(cls, 2500, d, density=density)
    params = {"nu": 0.9} if "nu" in cls().get_params() and kernel == "linear" else {}
    X = X + (kernel == "linear")
    one, *more = (cls(kernel=kernel, cache_size=2, n_jobs=n, **params).fit(X, y) for n in (1, 2, 5))
    for model in more:
        assert_array_equal(model.dual_coef_, one.dual_coef_)
        assert_array_equal(values(model, X[:300]), values(one, X[:300]))


def test_pairs_side_by_side_give_the_same_bits():
    X, y = make_blobs(2400, 120, centers=8, cluster_std=25, random_state=0)
    one, *more = (SVC(C=10, cache_size=0.7, n_jobs=n).fit(X, y) for n in (1, 2, 3))
    for model in more:
        assert_array_equal(model.dual_coef_, one.dual_coef_)
        assert_array_equal(model.intercept_, one.intercept_)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_two_billion_mostly_empty_columns(kernel):
    X, _, y = curved(300, 200, density=0.02)
    X = sp.csr_array(X)
    spread = sp.csr_array(
        (X.data, X.indices.astype(np.int64) * 10**7, X.indptr), shape=(300, 2 * 10**9)
    )
    model = SVC(kernel=kernel, gamma=0.3).fit(spread[:60], y[:60])
    narrow = SVC(kernel=kernel, gamma=0.3).fit(X[:60], y[:60])
    assert_allclose(model.decision_function(spread), narrow.decision_function(X), atol=1e-6)
    if kernel == "linear":
        assert model.coef_.shape == (1, 2 * 10**9)
        assert_allclose(model.coef_.data, narrow.coef_.data, atol=1e-6)


def test_scores_of_many_classes_never_hold_every_pair_at_once():
    X, y = make_blobs(600, centers=100, random_state=0)
    model, new = SVC().fit(X, y), np.tile(X, (8, 1))
    tracemalloc.start()
    scores = model.decision_function(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(new) * len(model.intercept_) * 8 / 3
    assert_array_equal(scores, np.tile(model.decision_function(X), (8, 1)))


@pytest.mark.parametrize("rows", [1, 20])
def test_a_decision_of_exactly_zero_goes_to_the_second_class(rows):
    model = SVC(kernel="linear").fit([[1], [3]], ["first", "second"])
    assert_array_equal(model.decision_function([[2]] * rows), 0)
    assert_array_equal(model.predict([[2]] * rows), "second")
