"""The promise: every formulation's objective is within tol of its minimum."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from linear_svm_reference import FORMS, assert_keeps_its_promise, objective, optimum, sample
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from svmcache import SVC, SVR, LinearSVC, LinearSVR, l1_min_c

each_form = pytest.mark.parametrize("form", FORMS)
# Older scikit-learn warns at its Crammer-Singer solver's limit. Its model is still compared.
pytestmark = pytest.mark.filterwarnings("ignore:Liblinear failed to converge")
INTERCEPTS = [{"intercept_scaling": 3}, {"fit_intercept": False}, {"penalize_intercept": False}]


@each_form
@pytest.mark.parametrize("intercept", INTERCEPTS, ids=str)
def test_against_a_general_solver(form, intercept):
    X, y = sample(15, 3, 3 if form in ("joint", "tube", "squared_tube") else 2)
    X, weights = X + 1, np.linspace(0, 2, 15)
    loose, exact = (
        FORMS[form](C=2, tol=tol, **intercept).fit(X, y, weights) for tol in (0.1, 1e-9)
    )
    best = optimum(exact, X, y, weights)
    assert_allclose(objective(exact, X, y, weights), best, rtol=1e-6)
    reached = objective(loose, X, y, weights)
    assert reached * (1 - loose.fit_report_.duality_gap) <= best * (1 + 1e-6)


@each_form
@pytest.mark.parametrize("shape", ["tall", "wide", "text"])
def test_against_scikit_learn(form, shape):
    rows, columns, density = {"tall": (400, 6, 1), "wide": (40, 90, 1), "text": (900, 700, 0.02)}[
        shape
    ]
    X, y = sample(rows, columns, density=density)
    X = normalize(sp.csr_array(X)) if shape == "text" else X
    weights = np.linspace(0.5, 1, rows)
    ours = FORMS[form](C=0.5).fit(X, y, weights)
    theirs = getattr(sklearn.svm, type(ours).__name__)()
    shared = {name: ours.get_params()[name] for name in theirs.get_params()}
    theirs.set_params(**shared | {"tol": 1e-6, "max_iter": 10**5, "random_state": 0}).fit(
        X, y, weights
    )
    theirs.penalize_intercept = True
    assert_keeps_its_promise(ours, X, y, weights)
    if form == "joint":  # scikit-learn misplaces this solver's row weights
        ours.fit(X, y), theirs.fit(X, y)
        weights = 1.0
    ours.coef_, ours.intercept_ = theirs.coef_, theirs.intercept_
    assert_allclose(ours.fit_report_.objective, objective(ours, X, y, weights), rtol=1.1e-4)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_sparse_rows_of_very_different_lengths(dtype):
    """Most are short or empty. Some are long, and a run of those follows one another."""
    X, y = sample(3000, 200, 2)
    rng = np.random.default_rng(0)
    shares = rng.choice([0, 0.01, 0.05, 0.5], (3000, 1), p=[0.2, 0.4, 0.35, 0.05])
    shares[1000:1050] = 1
    X = sp.csr_array(X * (rng.random(X.shape) < shares))
    X.indices, X.indptr = X.indices.astype(dtype), X.indptr.astype(dtype)
    assert_keeps_its_promise(LinearSVC().fit(X, y), X, y)


def awkward(name):
    X, y = sample(300, 5)
    hot = np.eye(7)[np.arange(300) * 5 % 7]
    if name == "one-hot and copies":
        return np.c_[X * 100, hot, hot, X[:, :2] * 100, np.ones(300), np.zeros(300)], y
    if name == "scales":
        return X * [1e-6, 1, 1e3, 1e6, 1e8], y
    if name == "timestamps":
        return np.c_[X, 1.7e9 + 1e6 * X[:, 0], 1e4 + X[:, 1]], y
    if name == "repeated rows":
        return X[np.arange(300) % 8] * 30, y
    if name == "wide":
        return sample(30, 80)[0] * 300 + 1000, y[:30]
    if name == "sparse with a raw column":
        X, y = sample(200, 130, density=0.04)
        return sp.csr_array(np.c_[X, 1e4 * (y + X.sum(axis=1))]), y
    X, y = {"cancer": load_breast_cancer, "wine": load_wine, "digits": load_digits}[name](
        return_X_y=True
    )
    return X[y < 3], y[y < 3]


@each_form
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *("one-hot and copies", "scales", "timestamps", "repeated rows", "wide"),
        *("sparse with a raw column", "cancer", "wine", "digits"),
    ],
)
def test_defaults_converge_on_raw_columns(form, name, free):
    X, y = awkward(name)
    model = FORMS[form](penalize_intercept=not free).fit(X, y)
    if form == "joint" and name == "cancer":
        assert model.fit_report_.status == "converged"
    else:
        assert_keeps_its_promise(model, X, y)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("first", [1e5, 1e7, 1e9])
def test_crammer_singer_converges_on_a_column_of_ids(first, free):
    for seed in range(6):
        random = np.random.default_rng(seed)
        scores = np.linspace(-2, 2, 400)[:, None] * random.normal(size=6)
        y = (scores + 0.3 * random.normal(size=(400, 6))).argmax(axis=1)
        model = FORMS["joint"](penalize_intercept=not free).fit(first + np.arange(400)[:, None], y)
        assert model.fit_report_.status == "converged"


@pytest.mark.parametrize(
    ("rows", "columns", "classes", "scale"),
    [(260, 5, 13, 3), (260, 90, 13, 1), (260, 90, 13, 1000), (70, 300, 60, 30)],
    ids=["whole Hessian", "blocks", "blocks, then whole", "diagonal"],
)
def test_crammer_singer_with_each_preconditioner(rows, columns, classes, scale):
    X, y = sample(rows, columns, classes)
    X = (X + 3) * np.geomspace(1, scale, columns)
    model = FORMS["joint"]().fit(X, y)
    assert model.fit_report_.newton_steps
    assert_keeps_its_promise(model, X, y)


def test_crammer_singer_balances_free_intercepts_over_many_equal_rows():
    """The rounding of their duals all goes one way."""
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.normal(size=(200_000, 3)) * (rng.random((200_000, 3)) < 0.05))
    y = (X @ rng.normal(size=(3, 3)) + rng.normal(size=(200_000, 3))).argmax(axis=1)
    model = FORMS["joint"](C=0.1, penalize_intercept=False).fit(X, y)
    assert model.fit_report_.status == "converged"
    assert_allclose(objective(model, X, y), model.fit_report_.objective)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("columns", [7, 1800])
def test_a_free_intercept_reaches_far_targets_of_one_hot_rows(columns, seed):
    """On the way no row is curved, so that nothing in the Hessian holds the intercept."""
    rng = np.random.default_rng(seed)
    kinds = np.minimum(rng.zipf(1.5, 300), columns) - 1
    X, y = np.eye(columns)[kinds], rng.normal(1e5, 1e4, columns)[kinds]
    assert_keeps_its_promise(LinearSVR(C=0.2, penalize_intercept=False).fit(X, y), X, y)


@pytest.mark.parametrize("seed", range(3))
def test_regression_on_heavy_tails(seed):
    """Rows that are out of play can pass from one bound to the other in a step."""
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_cauchy((2000, 60)), rng.choice([0, 1, 3.0], 2000)
    y = 1e5 * (X / X.std(axis=0)) @ rng.normal(size=60)
    model = LinearSVR(epsilon=0.1, penalize_intercept=False).fit(X, y, weights)
    assert_keeps_its_promise(model, X, y, weights)


@pytest.mark.parametrize("form", ["squared_hinge", "hinge", "tube", "squared_tube"])
def test_few_long_rows_with_a_serial_number(form):
    X, y = sample(600, 800, 2)
    X[:, 0] = 1e8 + np.arange(600)
    assert_keeps_its_promise(FORMS[form]().fit(X, y), X, y)


def test_crammer_singer_with_nothing_but_free_intercepts():
    """A Newton step passes far beyond the minimum, to where the slope is slight."""
    y = np.maximum(np.arange(-7999, 6), 0)
    model = FORMS["joint"](penalize_intercept=False).fit(np.zeros((len(y), 1)), y)
    assert_allclose(model.fit_report_.objective, 10, rtol=1e-4)


def test_a_free_intercept_gives_the_kernel_estimators_problem():
    X, y = load_breast_cancer(return_X_y=True)
    model = LinearSVC(loss="hinge", C=100, penalize_intercept=False, tol=1e-7).fit(X, y)
    assert_allclose(model.fit_report_.objective, 2892.089, rtol=1e-6)
    X, y = sample(80, 4, 2)
    for ours, kernel in ((FORMS["hinge"](), SVC()), (FORMS["tube"](), SVR(epsilon=0.2))):
        ours.set_params(penalize_intercept=False, tol=1e-10).fit(X + 50, y)
        kernel.set_params(kernel="linear", tol=1e-7).fit(X + 50, y)
        assert_allclose(ours.coef_.ravel(), kernel.coef_.ravel(), atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 4, 1: 0.5}], ids=str)
def test_class_weights_are_scikit_learns(classes, multi_class, class_weight):
    X, y = sample(90, 4, classes + 1)
    options = {"class_weight": class_weight, "multi_class": multi_class, "tol": 1e-10}
    ours, theirs = (
        kind(max_iter=10**5, random_state=0, **options).fit(X, y % classes)
        for kind in (LinearSVC, sklearn.svm.LinearSVC)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("density", [1, 0.03])
def test_l1_weights_are_exactly_zero_where_they_should_be(density):
    X, y = sample(400, 30 if density == 1 else 900, 2, density)
    X = X if density == 1 else sp.csr_array(X)
    model = LinearSVC(penalty="l1", C=4 * l1_min_c(X, y)).fit(X, y)
    signs = 2 * y - 1
    pulls = 2 * model.C * X.T @ (signs * np.maximum(1 - signs * model.decision_function(X), 0))
    assert 0 < np.count_nonzero(model.coef_) < X.shape[1]
    assert not model.coef_[0, abs(pulls) < 0.99].any()


@pytest.mark.parametrize("intercept", INTERCEPTS, ids=str)
@pytest.mark.parametrize("first_column", [None, (3, 4), (2000, 2020), (2_000_000, 2_020_000)])
def test_l1_on_word_counts(intercept, first_column):
    """Frequent words are close to multiples of the constant, and the first column may be one."""
    rng = np.random.default_rng(0)
    X = rng.poisson(5 / np.arange(1, 2001), (600, 2000)).astype(float)
    scores = X[:, 5:] @ rng.normal(size=(1995, 3)) + rng.normal(size=(600, 3))
    if first_column:
        X[:, 0] = rng.integers(*first_column, 600)
    X, y, weights = sp.csr_array(X), scores.argmax(axis=1), rng.choice([0, 1, 3.0], 600)
    model = LinearSVC(penalty="l1", C=0.1, **intercept).fit(X, y, weights)
    assert_keeps_its_promise(model, X, y, weights)
    assert model.fit_report_.n_iter <= 25


@pytest.mark.parametrize("intercept", INTERCEPTS, ids=str)
def test_l1_where_the_rows_are_separated(intercept):
    """The solve starts with a heavier penalty, of which nothing may remain."""
    X, y = sample(300, 2000, 3, 0.02)
    X = sp.csr_array(X)
    model = LinearSVC(penalty="l1", C=100, **intercept).fit(X, y)
    assert_keeps_its_promise(model, X, y)
    assert model.score(X, y) == 1


@pytest.mark.parametrize("intercept", INTERCEPTS, ids=str)
@pytest.mark.parametrize("classes", [2, 3])
def test_l1_min_c_is_where_the_first_weight_appears(intercept, classes):
    X, y = sample(61, 5, classes)
    C = l1_min_c(X + 1, y, **intercept)
    below, above = (
        LinearSVC(penalty="l1", C=C * factor, tol=1e-9, **intercept).fit(X + 1, y)
        for factor in (0.999, 1.01)
    )
    assert not below.coef_.any()
    assert above.coef_.any() or (above.penalize_intercept and above.intercept_.any())


def test_a_model_without_loss_is_exact():
    X, _ = sample(20, 3)
    model = LinearSVR(epsilon=5, penalize_intercept=False).fit(X, 1e6 + X[:, 0])
    assert not model.coef_.any() and model.fit_report_.objective == 0
    model = LinearSVC(penalize_intercept=False).fit(X, np.c_[np.zeros(20), np.ones(20)])
    assert_array_equal(model.predict(X), [[0, 1]] * 20)


def test_a_tol_beyond_rounding_warns():
    X, y = awkward("timestamps")
    with pytest.warns(ConvergenceWarning, match="float64 cannot resolve"):
        model = LinearSVC(tol=1e-300).fit(X, y)
    assert model.fit_report_.duality_gap < 1e-8 and model.n_iter_ < 200


@pytest.mark.parametrize("factors", [0, 3])
def test_many_dense_columns_that_share_a_large_part(factors):
    """The shared directions are nearly all of every gradient."""
    random = np.random.default_rng(0)
    own = random.normal(size=(900, 850))
    shared = random.normal(size=(900, factors)) @ random.normal(size=(factors, 850))
    X, y = 3 * own + 90 * (shared if factors else 1), own[:, :5].sum(axis=1) > 0
    assert FORMS["hinge"]().fit(X, y).n_iter_ < 100


def test_l1_on_many_columns_with_a_common_offset():
    own = np.random.default_rng(0).normal(size=(100, 150))
    X, y = own + 300, own[:, :5].sum(axis=1) > 0
    model = FORMS["l1"]().fit(X, y)
    assert model.n_iter_ < 30
    assert objective(model, X, y, 1.0) == pytest.approx(model.fit_report_.objective)
