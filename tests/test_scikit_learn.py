"""scikit-learn's own tests and checks, and the tools that wrap an estimator."""

import matplotlib
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, run_python
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from svmcache import SVC, LinearSVC, LinearSVR

X, Y = load_iris(return_X_y=True)


def test_its_svm_tests():
    modules = [f"sklearn.svm.tests.test_{name}" for name in ("svm", "sparse", "bounds")]
    options = ["-q", "-p", "sklearn_swap", "-p", "no:cacheprovider", "-o", "xfail_strict=true"]
    assert " xfailed" in run_python("-m", "pytest", *options, "--pyargs", *modules)


def expected_failures(estimator):
    failures = {}
    if estimator.gamma == "scale":
        reason = "gamma='scale' ignores weights, as in scikit-learn, whose classes fail this too"
        for form in ("dense", "sparse"):
            failures[f"check_sample_weight_equivalence_on_{form}_data"] = reason
    if type(estimator).__name__ == "NuSVC":
        failures["check_class_weight_classifiers"] = "its weights make nu=0.5 infeasible"
    return failures


@pytest.mark.filterwarnings("ignore:The margin collapsed")  # several checks use random labels
@parametrize_with_checks(
    [*(cls() for cls in ESTIMATORS), SVC(gamma=0.1, tol=1e-6), SVC(probability=True)],
    expected_failed_checks=expected_failures,
    xfail_strict=False,
)
def test_its_estimator_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [
        LinearSVC(),
        LinearSVC(multi_class="crammer_singer", penalize_intercept=False, tol=1e-10),
        LinearSVR(tol=1e-12),
    ]
)
def test_its_estimator_checks_on_the_linear_estimators(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda svc: make_pipeline(StandardScaler(), svc),
        lambda svc: GridSearchCV(svc, {"C": [0.1, 10]}, n_jobs=2),
        lambda svc: BaggingClassifier(svc, random_state=0),
        OneVsRestClassifier,
        lambda svc: CalibratedClassifierCV(svc, ensemble=False),
    ],
)
def test_inside_its_tools(wrap):
    names = np.array(["setosa", "versicolor", "virginica"])[Y]
    ours, theirs = (wrap(cls(tol=1e-6)).fit(X, names) for cls in (SVC, sklearn.svm.SVC))
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_bagging_where_a_draw_misses_a_class():
    rows = np.r_[0:2, 50:150]
    bag = BaggingClassifier(SVC(), 30, max_samples=20, random_state=0).fit(X[rows], Y[rows])
    drawn = [set(Y[rows][sample]) for sample in bag.estimators_samples_]
    assert {1, 2} in drawn
    for member, classes in zip(bag.estimators_, drawn, strict=True):
        assert set(member.predict(X)) <= classes


def test_cross_validation_slices_a_precomputed_kernel():
    scores = cross_val_score(SVC(kernel="precomputed"), X @ X.T, Y)
    assert_allclose(scores, cross_val_score(SVC(kernel="linear"), X, Y))


def test_decision_boundary_display():
    matplotlib.use("Agg")
    ours, theirs = (
        DecisionBoundaryDisplay.from_estimator(cls(tol=1e-6).fit(X[:, :2], Y > 1), X[:, :2])
        for cls in (SVC, sklearn.svm.SVC)
    )
    assert_allclose(ours.response, theirs.response, atol=1e-3)
