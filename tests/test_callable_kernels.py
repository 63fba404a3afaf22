"""A kernel given as a function: on any sequence, in blocks, and free to raise."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from optimality import optimality
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

from svmcache import SVC, SVR, GridSearchCV, NuSVC, NuSVR, OneClassSVM

X, y = make_classification(300, 5, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
RANDOM = np.random.RandomState(0)
WORDS = ["".join(RANDOM.choice(list("acgt"), RANDOM.randint(4, 12))) for _ in range(200)]
RICH = np.array([word.count("a") > word.count("t") for word in WORDS])


def letter_kernel(A, B):
    left, right = ([[word.count(letter) for letter in "acgt"] for word in S] for S in (A, B))
    return np.inner(left, right)


class Spy:
    """An RBF kernel that notes its blocks' shapes, and raises `error` on call number `fatal`."""

    def __init__(self, fatal=None, error=None):
        self.shapes, self.threads, self.fatal, self.error = [], set(), fatal, error

    def __call__(self, A, B):
        self.shapes.append((len(A), len(B)))
        self.threads.add(threading.get_ident())
        if len(self.shapes) == self.fatal:
            raise self.error
        return np.exp(0.4 * A @ B.T - 0.2 * (A * A).sum(1)[:, None] - 0.2 * (B * B).sum(1))

    def values(self):
        return sum(rows * columns for rows, columns in self.shapes)


def decisions(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize("params", [{}, {"working_set_size": 2}, {"cache_size": 0.01}])
def test_matches_the_named_kernel(kind, params):
    weights = np.arange(300) % 3
    called = kind(kernel=Spy(), tol=1e-6, **params).fit(X, y, weights)
    named = kind(gamma=0.2, tol=1e-6).fit(X, y, weights)
    np.testing.assert_allclose(decisions(called, X + 0.1), decisions(named, X + 0.1), atol=1e-3)
    assert optimality(called, X, y, weights).violation <= 1e-6


@pytest.mark.parametrize(
    "container",
    [
        list,
        tuple,
        np.array,
        lambda w: np.array(w, object),
        lambda w: pd.Series(w, range(len(w), 0, -1)),
    ],
)
def test_strings_in_any_sequence(container):
    model = SVC(kernel=letter_kernel, probability=True).fit(container(WORDS), RICH)
    assert list(model.predict(container(["aaaac", "ttttg"]))) == [True, False]
    assert model.predict_proba(container(["aaaac"]))[0, 1] > 0.9
    assert list(model.support_vectors_) == [WORDS[row] for row in model.support_]


@pytest.mark.parametrize("sample", [list, lambda word: {"word": word}])
def test_ragged_lists_and_dicts_arrive_as_they_are(sample):
    def kernel(A, B):
        assert {type(each) for each in [*A, *B]} == {type(sample(""))}
        return letter_kernel(*([s["word"] if type(s) is dict else s for s in S] for S in (A, B)))

    samples = [sample(word) for word in WORDS]
    assert SVC(kernel=kernel).fit(samples, RICH).score(samples, RICH) == 1


@pytest.mark.parametrize("convert", [sp.csr_array, sp.coo_matrix, pd.DataFrame, np.float32])
def test_kinds_of_matrix(convert):
    model = SVC(kernel=rbf_kernel).fit(convert(X), y)
    assert (model.predict(convert(X)) == SVC(gamma="auto").fit(X, y).predict(X)).mean() > 0.99


def test_a_sparse_block_is_accepted():
    rows = sp.csr_array(X)
    model = SVC(kernel=lambda A, B: A @ B.T).fit(rows, y)
    assert (model.predict(rows) == SVC(kernel="linear").fit(X, y).predict(X)).mean() > 0.99


def test_blocks_are_small_cached_and_asked_for_on_the_calling_thread():
    rows, labels = make_classification(4000, 5, flip_y=0.02, random_state=0)
    kernel = Spy()
    model = SVC(kernel=kernel, C=10, cache_size=100, n_jobs=2).fit(rows, labels)
    assert max(a * b for a, b in kernel.shapes) <= 4000**2 / 8
    assert kernel.values() < 4000**2 and len(kernel.shapes) < 2000
    assert model.fit_report_.cache_hits > 0
    assert kernel.threads == {threading.get_ident()}


@pytest.mark.parametrize("options", [{}, {"probability": True}])
def test_a_matrix_that_fits_the_cache_is_asked_for_once(options):
    kernel = Spy()
    SVC(kernel=kernel, **options).fit(X, y)
    assert kernel.shapes == [(300, 300), (3, 2)]  # the second shows that the batch does not matter


def centred_on_its_batch(A, B):
    return (A - A.mean(axis=0)) @ (B - B.mean(axis=0)).T


def test_a_kernel_that_depends_on_its_batch():
    ours, theirs = (
        kind(kernel=centred_on_its_batch, tol=1e-6).fit(X + 3, y) for kind in (SVC, sklearn.svm.SVC)
    )
    for model in (ours, pickle.loads(pickle.dumps(ours))):
        np.testing.assert_allclose(
            model.decision_function(X[:40]), theirs.decision_function(X[:40]), atol=1e-3
        )
    with pytest.raises(
        ValueError, match=r"depends on the samples passed with them.*cache_size to 1"
    ):
        SVC(kernel=centred_on_its_batch, cache_size=0.1).fit(X + 3, y)


@pytest.mark.filterwarnings("ignore:The kernel is noisy")
@pytest.mark.parametrize("cache_size", [0.3, 200])
@pytest.mark.parametrize("noise", [1e-7, 1e-3, 1e-2])
def test_a_noisy_kernel_is_fitted(noise, cache_size):
    random = np.random.RandomState(0)

    def kernel(A, B):
        return rbf_kernel(A, B) + noise * random.randn(len(A), len(B))

    model = SVC(kernel=kernel, cache_size=cache_size, tol=max(noise, 1e-3) * 30).fit(X, y)
    assert model.to_model().samples is None
    assert (model.predict(X) == SVC(gamma=0.2).fit(X, y).predict(X)).mean() > 0.95


def test_prediction_needs_the_support_vectors_alone():
    rows = X.copy()
    model = SVC(kernel=Spy()).fit(rows, y)
    expected = model.decision_function(X)
    rows[:] = np.nan
    model.kernel.shapes.clear()
    np.testing.assert_array_equal(model.decision_function(X), expected)
    assert model.kernel.values() == len(X) * len(model.support_) < len(X) ** 2


def test_a_model_without_support_vectors():
    model = SVR(kernel=Spy(), epsilon=10).fit(X, y)
    assert len(model.support_) == 0 and np.ptp(model.predict(X)) == 0


@pytest.mark.parametrize(
    "error", [KeyError("mine"), KeyboardInterrupt(), StopIteration(), MemoryError()]
)
def test_an_exception_comes_back_intact_from_any_call(error):
    model = SVC(kernel=Spy(), probability=True, random_state=0).fit(X, y)
    calls, expected = len(model.kernel.shapes), model.predict_proba(X)
    for fatal in (1, 2, calls // 2, calls):
        with pytest.raises(type(error)) as caught:
            model.set_params(kernel=Spy(fatal, error)).fit(X, y)
        assert caught.value is error and caught.traceback[-1].name == "__call__"
        assert len(model.kernel.shapes) == fatal
        np.testing.assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda A, B: 1.0, "shape"),
        (lambda A, B: None, "shape"),
        (lambda A, B: (A @ B.T)[:, :-1], "shape"),
        (lambda A, B: A @ B.T * np.nan, "NaN"),
        (lambda A, B: A @ B.T + A[:, :1], "symmetric"),
    ],
)
def test_a_wrong_block_is_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel=kernel).fit(X, y)


@pytest.mark.parametrize(
    ("samples", "labels"), [([], []), ("acgt", [0, 1, 0, 1]), (WORDS, RICH[1:])]
)
def test_wrong_samples_are_refused(samples, labels):
    with pytest.raises(ValueError, match="sample"):
        SVC(kernel=letter_kernel).fit(samples, labels)


def test_a_kernel_may_itself_use_a_model():
    inner = SVR().fit(X, y)
    model = SVC(kernel=lambda A, B: np.outer(inner.predict(A), inner.predict(B))).fit(X, y)
    assert model.score(X, y) > 0.6


def test_pickle_cross_validation_and_search_on_strings():
    model = SVC(kernel=letter_kernel)
    assert cross_val_score(model, WORDS, RICH, cv=3).min() > 0.95
    search = GridSearchCV(model, {"C": [1e-4, 1]}, cv=3).fit(WORDS, RICH)
    assert pickle.loads(pickle.dumps(search)).score(WORDS, RICH) == 1
