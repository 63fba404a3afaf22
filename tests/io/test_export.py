import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from fixtures.stored_models import MODELS
from libsvm_tools import sample
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmcache import SVC, SVR, GridSearchCV, NuSVC, NuSVR, OneClassSVM, to_sklearn

CASES = [(SVC, (0, 1)), (SVC, (4, 2, 9)), (NuSVC, ("b", "a", "c")), (OneClassSVM, None)]
CASES += [(SVR, None), (NuSVR, None)]


def dot(left, right):
    return left @ right.T


def assert_same(model, twin, rows):
    for method in ("predict", "decision_function", "score_samples", "predict_proba"):
        assert hasattr(twin, method) == hasattr(model, method)
        if hasattr(model, method):
            ours, theirs = getattr(model, method)(rows), getattr(twin, method)(rows)
            if ours.dtype.kind != "f":
                assert_array_equal(theirs, ours)
            else:  # scikit-learn stops coupling at a residual of 0.005 / classes
                assert_allclose(theirs, ours, 0, 6e-3 if method == "predict_proba" else 1e-9)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(("kind", "labels"), CASES)
def test_the_twin_predicts_the_same(kind, labels, kernel, form):
    (X, y), (T, _) = sample(labels), sample(labels, seed=1)
    model = kind(kernel=kernel, degree=2, coef0=0.5, gamma=0.05)
    if labels:
        model.set_params(probability=True, random_state=0)
    twin = to_sklearn(model.fit(form(X), y))
    assert type(twin) is getattr(svm, kind.__name__)
    assert_same(model, pickle.loads(pickle.dumps(twin)), form(T))
    assert_array_equal(twin.n_support_, model.n_support_)
    if kernel == "linear":
        assert abs(sp.csr_array(twin.coef_) - sp.csr_array(model.coef_)).max() < 1e-9


@pytest.mark.parametrize(("kind", "labels"), CASES)
def test_precomputed_and_callable_kernels(kind, labels):
    (X, y), (T, _) = sample(labels), sample(labels, 30, seed=1)
    model = kind(kernel="precomputed").fit(dot(X, X), y)
    assert_same(model, to_sklearn(model), dot(T, X))
    model = kind(kernel=dot).fit(X, y)
    assert_same(model, to_sklearn(model), T)


def test_the_twin_follows_the_fit_and_shares_nothing():
    X, y = sample((0, 1))
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = SVC(kernel="poly", C=3).fit(frame, y).set_params(kernel="rbf", degree=5)
    twin = to_sklearn(model)
    assert_same(model, twin, frame)
    assert twin.C == 3 and twin.feature_names_in_.tolist() == list("abcde")
    assert not np.shares_memory(twin.support_vectors_, model.support_vectors_)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_no_support_vectors(form):
    X, y = sample(None)
    model = SVR(epsilon=100).fit(form(X), y)
    assert_same(model, to_sklearn(model), X)


def test_refusals():
    with pytest.raises(NotFittedError):
        to_sklearn(SVC())
    with pytest.raises(TypeError, match="no equivalent"):
        to_sklearn(MODELS["StructuredSVM"]())


def through_onnx(model, rows):
    # skl2onnx can trail a new scikit-learn, and then fails to import.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    runtime = pytest.importorskip("onnxruntime")
    graph = skl2onnx.to_onnx(to_sklearn(model), rows[:1]).SerializeToString()
    return runtime.InferenceSession(graph).run(None, {"X": rows})[0].ravel()


@pytest.mark.filterwarnings("ignore:Attribute `prob:FutureWarning")
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("kind", "labels"), [case for case in CASES if case[0] is not NuSVC])
def test_a_round_through_onnx(kind, labels, form):
    (X, y), T = sample(labels), np.float32(sample(labels, seed=1)[0])
    model = kind().fit(form(X), y)
    assert_allclose(through_onnx(model, T), model.predict(T), 0, 1e-4)


@pytest.mark.filterwarnings("ignore:Attribute `prob:FutureWarning")
def test_a_searched_pipeline_through_onnx():
    (X, y), T = sample((0, 1)), np.float32(sample((0, 1), seed=1)[0])
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 4]}).fit(X, y)
    assert_array_equal(through_onnx(search, T), search.predict(T))


@pytest.mark.parametrize("name", ["MomentumSVC", "MomentumSVR", "FairSVC"])
def test_linear_estimators(name):
    model, T = MODELS[name](), np.float32(sample(None)[0][:, :3])
    twin = to_sklearn(model)
    assert type(twin) is (svm.LinearSVR if name == "MomentumSVR" else svm.LinearSVC)
    assert_same(model, twin, np.float64(T))
    if name != "MomentumSVC":  # whose labels are strings
        assert_allclose(through_onnx(model, T), model.predict(T), 0, 1e-4)
