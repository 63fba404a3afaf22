"""from_sklearn keeps a model's answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmcache
from svmcache import from_sklearn

X, y = make_classification(120, 5, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
NEW = X[::-1, ::-1] * 0.9
WORDS = np.array(["b", "c", "a"])[y]
CASES = [("SVC", y > 0), ("SVC", WORDS), ("NuSVC", y), ("SVR", y), ("NuSVR", y), ("OneClassSVM", y)]


def assert_same(ours, theirs, rows=NEW):
    for method in ("predict", "decision_function", "score_samples"):
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(theirs, method):
            found, expected = getattr(ours, method)(rows), getattr(theirs, method)(rows)
            if expected.dtype.kind == "f":
                assert_allclose(found, expected, 1e-9, 1e-9)
            else:
                assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("name", "labels"), CASES)
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_every_kind(name, labels, kernel, container, tmp_path):
    theirs = getattr(svm, name)(kernel=kernel, coef0=0.5, degree=2).fit(container(X), labels)
    ours = from_sklearn(theirs)
    assert type(ours) is getattr(svmcache, name)
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.n_iter_, theirs.n_iter_)
    svmcache.save(ours, tmp_path / "saved")
    for model in (ours, svmcache.load(tmp_path / "saved"), svmcache.to_sklearn(ours)):
        assert_same(model, theirs, container(NEW))


@pytest.mark.parametrize(("name", "labels"), CASES)
def test_precomputed_and_callable_kernels(name, labels):
    def centred(A, B):  # its values depend on the whole of B
        return (A - B.mean(0)) @ (B - B.mean(0)).T

    theirs = getattr(svm, name)(kernel="precomputed").fit(laplacian_kernel(X), labels)
    assert_same(from_sklearn(theirs), theirs, laplacian_kernel(NEW, X))
    theirs = getattr(svm, name)(kernel=centred).fit(X, labels)
    assert_same(from_sklearn(theirs), theirs)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("labels", [y, y > 0])
def test_probabilities(labels):
    if "probability" not in svm.SVC().get_params():
        pytest.skip("this scikit-learn has no probability=True")
    theirs = svm.SVC(probability=True, random_state=0).fit(X, labels)
    # For two classes scikit-learn iterates towards the sigmoid, and stops short of it.
    tolerance = 1e-9 if labels is y else 0.006
    assert_allclose(
        from_sklearn(theirs).predict_proba(NEW), theirs.predict_proba(NEW), 0, tolerance
    )
    assert from_sklearn(svm.SVC().fit(X, labels)).probability is False


@pytest.mark.parametrize("options", [{"break_ties": True}, {"decision_function_shape": "ovo"}])
def test_parameters_names_and_requests_carry_over(options):
    frame = pd.DataFrame(X, columns=list("abcde"))
    with config_context(enable_metadata_routing=True):
        theirs = svm.SVC(C=3, class_weight={0: 2}, **options).set_fit_request(sample_weight="w")
    ours = from_sklearn(theirs.fit(frame, y))
    assert_same(ours, theirs, frame)
    assert (ours.C, ours.gamma, ours.class_weight) == (3, "scale", {0: 2})
    assert ours.get_metadata_routing().fit.requests == {"sample_weight": "w"}
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(frame.iloc[:, ::-1])
    assert clone(ours).fit(frame, y).fit_report_.status == "converged"


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_a_model_without_support_vectors(container):
    ours = from_sklearn(theirs := svm.SVR(epsilon=10).fit(container(X), y))
    assert_array_equal(ours.predict(container(NEW)), np.full(len(NEW), theirs.intercept_))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda svc: make_pipeline(StandardScaler(), svc),
        lambda svc: GridSearchCV(svc, {"C": [1, 4]}, cv=2),
        lambda svc: CalibratedClassifierCV(svc, cv=2),
        OneVsRestClassifier,
    ],
)
def test_containers_keep_their_type_and_the_original_is_untouched(wrap):
    theirs = wrap(svm.SVC()).fit(X, WORDS)
    before = pickle.dumps(theirs)
    ours = from_sklearn(theirs)
    assert type(ours) is type(theirs) and b"sklearn.svm" not in pickle.dumps(ours)
    assert pickle.dumps(theirs) == before
    assert_same(ours, theirs)


def test_the_original_stays_writable_and_apart():
    ours = from_sklearn(theirs := svm.SVR().fit(X, y))
    expected = ours.predict(NEW)
    theirs.support_vectors_ *= 2
    theirs.dual_coef_ *= 2
    assert_array_equal(ours.predict(NEW), expected)


def test_what_cannot_be_converted_is_refused():
    class Mine(svm.SVC):
        pass

    for model in (Ridge(), Mine().fit(X, y), make_pipeline(Mine()), "model.pickle"):
        with pytest.raises(TypeError, match="holds nothing that from_sklearn converts"):
            from_sklearn(model)
    assert_same(from_sklearn(ours := svmcache.SVC().fit(X, y)), ours)


def test_a_model_that_lost_a_class_to_zero_weights_is_refused():
    theirs = svm.SVC().fit(X, y, sample_weight=y > 0)
    with pytest.raises(ValueError, match="n_support_"):
        from_sklearn(theirs)
