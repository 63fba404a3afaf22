"""The optimality oracle passes sound models, and fails damaged ones."""

import numpy as np
import pytest
import race
import sklearn.svm
from optimality import optimality
from race_entrants import Libsvm
from samples import curved

import svmcache

TOL = 1e-4
# The estimator and its number of classes.
FORMULATIONS = [
    ("SVC", 2),
    ("SVC", 4),
    ("NuSVC", 2),
    ("NuSVC", 4),
    ("SVR", 0),
    ("NuSVR", 0),
    ("OneClassSVM", 0),
]
every_formulation = pytest.mark.parametrize(("kind", "classes"), FORMULATIONS)


def problem(classes):
    """Rows and targets away from the origin, so that centring them moves the intercept."""
    X, score, _ = curved(160)
    score = score + 2 * X[:, 0]
    if classes:
        return X + 2, np.argsort(np.argsort(score)) * classes // len(score)
    return X + 2, score + 50


@pytest.fixture(params=["rbf", "linear"])
def fitted(request, kind, classes):
    X, y = problem(classes)
    options = {"nu": 0.8} if kind == "NuSVC" else {}
    return getattr(sklearn.svm, kind)(kernel=request.param, tol=TOL, **options).fit(X, y), X, y


@every_formulation
def test_sound_models_pass(fitted, kind):
    peer, X, y = fitted
    ours = getattr(svmcache, kind)(**peer.get_params()).fit(X, y)
    for model in peer, ours:
        found = optimality(model, X, y)
        assert found.violation <= 1.5 * TOL
        assert found.infeasibility < 1e-9


@every_formulation
@pytest.mark.parametrize("move", [1e6, -1e6, 0.1, -0.1, np.nan])
def test_each_moved_intercept_fails(fitted, move):
    model, X, y = fitted
    sound = model.intercept_
    for moved in np.eye(len(sound), dtype=bool):
        model.intercept_ = np.where(moved, sound + move, sound)
        assert optimality(model, X, y).violation > 10 * TOL


@every_formulation
@pytest.mark.parametrize("intercept_sign", [1, -1])
def test_negated_coefficients_fail(fitted, kind, intercept_sign):
    model, X, y = fitted
    model.dual_coef_, model.intercept_ = -model.dual_coef_, intercept_sign * model.intercept_
    found = optimality(model, X, y)
    assert found.violation > 100 * TOL
    assert kind.endswith("SVR") or found.infeasibility > 0.5


@pytest.mark.parametrize(("kind", "classes"), [("NuSVC", 2), ("NuSVC", 4)])
def test_a_wrongly_rescaled_nu_svc_fails(fitted):
    model, X, y = fitted
    model.dual_coef_, model.intercept_ = 2 * model.dual_coef_, 2 * model.intercept_
    assert optimality(model, X, y).violation > 100 * TOL


def test_any_offset_among_the_boundary_rows_passes():
    X, _ = problem(0)
    model = sklearn.svm.OneClassSVM(tol=0.05, nu=0.2).fit(X)
    violation, intercept = optimality(model, X).violation, model.intercept_
    boundary = model.decision_function(X[model.support_[model.dual_coef_[0] < 1]])
    assert np.ptp(boundary) > 0.01
    for value in boundary:
        model.intercept_ = intercept - value
        assert optimality(model, X).violation == pytest.approx(violation)


@every_formulation
def test_the_race_reads_libsvm_s_signs_and_intercepts(kind, classes):
    pytest.importorskip("libsvm")
    X, y = problem(classes)
    params = race.full_parameters(kind, {"tol": TOL}, X)
    peer = Libsvm(kind, params)
    peer.fit(X, y)
    solution = peer.solution()
    sound = {"solution": solution}
    moved = {"solution": solution._replace(intercept=solution.intercept + 1)}
    for record in sound, moved:
        race.check(record, kind, params, X, y)
    assert sound["violation"] <= 1.5 * TOL
    assert moved["violation"] > 100 * TOL
