"""The search on joblib's processes, and on a real Dask cluster."""

import os
import signal
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from clusters import local_cluster
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmcache import SVC, GridSearchCV

X, y = make_classification(400, 8, flip_y=0.1, random_state=0)
GRID = {"C": [0.5, 2, 8], "gamma": [0.03, 0.1, 0.3]}


def assert_same_scores(search):
    here = GridSearchCV(search.estimator, search.param_grid).fit(X, y)
    np.testing.assert_array_equal(
        search.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"]
    )
    assert search.fit_report_.warm_starts == here.fit_report_.warm_starts > 0


def noting(folder, fatal_call=None):
    """A scorer that notes its process and which copy of itself runs, and may end that process."""
    calls = []

    def score(model, X, y):
        calls.append(1)
        Path(folder, f"{os.getpid()}-{id(calls)}").touch()
        if len(calls) == fatal_call:
            try:
                os.mkdir(f"{folder}-killed")
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return model.score(X, y)

    return score


def processes(folder):
    return [int(path.name.partition("-")[0]) for path in folder.iterdir()]


def test_n_jobs_alone_starts_no_process(tmp_path):
    assert_same_scores(GridSearchCV(SVC(), GRID, n_jobs=2, scoring=noting(tmp_path)).fit(X, y))
    assert processes(tmp_path) == [os.getpid()]


def test_a_chosen_backend_is_used(tmp_path):
    with joblib.parallel_config(backend="loky", n_jobs=2):
        search = GridSearchCV(SVC(), GRID, scoring=noting(tmp_path)).fit(X, y)
    assert_same_scores(search)
    assert os.getpid() not in processes(tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading", "sequential"])
def test_joblib_s_other_backends(backend):
    with joblib.parallel_config(backend=backend):
        search = GridSearchCV(SVC(), GRID, n_jobs=2).fit(X, y)
    assert_same_scores(search)


def test_threads_leave_the_warning_filters_alone():
    frame, interval = pd.DataFrame(X, columns=list("abcdefgh")), sys.getswitchinterval()
    expected = GridSearchCV(SVC(), GRID).fit(X, y).best_score_
    filters = list(warnings.filters)
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(5):
            assert GridSearchCV(SVC(n_jobs=4), GRID).fit(frame, y).best_score_ == expected
            assert warnings.filters == filters
    finally:
        sys.setswitchinterval(interval)


def test_a_grid_over_earlier_steps_goes_to_processes(tmp_path):
    grid = {"svc__C": GRID["C"], "standardscaler__with_std": [True, False]}
    pipeline = make_pipeline(StandardScaler(), SVC())
    assert_same_scores(GridSearchCV(pipeline, grid, n_jobs=2, scoring=noting(tmp_path)).fit(X, y))
    assert os.getpid() not in processes(tmp_path)


@pytest.fixture(scope="module")
def client():
    with local_cluster() as client:
        yield client


def on_dask(client, search):
    with client.as_current(), joblib.parallel_config(backend="dask", client=client):
        return search.fit(X, y)


def test_dask_workers_each_receive_the_data_once(client, tmp_path):
    assert_same_scores(on_dask(client, GridSearchCV(SVC(), GRID, scoring=noting(tmp_path))))
    # The scorer travels with the data, so one copy of it is one copy of the data.
    workers = processes(tmp_path)
    assert len(workers) == len(set(workers)) and set(workers) <= set(client.run(os.getpid).values())


def test_the_guide_s_dask_example(client, tmp_path):
    guide = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text()
    (block,) = [
        part.split("```")[0] for part in guide.split("```python") if "import Client" in part
    ]
    pipeline = make_pipeline(StandardScaler(), SVC())
    search = GridSearchCV(pipeline, {"svc__C": GRID["C"]}, scoring=noting(tmp_path))
    exec(
        block,
        {
            "scheduler_address": client.scheduler.address,
            "search": search,
            "X_train": X,
            "y_train": y,
        },
    )
    assert_same_scores(search)
    assert os.getpid() not in processes(tmp_path)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_data_reaches_dask_without_a_warning(client):
    wide = np.tile(X, 500)
    search = GridSearchCV(SVC(), {"C": [1]}, cv=2, refit=False)
    expected = search.fit(wide, y).best_score_
    with client.as_current(), joblib.parallel_config(backend="dask", client=client):
        assert search.fit(wide, y).best_score_ == expected


def test_an_error_on_a_dask_worker_comes_back(client):
    with pytest.raises(ValueError, match="'C' parameter"):
        on_dask(client, GridSearchCV(SVC(), {"C": [1, -1]}, error_score="raise"))


def test_dask_survives_a_worker_killed_midway(client, tmp_path):
    search = on_dask(client, GridSearchCV(SVC(), GRID, scoring=noting(tmp_path, fatal_call=5)))
    assert os.path.isdir(f"{tmp_path}-killed")
    assert_same_scores(search)
