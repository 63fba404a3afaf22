"""mlflow's autolog records svmcache's estimators as it does scikit-learn's."""

import pytest
import sklearn.svm
from numpy.testing import assert_array_equal
from samples import ESTIMATORS, problem_for
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmcache

X, y = problem_for(svmcache.SVC, 60)


@pytest.fixture
def mlflow(need, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = need("mlflow")
    module.set_tracking_uri((tmp_path / "runs").as_uri())
    module.set_experiment("tests")
    need("mlflow.sklearn").autolog(log_models=False, log_datasets=False)
    yield module
    module.sklearn.autolog(disable=True)


def runs(mlflow):
    return mlflow.search_runs(output_format="list")


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_one_run_with_the_same_figures(mlflow, kind):
    rows, labels = problem_for(kind, 60)
    getattr(sklearn.svm, kind.__name__)(tol=1e-6).fit(rows, labels)
    theirs = mlflow.last_active_run().data
    assert kind(tol=1e-6).fit(rows, labels).fit_report_.status == "converged"
    ours = mlflow.last_active_run().data
    assert len(runs(mlflow)) == 2
    assert ours.tags["estimator_class"] == f"svmcache.svm.{kind.__name__}"
    assert ours.params["precision"] == "auto" and ours.params.keys() > theirs.params.keys()
    assert ours.metrics == pytest.approx(theirs.metrics, abs=1e-4)


def test_later_scores_join_the_run(mlflow):
    found = []
    for module in (svmcache, sklearn.svm):
        model = module.SVC().fit(X, y)
        model.score(X, y)
        sklearn.metrics.f1_score(y, model.predict(X))
        metrics = mlflow.get_run(mlflow.last_active_run().info.run_id).data.metrics
        found.append({name: metrics[name] for name in metrics if "training" not in name})
    assert found[0] == found[1] and len(found[0]) == 2


@pytest.mark.parametrize("kind", [svmcache.GridSearchCV, svmcache.RandomizedSearchCV])
@pytest.mark.filterwarnings("ignore:The total space")
def test_a_search_has_a_run_for_each_candidate_and_keeps_its_reuse(mlflow, kind):
    pipeline = make_pipeline(StandardScaler(), svmcache.SVC())
    search = kind(pipeline, {"svc__C": [1, 2, 4]}, cv=2).fit(X, y)
    (parent,) = [run for run in runs(mlflow) if "mlflow.parentRunId" not in run.data.tags]
    assert len(runs(mlflow)) == 4 and search.fit_report_.warm_starts == 4
    assert parent.data.metrics["best_cv_score"] == search.best_score_


def test_patched_first_and_switched_off(mlflow):
    svmcache.patch_sklearn()
    try:
        mlflow.sklearn.autolog(log_models=False, log_datasets=False)
        logged = sklearn.svm.SVC().fit(X, y)
    finally:
        svmcache.unpatch_sklearn()
    mlflow.sklearn.autolog(disable=True)
    assert_array_equal(svmcache.SVC().fit(X, y).dual_coef_, logged.dual_coef_)
    (run,) = runs(mlflow)
    assert run.data.metrics["training_score"] == accuracy_score(y, logged.predict(X))


def test_an_error_passes_through(mlflow):
    with pytest.raises(ValueError, match="greater than one"):
        svmcache.SVC().fit(X, y * 0)
    assert [run.info.status for run in runs(mlflow)] == ["FAILED"]
