"""A regression on several target columns is one model for each, over shared rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import curved, dense

import svmcache
from svmcache import SVR, GridSearchCV, NuSVR


def targets(n=300, d=4):
    X, score, _ = curved(n, d)
    return X, np.column_stack([score, 1e3 + np.sin(X[:, 0]), np.ones(n), X[:, 1] / 100, -score])


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("kernel", "d"), [("rbf", 4), ("rbf", 120), ("linear", 4), ("laplacian", 4)]
)
@pytest.mark.parametrize("cls", [SVR, NuSVR])
def test_each_column_gets_its_own_fit(cls, kernel, d, container):
    X, Y = targets(d=d)
    X, weights = container(X), np.arange(300) % 3
    model = cls(kernel=kernel, tol=1e-6).fit(X, Y, weights)
    alone = [cls(kernel=kernel, tol=1e-6).fit(X, y, weights) for y in Y.T]
    assert_allclose(model.predict(X), np.transpose([each.predict(X) for each in alone]), 0, 1e-4)
    assert model.dual_coef_.shape == (5, len(model.support_)) and model.n_iter_.shape == (5,)
    if kernel == "linear":
        assert_allclose(dense(model.coef_), [dense(each.coef_)[0] for each in alone], 0, 1e-4)


def test_wide_rows_compute_each_value_once_for_all_targets():
    assert SVR().fit(*targets(d=120)).fit_report_.kernel_evaluations == 300 * 301 // 2


def test_rows_that_repeat_with_one_equal_target():
    X, Y = targets(1200)
    X, Y = X.round(), np.column_stack([np.ones(1200), Y[:, 0]])
    assert_allclose(SVR().fit(X, Y).predict(X)[:, 1], SVR().fit(X, Y[:, 1]).predict(X), 0, 1e-2)


def test_storage_search_and_warm_starts(tmp_path):
    X, Y = targets()
    model = GridSearchCV(SVR(), {"C": [1, 2]}, cv=2).fit(X, pd.DataFrame(Y)).best_estimator_
    svmcache.save(model, tmp_path / "model")
    for again in (
        svmcache.load(tmp_path / "model"),
        svmcache.load_model(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_array_equal(again.predict(X), model.predict(X))
    cold = model.n_iter_.sum()
    assert model.set_params(warm_start=True).fit(X, Y).n_iter_.sum() < cold / 10
    assert model.fit(X, Y[:, 0]).predict(X).shape == (300,)


def test_what_is_refused(tmp_path):
    X, Y = targets()
    model = SVR().fit(X, Y.tolist())
    with pytest.raises(ValueError, match="one target"):
        svmcache.to_sklearn(model)
    with pytest.raises(ValueError, match="several targets"):
        svmcache.write_libsvm_model(model, tmp_path / "model")
    for bad, message in (
        (Y * np.nan, "NaN"),
        (Y[1:], "inconsistent"),
        (np.ones((300, 10_001)), "limit"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(X, bad)
