import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from fixtures.stored_models import MODELS
from libsvm_tools import sample
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from svmcache import (
    SVC,
    SVR,
    GridSearchCV,
    NuSVC,
    NuSVR,
    OneClassSVM,
    to_sklearn,
    write_libsvm_model,
)
from svmcache.momentum import MomentumSVC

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
    if kind is OneClassSVM:  # whose linear form needs rows away from the origin
        X, T = X + 2, T + 2
    twin = to_sklearn(model.fit(form(X), y))
    assert type(twin) is getattr(svm, kind.__name__)
    assert_same(model, pickle.loads(pickle.dumps(twin)), form(T))
    assert_array_equal(twin.n_support_, model.n_support_)
    if kernel == "linear":
        assert abs(sp.csr_array(twin.coef_) - sp.csr_array(model.coef_)).max() < 1e-9


@pytest.mark.parametrize(("kind", "labels"), CASES)
def test_precomputed_and_callable_kernels(kind, labels):
    (X, y), (T, _) = sample(labels), sample(labels, 30, seed=1)
    X, T = X + 2, T + 2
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


class FitsOnHalf(Pipeline):
    def fit(self, X, y):
        return super().fit(X[::2], y[::2])


CONTAINERS = [
    FitsOnHalf([("svc", SVC())]),
    CalibratedClassifierCV(SVC(), cv=2),
    OneVsRestClassifier(NuSVC()),
    OneVsRestClassifier(GridSearchCV(SVC(), {"C": [1, 4]}, cv=2)),
    RFE(SVC(kernel="linear"), n_features_to_select=3),
    BaggingClassifier(SVC(), n_estimators=3, random_state=0),
    VotingClassifier([("a", SVC()), ("b", MomentumSVC(random_state=0)), ("c", svm.SVC())]),
    StackingClassifier([("a", SVC())], final_estimator=SVC(), cv=2),
]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("container", CONTAINERS, ids=lambda each: type(each).__name__)
def test_a_container_keeps_its_type_and_nothing_of_svmcache(container, nested):
    (X, y), (T, _) = sample((4, 2, 9)), sample((4, 2, 9), seed=1)
    model = clone(make_pipeline(StandardScaler(), container) if nested else container)
    assert b"svmcache" not in pickle.dumps(to_sklearn(model))
    twin = to_sklearn(model.fit(X, y))
    assert type(twin[-1] if nested else twin) is type(container)
    assert b"svmcache" not in pickle.dumps(twin) and b"svmcache" in pickle.dumps(model)
    assert_same(model, twin, T)
    assert clone(twin).fit(X, y).score(X, y) > 0.6


def test_imbalanced_learn_s_pipeline():
    imblearn = pytest.importorskip("imblearn", exc_type=ImportError)
    X, y = sample((0, 1))
    sampler = imblearn.under_sampling.RandomUnderSampler(random_state=0)
    model = imblearn.pipeline.make_pipeline(sampler, SVC()).fit(X, y)
    twin = to_sklearn(model)
    assert type(twin) is type(model) and b"svmcache" not in pickle.dumps(twin)
    assert_same(model, twin, X)


def test_lambdas_and_metadata_requests_are_kept():
    X, y = sample((0, 1))
    with config_context(enable_metadata_routing=True):
        last = SVC().set_fit_request(sample_weight="w")
    model = make_pipeline(FunctionTransformer(lambda rows: 2 * rows), last).fit(X, y)
    twin = to_sklearn(model)
    assert_same(model, twin, X)
    assert twin[-1].get_metadata_routing().fit.requests == {"sample_weight": "w"}


def test_a_subclass_that_predicts_its_own_way_is_refused():
    class Inverted(SVC):
        def predict(self, X):
            return 1 - super().predict(X)

    with pytest.raises(TypeError, match="Inverted, which has its own predict"):
        to_sklearn(make_pipeline(Inverted()).fit(*sample((0, 1))))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("kind", "labels"), [case for case in CASES if case[0] is not OneClassSVM])
def test_rows_far_from_the_origin(kind, labels, kernel, form):
    (X, y), T = sample(labels), form(sample(labels, seed=1)[0] + 1e8)
    model = kind(kernel=kernel, gamma=0.2).fit(form(X + 1e8), y)
    twin = to_sklearn(model)
    if labels:
        assert_array_equal(twin.predict(T), model.predict(T))
    else:
        assert_allclose(twin.predict(T), model.predict(T), 0, 1e-6)


def test_tiny_targets_beside_amounts_of_money():
    random = np.random.default_rng(0)
    X = random.lognormal(6, 2, (300, 10))
    y = 1e-4 * (X / X.std(axis=0)) @ random.normal(size=10) + 1e-4 * random.normal(size=300)
    model = NuSVR(kernel="linear").fit(X, y)
    assert_allclose(to_sklearn(model).predict(X), model.predict(X), 0, 2e-3 * y.std())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_polynomial_that_rounding_swamps_is_refused(tmp_path):
    X, y = sample((0, 1))
    model = NuSVC(kernel="poly", degree=1, gamma=1, max_iter=1000).fit(X + 1e8, y)
    for export in (to_sklearn, lambda model: write_libsvm_model(model, tmp_path / "model")):
        with pytest.raises(ValueError, match="Centre and scale"):
            export(model)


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


def test_a_kernel_that_scikit_learn_lacks_is_refused():
    with pytest.raises(ValueError, match="no laplacian kernel"):
        to_sklearn(make_pipeline(SVC(kernel="laplacian")))
