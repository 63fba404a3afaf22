import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import run_python
from sklearn import model_selection as ms
from sklearn.datasets import make_classification
from sklearn.preprocessing import StandardScaler

import svmcache

X, y = make_classification(400, 6, weights=[0.85], flip_y=0.05, random_state=0)


@pytest.mark.parametrize("name", ["GridSearchCV", "RandomizedSearchCV"])
@pytest.mark.parametrize("scoring", [None, "roc_auc", lambda model, X, y: model.score(X, y)])
@pytest.mark.parametrize("sampler_last", [False, True])
@pytest.mark.filterwarnings("ignore:The total space")
def test_a_search_samples_once_a_fold_and_scores_the_real_rows(need, name, scoring, sampler_last):
    calls = []

    class Counted(need("imblearn.over_sampling").SMOTE):
        def fit_resample(self, X, y):
            calls.append(len(X))
            return super().fit_resample(X, y)

    steps = [("smote", Counted(random_state=0)), ("scale", StandardScaler())]
    pipeline = need("imblearn.pipeline").Pipeline(
        [*steps[:: -1 if sampler_last else 1], ("svc", svmcache.SVC(tol=1e-7))]
    )
    grid = {"smote__k_neighbors": [3, 5], "svc__C": [0.25, 1, 4]}
    options = {"cv": 2, "scoring": scoring, "return_train_score": True}
    options |= {"random_state": 0} if name.startswith("Random") else {}
    ours = getattr(svmcache, name)(pipeline, grid, **options).fit(X, y)
    assert calls == [200] * 4 + [400] and ours.fit_report_.warm_starts == 8
    plain = getattr(ms, name)(pipeline, grid, **options).fit(X, y)
    for column in ("mean_test_score", "mean_train_score"):
        assert_allclose(ours.cv_results_[column], plain.cv_results_[column], atol=1e-3)
    assert_array_equal(ours.predict(X), plain.predict(X))


def test_svmsmote_when_patched(need):
    need("imblearn")
    script = """
import numpy as np, svmcache
svmcache.patch_sklearn()
from imblearn.over_sampling import SVMSMOTE
from sklearn.datasets import make_classification
X, y = make_classification(400, 6, weights=[0.85], random_state=0)
sampler = SVMSMOTE(random_state=0)
counts = np.bincount(sampler.fit_resample(X, y)[1])
print(sampler.svm_estimator_.fit_report_.status, counts[1] > 2 * y.sum())
"""
    assert run_python("-c", script) == "converged True\n"
