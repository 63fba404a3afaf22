"""Smooth kernels on classes that overlap widely, where pair steps alone would take millions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import assert_optimal
from sklearn.exceptions import ConvergenceWarning

from svmcache import SVC, SVR, NuSVC


def survey(n_rows, seed=0):
    """Raw columns of unlike scales, which say little about the answer."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6)) * [100, 20, 5, 3, 1, 1]
    return X, X[:, 1] / 20 + X[:, 4] + 2 * rng.normal(size=n_rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "model", [NuSVC(nu=0.58), SVC(C=1e6), SVR(C=1e6)], ids=["NuSVC", "SVC", "SVR"]
)
def test_a_factor_of_a_few_columns_ends_the_crawl(model, seed):
    X, y = survey(600, seed)
    y = y if isinstance(model, SVR) else y > 0
    assert_optimal(model.fit(X, y), X, y)
    assert np.max(model.n_iter_) < 300 * len(y)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_collapsed_margin_is_found_soon(repeats):
    X, y = survey(2000)
    X = X[:, :2] // 10 if repeats else X[:, :2]
    with pytest.warns(ConvergenceWarning, match="margin collapsed"):
        model = NuSVC().fit(X, y > 0)
    assert model.n_iter_[0] < 100 * len(y)


def test_threads_change_nothing():
    X, y = survey(600)
    one, three = (SVC(C=1e6, n_jobs=n_jobs).fit(X, y > 0) for n_jobs in (1, 3))
    assert_array_equal(one.dual_coef_, three.dual_coef_)
