"""Weights, the scorer, and the federated solvers at their defaults."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import zero_one_loss
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

import svmcache
from svmcache.fair import FairSVC, make_group_scorer

rng = np.random.default_rng(0)
GROUPS = rng.binomial(2, 0.25, 600)
X = rng.normal(size=(600, 4))
Y = (X * np.array([[1, 1, 0, 0], [1, 1, 1, 0], [-1, 1, 0, 1]])[GROUPS]).sum(axis=1) > 0.5
COUNTS = rng.integers(0, 4, 600)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("solver", ["lbfgs", "q-fedsgd"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {True: 3}])
def test_a_weight_is_a_repeated_row(class_weight, solver, form):
    model = FairSVC(2, alpha=0.01, solver=solver, class_weight=class_weight, tol=1e-9)
    rows = np.arange(600).repeat(COUNTS)
    expected = model.fit(X[rows], Y[rows], GROUPS[rows]).decision_function(X)
    assert_allclose(model.fit(form(X), Y, GROUPS, COUNTS).decision_function(X), expected, atol=1e-6)
    shards = [(form(X[own]), Y[own], COUNTS[own]) for own in np.arange(3)[:, None] == GROUPS]
    assert_allclose(model.fit_shards(shards).decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize("solver", ["lbfgs", "q-fedavg"])
def test_class_weights_are_row_weights(solver):
    least = FairSVC().fit(X, Y, GROUPS, np.where(Y, 1 / Y.mean(), 1 / (1 - Y.mean())))
    model = FairSVC(class_weight="balanced", solver=solver, random_state=0).fit(X, Y, GROUPS)
    assert model.fit_report_.objective == pytest.approx(least.fit_report_.objective, rel=0.02)
    assert model.intercept_ > FairSVC().fit(X, Y, GROUPS).intercept_ + 0.1


def test_groups_without_weight():
    assert FairSVC().fit(X, Y, GROUPS, GROUPS != 1).groups_.tolist() == [0, 2]
    with pytest.raises(ValueError, match="zero weight"):
        FairSVC(class_weight={False: 0, True: 0}).fit(X, Y, GROUPS)
    with pytest.raises(ValueError, match="shard 1 with zero weight"):
        FairSVC(class_weight={2: 0}).fit_shards([(X, GROUPS), (X[:2], [2, 2])])


def test_the_scorer():
    model = FairSVC().fit(X, Y, GROUPS)
    scores = [model.score(X[own], Y[own]) for own in np.arange(3)[:, None] == GROUPS]
    with config_context(enable_metadata_routing=True):
        for scorer, expected in [
            (make_group_scorer(), min(scores)),
            (make_group_scorer(summary="spread"), -np.ptp(scores)),
            (make_group_scorer(zero_one_loss, greater_is_better=False), min(scores) - 1),
        ]:
            assert scorer(model, X, Y, groups=GROUPS.astype(str)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no groups"):
        make_group_scorer()(model, X, Y)
    with pytest.raises(ValueError, match="summary"):
        make_group_scorer(summary="best")


@pytest.mark.parametrize("kind", [GridSearchCV, svmcache.GridSearchCV])
def test_a_search_chooses_q_by_the_worst_group(kind):
    search = kind(FairSVC(), {"q": [0, 5]}, scoring=make_group_scorer(), cv=3, error_score="raise")
    with config_context(enable_metadata_routing=True):
        assert search.fit(X, Y, groups=GROUPS).best_params_ == {"q": 5}


@pytest.mark.parametrize("solver", ["q-fedsgd", "q-fedavg"])
def test_federated_defaults_reach_the_optimum_on_text(solver):
    rows = normalize(sp.random(400, 1500, density=0.02, format="csr", random_state=0))
    data = rows, rows @ np.resize([1, -1], 1500) > 0, np.arange(400) % 3
    report = FairSVC(solver=solver, random_state=0).fit(*data).fit_report_
    assert report.converged and report.objective < 1.05 * FairSVC().fit(*data).fit_report_.objective


@pytest.mark.parametrize("solver", ["q-fedsgd", "q-fedavg"])
@pytest.mark.parametrize(("unit", "rounds"), [(1e5, None), (1, 3)])
def test_a_federated_fit_that_falls_short_says_so(unit, rounds, solver):
    model = FairSVC(solver=solver, rounds=rounds, random_state=0)
    with pytest.warns(ConvergenceWarning, match=solver) as caught:
        assert not model.fit(X * [1, 1, 1, unit], Y, GROUPS).fit_report_.converged
    assert caught[0].filename == __file__


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("loss", "code"), [("squared_hinge", 99999999), ("squared_hinge", -9999999), ("hinge", 99999)]
)
def test_a_code_for_missing_does_not_hide_its_column(loss, code, storage):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 3))
    y = X @ [2, 1, 1] + 0.5 * random.normal(size=1000) > 0
    X[::20, 0], y[::20] = code, code > 0
    model = FairSVC(0, loss=loss).fit(storage(X), y, groups=random.integers(8, size=1000))
    exact = svmcache.LinearSVC(loss=loss, C=1 / (1000 * model.alpha), penalize_intercept=False)
    exact.fit(X, y)
    assert_allclose(model.coef_, exact.coef_, rtol=0.02)
