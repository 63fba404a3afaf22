"""The estimators pass for scikit-learn's, and can stand in its place."""

import inspect
import pickle
import re
import warnings

import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, problem_for, run_python, values
from sklearn.svm import _base

import svmcache

ORIGINALS = {name: getattr(sklearn.svm, name) for name in sklearn.svm.__all__}
SEARCHES = [svmcache.GridSearchCV, svmcache.RandomizedSearchCV]
every_kind = pytest.mark.parametrize("kind", ESTIMATORS)


@pytest.fixture
def patched():
    svmcache.patch_sklearn()
    yield
    svmcache.unpatch_sklearn()


@every_kind
@pytest.mark.filterwarnings("error")
def test_a_subclass_without_the_solver_or_its_deprecations(kind, monkeypatch):
    monkeypatch.delattr(_base, "libsvm")
    monkeypatch.delattr(_base, "libsvm_sparse")
    X, y = problem_for(kind)
    model = kind(kernel="linear", **({"probability": True} if "SVC" in kind.__name__ else {}))
    assert isinstance(model, ORIGINALS[kind.__name__])
    assert not any(hasattr(model, name) for name in ("n_support_", "probA_", "coef_"))
    model.fit(X + 3 + y[:, None], y)
    for name in set(dir(ORIGINALS[kind.__name__])) - {"fit", "fit_predict"}:
        if name.startswith(("predict", "decision_function", "score_samples")):
            assert len(getattr(model, name)(X)) == len(X)
        elif not name.startswith("_"):
            assert getattr(model, name) is not None


def test_patching_replaces_the_shared_names_and_can_be_undone():
    svmcache.unpatch_sklearn()
    try:
        svmcache.patch_sklearn()
        svmcache.patch_sklearn()
        for name, original in ORIGINALS.items():
            expected = getattr(svmcache, name) if name in svmcache.__all__ else original
            assert getattr(sklearn.svm, name) is expected
    finally:
        svmcache.unpatch_sklearn()
    assert all(getattr(sklearn.svm, name) is kind for name, kind in ORIGINALS.items())


@every_kind
def test_storage_and_conversion_while_patched(kind, patched, tmp_path):
    X, y = problem_for(kind)
    ours = getattr(sklearn.svm, kind.__name__)().fit(X, y)
    theirs = pickle.loads(pickle.dumps(svmcache.to_sklearn(ours)))
    assert type(theirs) is ORIGINALS[kind.__name__]
    svmcache.save(ours, tmp_path / "saved")
    copies = svmcache.load(tmp_path / "saved"), pickle.loads(pickle.dumps(ours))
    for again in (*copies, svmcache.from_sklearn(theirs)):
        assert type(again) is kind
        assert_array_equal(values(again, X), values(ours, X))
    assert_allclose(values(theirs, X), values(ours, X), atol=1e-9)


def test_modules_first_imported_while_patched():
    script = """
import svmcache
svmcache.patch_sklearn()
from svmcache.momentum import MomentumSVC
for model in (svmcache.SVC(), MomentumSVC()):
    print(type(svmcache.to_sklearn(model.fit([[0], [1]], [0, 1]))).__module__)
"""
    assert run_python("-c", script).split() == ["sklearn.svm._classes"] * 2


def test_a_subclass_written_for_scikit_learn(patched):
    class Scaled(sklearn.svm.SVC):
        def __init__(self, factor=2):
            super().__init__(C=factor, gamma="auto")
            self.factor = factor

        def fit(self, X, y):
            return super().fit(X * self.factor, y)

    X, y = problem_for(svmcache.SVC)
    expected = svmcache.SVC(C=2, gamma="auto").fit(2 * X, y)
    assert_array_equal(Scaled().fit(X, y).dual_coef_, expected.dual_coef_)


@every_kind
def test_a_warning_points_at_the_caller(kind):
    with warnings.catch_warnings(record=True, action="always") as caught:
        kind(max_iter=1).fit(*problem_for(kind))
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("kind", ESTIMATORS + SEARCHES)
def test_source_and_docstring(kind):
    assert f"class {kind.__name__}(" in inspect.getsource(kind)
    parameters, attributes = (
        set(", ".join(re.findall(r"^(\w+(?:, \w+)*)(?: : |$)", part, re.M)).split(", "))
        for part in re.split(r"(?:Parameters|Attributes|Examples)\n-+", kind.__doc__)[1:3]
    )
    assert parameters == inspect.signature(kind).parameters.keys()
    model = kind(svmcache.SVC(), {"C": range(1, 11)}, cv=2) if kind in SEARCHES else kind()
    fitted = {name for name in vars(model.fit(*problem_for(kind, 30))) if name.endswith("_")}
    assert fitted <= attributes
