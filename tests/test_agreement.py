"""Every formulation, kernel, container and instruction set gives scikit-learn's model."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from optimality import optimality
from samples import ESTIMATORS, assert_optimal, curved, dense, problem_for, run_python, values
from sklearn.datasets import load_digits, load_iris

from svmcache import SVC, NuSVC
from svmcache._engine import bridge

SHAPES = {
    "dense": {"n": 300, "d": 5},
    "sparse": {"n": 300, "d": 60, "density": 0.15},
    "very sparse": {"n": 300, "d": 900, "density": 0.012},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "precomputed"])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_same_model_as_scikit_learn(cls, kernel, shape):
    X, y = problem_for(cls, **SHAPES[shape])
    X, y, new = abs(X[:250]) + X[:250] / 2, y[:250], X[250:]
    weights = np.random.RandomState(0).uniform(0.5, 2, 250)
    params = {"kernel": kernel, "coef0": -1.0 if kernel == "sigmoid" else 1.0, "tol": 1e-5}
    if cls is NuSVC:
        params["nu"] = 0.8
    if kernel == "precomputed":
        X, new = (1 + X @ X.T / 5) ** 2, (1 + new @ X.T / 5) ** 2
    model = cls(**params).fit(X, y, weights)
    found = assert_optimal(model, X, y, weights)
    assert model.fit_report_.objective == pytest.approx(found.objective, rel=1e-5, abs=1e-6)
    assert model.fit_report_.violation == pytest.approx(found.violation, abs=model.tol / 2)
    if kernel != "precomputed":
        on_csr = cls(**params).fit(sp.csr_array(X), y, weights)
        assert_array_equal(dense(on_csr.dual_coef_), model.dual_coef_)
        assert_allclose(values(on_csr, sp.csr_array(new)), values(model, new), atol=1e-11)
    if kernel != "sigmoid":  # not convex, so it may have several optima
        peer = getattr(sklearn.svm, cls.__name__)(**params).fit(X, y, weights)
        assert found.objective == pytest.approx(
            optimality(peer, X, y, weights).objective, 1e-5, 1e-6
        )
        assert_allclose(values(model, new), values(peer, new), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize(("d", "density"), [(3, 1), (70, 1), (150, 0.1), (4000, 0.004)])
def test_larger_problems_in_float32(cls, d, density):
    X, y = problem_for(cls, 1500, d, density=density)
    model = cls(cache_size=1).fit(X, y)
    assert_optimal(model, X, y)
    exact = cls(precision="float64", shrinking=False).fit(X, y)
    assert model.fit_report_.objective == pytest.approx(exact.fit_report_.objective, rel=1e-4)


@pytest.mark.parametrize("cls", [SVC, NuSVC])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_multiclass_attributes(cls, kernel):
    X, y = load_digits(return_X_y=True)
    X, y, new = X[:400] / 16, y[:400], X[400:700] / 16
    params = {"kernel": kernel, "tol": 1e-8}
    model = cls(**params).fit(X, y)
    peer = getattr(sklearn.svm, cls.__name__)(**params).fit(X, y)
    for name in (
        "classes_",
        "support_",
        "n_support_",
        "support_vectors_",
        "shape_fit_",
        "class_weight_",
    ):
        assert_array_equal(getattr(model, name), getattr(peer, name))
    for name in ("dual_coef_", "intercept_") + ("coef_",) * (kernel == "linear"):
        assert_allclose(getattr(model, name), getattr(peer, name), atol=1e-4)
    assert (model.support_.dtype, model.n_iter_.shape) == (peer.support_.dtype, (45,))
    for shape, break_ties in (("ovo", False), ("ovr", False), ("ovr", True)):
        for each in (model, peer):
            each.set_params(decision_function_shape=shape, break_ties=break_ties)
        assert_allclose(model.decision_function(new), peer.decision_function(new), atol=1e-4)
        assert_array_equal(model.predict(new), peer.predict(new))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_parameters_are_scikit_learns_and_five_more(cls):
    ours, theirs = cls().get_params(), getattr(sklearn.svm, cls.__name__)().get_params()
    theirs.update({"probability": False} if "probability" in theirs else {})
    added = {"n_jobs": None, "precision": "auto", "working_set_size": "auto"}
    assert ours == {**theirs, **added, "max_time": None, "warm_start": False}


def test_fit_report():
    model = SVC(working_set_size=2).fit(*load_iris(return_X_y=True))
    report = model.fit_report_
    assert report.n_iter == model.n_iter_.sum()
    assert report.cache_hits + report.cache_misses == 2 * report.n_iter
    assert report.kernel_evaluations == 100 * report.cache_misses
    assert 0 < report.violation <= model.tol
    assert report.seconds > 0
    assert len(report) == 8


def test_cache_saves_kernel_evaluations_and_changes_nothing():
    X, _, y = curved(1200, 150)
    large, small = (SVC(C=10, cache_size=size, shrinking=False).fit(X, y) for size in (200, 0.1))
    assert large.fit_report_.kernel_evaluations < 0.6 * small.fit_report_.kernel_evaluations
    assert_optimal(small, X, y)


@pytest.mark.slow
@pytest.mark.parametrize("isa", bridge.ISA_NAMES[: bridge.ISA_NAMES.index(bridge.ISA)])
def test_lower_instruction_sets(isa):
    assert (
        run_python("-c", "from svmcache._engine.bridge import ISA; print(ISA)", SVMCACHE_ISA=isa)
        == isa + "\n"
    )
    files = [__file__, __file__.replace("agreement", "prediction")]
    chosen = ["-k", "not lower_instruction_sets", "-p", "no:cacheprovider"]
    assert " passed" in run_python("-m", "pytest", "-q", *files, *chosen, SVMCACHE_ISA=isa)


def test_takes_scikit_learns_own_parameters():
    model = SVC(**sklearn.svm.SVC().get_params()).fit(*load_iris(return_X_y=True))
    assert not hasattr(model, "predict_proba")
    assert model.probA_.size == 0
