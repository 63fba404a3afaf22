"""OneClassSVM flags a share nu of its training rows, the loneliest first."""

import numpy as np
import pytest
from samples import assert_optimal, curved
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from svmcache import OneClassSVM


@pytest.mark.parametrize("nu", [0.02, 0.05, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("gamma", ["scale", 0.5])
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_a_share_nu_is_outside(load, gamma, nu):
    X = scale(load().data)
    model = OneClassSVM(nu=nu, gamma=gamma)
    flagged = (model.fit_predict(X) < 0).sum()
    assert_optimal(model, X)
    assert flagged == int(nu * len(X))


@pytest.mark.parametrize("seed", range(4))
def test_gross_outliers_come_first(seed):
    X = curved(500, 8, seed)[0]
    X[:10] *= 9 / np.linalg.norm(X[:10], axis=1, keepdims=True)
    assert (OneClassSVM(nu=0.02).fit_predict(X)[:10] < 0).sum() >= 9


def test_weights_count_as_rows():
    X, weights = curved(300)[0], np.arange(300) % 4
    outside = OneClassSVM(nu=0.1).fit(X, sample_weight=weights).predict(X) < 0
    assert 45 - 3 < weights[outside].sum() <= 45


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_rows_around_the_origin_have_no_margin(kernel):
    X = scale(curved(500)[0])
    with pytest.warns(ConvergenceWarning, match="margin collapsed"):
        assert OneClassSVM(kernel=kernel, nu=0.1).fit(X).fit_status_ == 1
