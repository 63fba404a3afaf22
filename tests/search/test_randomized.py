"""RandomizedSearchCV draws and scores what scikit-learn's does, with the grid search's reuse."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmcache
from svmcache import SVC, RandomizedSearchCV

X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)
DRAWS = {"C": stats.loguniform(0.1, 100), "gamma": [0.05, 0.5]}


@pytest.mark.parametrize(
    ("estimator", "draws"),
    [
        (SVC(tol=1e-7), DRAWS),
        (SVC(tol=1e-7), [{"gamma": stats.expon()}, {"kernel": ["poly"], "degree": [2, 3]}]),
        (make_pipeline(StandardScaler(), SVC(tol=1e-7)), {"svc__C": stats.uniform(1, 9)}),
    ],
)
@pytest.mark.parametrize("seed", [int, np.random.RandomState])
def test_the_same_draws_and_scores(estimator, draws, seed):
    ours, plain = (
        kind(estimator, draws, n_iter=6, cv=3, random_state=seed(4)).fit(X, y)
        for kind in (RandomizedSearchCV, ms.RandomizedSearchCV)
    )
    assert isinstance(ours, ms.RandomizedSearchCV)
    assert list(ours.cv_results_) == list(plain.cv_results_)
    assert ours.cv_results_["params"] == plain.cv_results_["params"]
    assert_allclose(ours.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
    assert_array_equal(ours.decision_function(X), plain.decision_function(X))


def test_draws_that_differ_only_in_C_start_from_each_other():
    report = RandomizedSearchCV(SVC(), DRAWS, cv=3, random_state=0).fit(X, y).fit_report_
    assert (report.fits, report.warm_starts) == (30, 3 * (10 - 2))


def test_a_short_list_is_drawn_once_and_a_bad_count_refused():
    with pytest.warns(UserWarning, match="smaller than n_iter"):
        assert RandomizedSearchCV(SVC(), {"C": [1, 2]}, cv=2).fit(X, y).fit_report_.fits == 4
    with pytest.raises(ValueError, match="n_iter"):
        RandomizedSearchCV(SVC(), DRAWS, n_iter=0).fit(X, y)


def test_it_is_stored_with_its_distributions(tmp_path):
    draws = DRAWS | {"degree": stats.randint(2, high=5), "coef0": stats.norm(scale=np.float64(2))}
    search = RandomizedSearchCV(SVC(), draws, n_iter=3, cv=2, random_state=0).fit(X, y)
    svmcache.save(search, tmp_path / "search")
    for again in (svmcache.load(tmp_path / "search"), pickle.loads(pickle.dumps(search))):
        assert_array_equal(again.predict(X), search.predict(X))
        assert clone(again).fit(X, y).cv_results_["params"] == search.cv_results_["params"]
    assert_array_equal(svmcache.load_model(tmp_path / "search").predict(X), search.predict(X))


def test_a_distribution_with_code_of_its_own_is_not_saved(tmp_path):
    class Mine(stats.rv_continuous):
        def _pdf(self, x):
            return 1

    with pytest.raises(ValueError, match=r"param_distributions\['C'\]"):
        svmcache.save(RandomizedSearchCV(SVC(), {"C": Mine(name="norm")()}), tmp_path / "search")


@pytest.mark.parametrize(
    "change", [{"name": "describe"}, {"args": ["1", "2"]}, {"args": []}, {"kwds": 3}], ids=str
)
def test_a_damaged_distribution_is_refused(tmp_path, change):
    svmcache.save(RandomizedSearchCV(SVC(), DRAWS), path := tmp_path / "search.npz")
    manifest = json.loads(np.load(path)["manifest"].tobytes())
    manifest["model"]["parameters"]["param_distributions"]["items"][0][1].update(change)
    np.savez(path, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8))
    with pytest.raises(ValueError, match="damaged"):
        svmcache.load(path)


def test_export():
    search = RandomizedSearchCV(SVC(), DRAWS, n_iter=2, cv=2)
    assert type(svmcache.to_sklearn([search])[0]) is ms.RandomizedSearchCV
    assert_array_equal(svmcache.to_sklearn(search.fit(X, y)).predict(X), search.predict(X))
