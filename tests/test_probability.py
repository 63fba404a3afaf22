"""probability=True: calibrated, reproducible, and without effect on the model."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from workloads import WORKLOADS

from svmcache import SVC, NuSVC
from svmcache._engine import core
from svmcache._engine.model import class_pairs
from svmcache._engine.temperature import sample_rows, sharpening

X, y = make_classification(400, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
both_kinds = pytest.mark.parametrize("kind", [SVC, NuSVC])
both_sizes = pytest.mark.parametrize("labels", [y, y == 0], ids=["three", "two"])


def fitted(kind=SVC, X=X, y=y, weights=None, **params):
    return kind(**{"probability": True, "random_state": 0} | params).fit(X, y, weights)


def assert_distributions(P, n_classes):
    assert P.shape[1] == n_classes and (P > 0).all()
    np.testing.assert_allclose(P.sum(axis=1), 1)


SETS = {
    "iris": load_iris(return_X_y=True),
    "digits": tuple(part[:400] for part in load_digits(return_X_y=True)),
    "noisy": make_classification(800, 10, flip_y=0.2, random_state=0),
    "uneven": make_classification(800, 10, weights=[0.93], random_state=0),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("data", SETS)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("SVC", {}),
        ("SVC", {"C": 0.01}),
        ("SVC", {"C": 100}),
        ("SVC", {"gamma": 3}),
        ("SVC", {"gamma": 1e-3}),
        ("SVC", {"class_weight": "balanced"}),
        ("NuSVC", {"nu": 0.1}),
    ],
)
def test_log_loss_is_as_good_as_scikit_learn_s(data, name, params):
    peer = getattr(sklearn.svm, name)
    if "probability" not in peer().get_params():
        pytest.skip("this scikit-learn has no probability=True")
    splits = [train_test_split(*SETS[data], test_size=0.5, random_state=k) for k in range(3)]
    ours, theirs = (
        np.mean(
            [
                log_loss(truth, fitted(kind, A, b, **params).predict_proba(B))
                for A, B, b, truth in splits
            ]
        )
        for kind in ({"SVC": SVC, "NuSVC": NuSVC}[name], peer)
    )
    assert ours <= 1.05 * theirs + 0.01


def many_classes(n_classes, rows_each, spread):
    random = np.random.RandomState(1)
    labels = np.arange(n_classes * rows_each + 400) % n_classes
    rows = random.randn(n_classes, 20)[labels] + spread * random.randn(len(labels), 20)
    return rows[400:], rows[:400], labels[400:], labels[:400]


@pytest.mark.parametrize(("n_classes", "rows_each"), [(12, 30), (77, 10)])
def test_many_classes_are_as_confident_as_they_are_right(n_classes, rows_each):
    A, B, b, truth = many_classes(n_classes, rows_each, 0.95)
    P = fitted(SVC, A, b).predict_proba(B)
    assert_distributions(P, n_classes)
    assert abs(P.max(axis=1).mean() - np.mean(P.argmax(axis=1) == truth)) < 0.05


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_letter_s_log_loss_is_well_under_scikit_learn_s(public_data):
    if "probability" not in sklearn.svm.SVC().get_params():
        pytest.skip("this scikit-learn has no probability=True")
    rows, labels = WORKLOADS["letter"].load(public_data)
    ours, theirs = (
        log_loss(labels[-3000:], model.predict_proba(rows[-3000:]))
        for model in (
            fitted(kind, rows[:3000], labels[:3000], C=10) for kind in (SVC, sklearn.svm.SVC)
        )
    )
    assert ours <= 0.85 * theirs


@pytest.mark.parametrize("blur", [1, 1.5, 3])
def test_the_temperature_undoes_a_known_blur(blur):
    random = np.random.RandomState(0)
    scores, (first, second) = 2 * random.randn(4000, 5), class_pairs(5)
    labels = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)  # drawn from the softmax
    logits = np.ascontiguousarray(scores[:, second] - scores[:, first]) / blur
    assert sharpening(logits, labels, np.ones(5, bool), 1) == pytest.approx(blur, rel=0.07)


def test_the_temperature_needs_few_rows_where_the_pairs_are_many():
    rows, labels = np.arange(1, 9000), np.arange(9000) % 3
    assert np.ptp(np.bincount(labels[sample_rows(rows, labels, 3)])) <= 1
    assert len(np.unique(sample_rows(rows, labels, 45_000))) * 45_000 <= 2**21


def test_recovers_known_probabilities():
    random = np.random.RandomState(0)
    rows = random.randn(4000, 2)
    truth = 1 / (1 + np.exp(1 - 2 * rows[:, 0]))
    model = fitted(SVC, rows, random.rand(4000) < truth, kernel="linear")
    assert abs(model.predict_proba(rows)[:, 1] - truth).mean() < 0.02


@pytest.mark.parametrize(
    "params", [{"C": 100, "gamma": 5}, {"C": 1e-4}, {"C": 100, "max_iter": 150}]
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_noise_gives_no_confidence(params):
    noise = np.random.RandomState(0).rand(400) < 0.4
    P = fitted(SVC, X, noise, **params).predict_proba(X + 0.3)[:, 1]
    assert abs(P - noise.mean()).mean() < 0.06


@pytest.mark.parametrize("data", ["iris", "digits"])
@pytest.mark.parametrize("C", [1e-4, 0.01])
def test_a_small_C_keeps_what_the_decision_values_know(data, C):
    # Every coefficient is at its bound, and each fold's intercept is at a margin of its own.
    A, B, b, truth = train_test_split(*SETS[data], test_size=0.5, random_state=0)
    assert log_loss(truth, fitted(SVC, A, b, C=C).predict_proba(B)) < 0.6


@pytest.mark.parametrize("rows", ["counts", "mostly empty"])
def test_rare_labels_of_pure_noise_get_about_their_share(rows):
    # The weight vector is nearly zero, so most values differ by the solver's tolerance alone.
    for seed in range(60):
        random = np.random.RandomState(seed)
        A = random.poisson(1, (150, 1)) * 1.0
        if rows == "mostly empty":
            A = random.randn(150, 11) * (random.rand(150, 1) < 0.05)
        labels = np.arange(150) < 8
        P = fitted(SVC, A, labels, random.choice([1, 1, 10], 150)).predict_proba(A)[:, 1]
        assert abs(np.median(P) - labels.mean()) < 0.1


def test_large_values_that_point_the_wrong_way_leave_the_prior():
    values = 1000 * np.array([-1.0, -2, 1, 2])  # the first class's rows come first
    slope, offset = np.ravel(core.fit_sigmoids(values, np.array([0, 2, 4]), 1, 1))
    assert -0.01 < 2000 * slope < 0 and offset == 0


@both_kinds
@both_sizes
def test_the_model_and_its_predictions_do_not_change(kind, labels):
    model, plain = fitted(kind, X, labels), kind().fit(X, labels)
    np.testing.assert_array_equal(model.decision_function(X), plain.decision_function(X))
    np.testing.assert_array_equal(model.predict(X), plain.predict(X))
    P = model.predict_proba(X)
    assert_distributions(P, len(model.classes_))
    assert (model.classes_[P.argmax(axis=1)] == model.predict(X)).mean() > 0.9
    np.testing.assert_allclose(model.predict_log_proba(X), np.log(P))


@both_kinds
def test_random_state_alone_decides(kind):
    P = fitted(kind).predict_proba(X)
    for params in ({"n_jobs": 1}, {"n_jobs": 3}, {"random_state": np.random.RandomState(0)}):
        np.testing.assert_array_equal(fitted(kind, **params).predict_proba(X), P)
    assert not np.array_equal(fitted(kind, random_state=1).predict_proba(X), P)


def test_two_classes_follow_libsvm_s_sigmoid():
    model = fitted(SVC, X, y == 0)
    first = 1 / (1 + np.exp(-model.probA_ * model.decision_function(X) + model.probB_))
    np.testing.assert_allclose(model.predict_proba(X)[:, 0], first, atol=1e-7)


@both_sizes
def test_every_way_to_give_the_kernel_agrees(labels):
    P = fitted(SVC, X, labels, gamma=1 / 6).predict_proba(X)
    for rows, kernel in [(sp.csr_array(X), "rbf"), (rbf_kernel(X), "precomputed"), (X, rbf_kernel)]:
        model = fitted(SVC, rows, labels, kernel=kernel, gamma=1 / 6)
        np.testing.assert_allclose(model.predict_proba(rows), P, atol=0.01)


def test_rows_of_weight_zero_take_no_part():
    kept = np.arange(400) % 4 > 0
    weighted = fitted(SVC, X, np.where(kept, y, 0), kept * 1.0, gamma=0.2)
    dropped = fitted(SVC, X[kept], y[kept], gamma=0.2)
    np.testing.assert_allclose(weighted.predict_proba(X), dropped.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("absent", range(3))
def test_a_class_without_weight_has_no_probability(absent):
    P = fitted(SVC, X, y, (y != absent) * 1.0).predict_proba(X)
    assert_distributions(np.delete(P, absent, axis=1), 2)


@both_kinds
@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (1, 30), (3, 1, 30), (2, 2, 2, 2)])
def test_tiny_classes(kind, counts):
    labels = np.arange(len(counts)).repeat(counts)
    rows = X[: len(labels)] / 4 + 5 * labels[:, None]
    model = fitted(kind, rows, labels, **({"nu": 0.05} if kind is NuSVC else {}))
    assert_distributions(model.predict_proba(rows), len(counts))


@pytest.mark.filterwarnings("error")
def test_a_hard_margin_with_weightless_rows():
    model = fitted(SVC, X, y, np.arange(400) % 3, C=np.inf, gamma=1)
    assert_distributions(model.predict_proba(X), 3)


def test_the_largest_feasible_nu():
    labels = np.arange(100) < 12
    assert_distributions(fitted(NuSVC, X[:100], labels, nu=0.24, gamma=1).predict_proba(X), 2)


def test_an_early_stop_warns_once():
    with pytest.warns(ConvergenceWarning) as caught:
        model = fitted(max_iter=5)
    assert len(caught) == 1
    assert_distributions(model.predict_proba(X), 3)


def test_available_only_when_asked_for_and_fitted():
    model = SVC().fit(X, y)
    assert not hasattr(model, "predict_proba") and not hasattr(model, "predict_log_proba")
    for unready in (model.set_params(probability=True), SVC(probability=True)):
        with pytest.raises(NotFittedError):
            unready.predict_proba(X)


def test_pickle():
    model = fitted()
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
