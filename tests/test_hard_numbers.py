"""Values on which other libraries stall, or return a wrong model without a word."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kkt_ends
from samples import ESTIMATORS, assert_optimal, curved, problem_for, values
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_classification
from sklearn.exceptions import ConvergenceWarning

from svmcache import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

X, SCORE, Y = curved()


@pytest.mark.parametrize(("C", "optimum"), [(1, 48.8757), (100, 2892.089)])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_raw_breast_cancer(C, optimum, container):
    X, y = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear", C=C).fit(container(X), y)
    assert_optimal(model, X, y)
    weights = sp.csr_array(model.coef_).toarray()[0]
    losses = np.maximum(0, 1 - (2 * y - 1) * (X @ weights + model.intercept_))
    assert weights @ weights / 2 + C * losses.sum() == pytest.approx(optimum, rel=1e-4)
    assert model.n_iter_[0] < 100_000


@pytest.mark.parametrize("kernel", ["precomputed", "poly"])
def test_the_same_crawl_through_another_kernel(kernel):
    X, y = load_breast_cancer(return_X_y=True)
    X = X @ X.T if kernel == "precomputed" else X
    model = SVC(kernel=kernel, degree=1, gamma=1, C=100).fit(X, y)
    assert -assert_optimal(model, X, y).objective == pytest.approx(2892.089, rel=1e-5)


@pytest.mark.parametrize("cls", [SVC, NuSVC, SVR, NuSVR])
def test_linear_kernel_on_unscaled_columns(cls):
    X, y = make_classification(3000, 12, flip_y=0.05, random_state=1)
    X *= np.logspace(-2, 3, 12)
    model = cls(kernel="linear").fit(X, y)
    assert_optimal(model, X, y)
    assert np.sum(model.n_iter_) < 1_000_000


def test_raw_wine_in_three_classes():
    X, y = load_wine(return_X_y=True)
    assert_optimal(SVC(kernel="linear", C=1000).fit(X, y), X, y)


@pytest.mark.parametrize("shift", [1e4, 1e8])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("cls", [SVC, SVR])
def test_a_shift_changes_nothing(cls, kernel, container, shift):
    y = X[:, 0] + X[:, 1] > 0
    moved = container(X + shift)
    model, plain = cls(kernel=kernel).fit(moved, y), cls(kernel=kernel).fit(X, y)
    assert_allclose(values(model, moved), values(plain, X), atol=5e-3)


def test_a_shifted_column_among_sparse_ones():
    X, _, y = curved(400, 100, density=0.05)
    X[:, 3] = np.random.RandomState(1).randn(400)
    moved = sp.csr_array(X + 1e7 * (np.arange(100) == 3))
    for kernel in ("rbf", "linear"):
        model, plain = (SVC(kernel=kernel, gamma=0.2).fit(rows, y) for rows in (moved, X))
        assert_allclose(model.decision_function(moved), plain.decision_function(X), atol=5e-3)


def test_shifted_float32():
    moved = (X + 10_000).astype(np.float32)
    model = SVC().fit(moved, Y)
    assert_optimal(model, moved, Y)
    assert_array_equal(model.decision_function(moved), model.decision_function(moved.astype(float)))
    assert_allclose(model.decision_function(moved), SVC().fit(X, Y).decision_function(X), atol=0.02)


@pytest.mark.parametrize("gap", [30, 300, 1e5, 1e9])
@pytest.mark.parametrize(("d", "density"), [(4, 1), (60, 0.1)])
def test_clusters_far_apart(gap, d, density):
    X, _, y = curved(900, d, density=density)
    X[::3, 0] += gap
    assert_optimal(SVC(C=100, gamma=0.25).fit(X, y), X, y)


@pytest.mark.parametrize("size", [1e2, 1e6, 1e30])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_outliers(cls, size):
    X, y = problem_for(cls, 600)
    X[[0, 299]] *= size
    assert_optimal(cls(gamma=0.25).fit(X, y), X, y)


@pytest.mark.parametrize("C", [1e2, 1e4, 1e6])
def test_large_C(C):
    X, _, y = curved(1500 if C < 1e6 else 300, 2, noise=1)
    assert_optimal(SVC(C=C).fit(X, y), X, y)


@pytest.mark.parametrize("gamma", [0, 1e-9, 1e-4, 1e3, 1e9, 1e300])
def test_extreme_gamma(gamma):
    assert_optimal(SVC(C=100, gamma=gamma).fit(X, Y), X, Y)


@pytest.mark.parametrize("scale", [1e-100, 1e-20, 1e20, 1e100])
def test_gamma_scale_undoes_any_scale(scale):
    model = SVC().fit(X * scale, Y)
    assert_allclose(
        model.decision_function(X * scale), SVC().fit(X, Y).decision_function(X), atol=5e-3
    )


def test_two_rows_far_out_with_a_polynomial():
    rows = [[1, 99999], [2, 99999]]
    model = SVC(kernel="poly", degree=2, gamma="auto").fit(rows, [0, 1])
    assert_allclose(model.decision_function(rows), [-1, 1], atol=1e-3)


@pytest.mark.parametrize("degree", [30, 300])
def test_huge_polynomial_is_solved_or_named(degree):
    X, y = load_iris(return_X_y=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            model = SVC(kernel="poly", degree=degree, gamma=10).fit(X, y)
        except (ValueError, ConvergenceWarning) as refusal:
            assert f"degree={degree}, gamma=10" in str(refusal)
        else:
            assert_optimal(model, X, y)


@pytest.mark.parametrize(
    ("cls", "kernel", "rows", "y"),
    [
        (SVC, "linear", [[0], [1], [2]], [0, 1, 0]),
        (SVC, "linear", X, Y),
        (SVC, "poly", X[:, :2], Y),
        (SVC, "rbf", np.vstack([X, X[:1]]), [*Y, 1 - Y[0]]),
        (SVR, "linear", X, SCORE),
    ],
)
def test_no_hard_margin(cls, kernel, rows, y):
    with pytest.raises(ValueError, match="No hard margin"):
        cls(kernel=kernel, C=np.inf).fit(rows, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_hard_margin_where_there_is_one(kernel):
    y = X[:, 0] > 0
    model = SVC(kernel=kernel, C=np.inf).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1, abs=1.5e-3)


@pytest.mark.parametrize("n", [5, 203])
def test_asymmetric_kernel_is_named(n):
    K, y = np.eye(n), np.arange(n) % 2
    for i, j in ((1, 2), (0, n - 1), (n - 2, n - 1)):
        K[j, i] = 0.5
        with pytest.raises(
            ValueError, match=rf"asymmetric: K\[{i}, {j}\] is 0 but K\[{j}, {i}\] is 0.5"
        ):
            SVC(kernel="precomputed").fit(K, y)
        K[j, i] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            SVC(kernel="precomputed").fit(K, y)
        K[j, i] = 0


@pytest.mark.parametrize("cls", [SVC, SVR, OneClassSVM])
def test_indefinite_kernel_ends(cls):
    K = np.random.RandomState(0).randn(200, 200)
    K += K.T
    assert_optimal(cls(kernel="precomputed").fit(K, Y), K, Y)


@pytest.mark.parametrize("cls", [SVR, NuSVR])
def test_shifted_targets(cls):
    rows = X.astype(np.float32)
    shifted, plain = cls().fit(rows, SCORE + 1e5), cls().fit(rows, SCORE)
    assert_allclose(shifted.predict(rows) - 1e5, plain.predict(rows), atol=5e-3)


@pytest.mark.parametrize("scale", [1e-4, 1e-30])
def test_tiny_targets(scale):
    small = SVR(C=scale, epsilon=0.1 * scale).fit(X, SCORE * scale)
    assert_allclose(small.predict(X) / scale, SVR().fit(X, SCORE).predict(X), atol=5e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_epsilon_wider_than_the_targets(kernel):
    rows = X @ X.T if kernel == "precomputed" else X
    model = SVR(kernel=kernel, epsilon=100).fit(rows, SCORE)
    assert model.dual_coef_.shape == (1, 0)
    assert_allclose(model.predict(rows), (SCORE.min() + SCORE.max()) / 2)


@pytest.mark.parametrize("cls", [SVR, NuSVR])
def test_constant_targets_and_one_row(cls):
    assert_allclose(cls().fit(X, np.full(200, 0.3)).predict(X), 0.3)
    assert_allclose(cls().fit(X[:1], [7]).predict(X), 7)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_many_repeated_rows(cls):
    X, y = problem_for(cls, 3000, 3)
    X, y = X.round(), y.round()
    weights = np.random.RandomState(0).choice([0, 0.1, 1, 3], 3000)
    model = cls(gamma=0.3).fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    assert (weights[model.support_] > 0).all()


@pytest.mark.parametrize(("rows", "seed"), [(1000, 0), (1000, 1), (2500, 2)])
def test_the_two_edges_of_a_tube_of_no_width_share_the_tolerance(rows, seed):
    X = np.random.RandomState(seed).randn(rows, 2)
    y = 3.0 * (X[:, 0] > 1)
    assert_optimal(NuSVR(kernel="laplacian", nu=0.1).fit(X, y), X, y)


def test_a_tube_of_no_width_resumes_where_it_was():
    model = NuSVR(nu=0.9, C=100, gamma=3, warm_start=True).fit(X, SCORE)
    assert abs(model.dual_coef_).sum() < 0.5 * 0.9 * 100 * 200
    cold = model.n_iter_
    assert model.fit(X, SCORE).n_iter_ < cold / 20


@pytest.mark.parametrize("cls", [SVC, SVR, NuSVR])
@pytest.mark.parametrize("seed", range(4))
def test_a_linear_fit_on_raw_amounts_of_money(cls, seed):
    """Most are zero, and a few are a thousand times the usual."""
    rng = np.random.default_rng(seed)
    X = rng.lognormal(6, 2, (4000, 35)).round(2) * (rng.random((4000, 35)) < 0.4)
    y = (X / X.std(axis=0)) @ rng.normal(size=35) / 6 + rng.normal(0, 0.3, 4000)
    y = y > np.median(y) if cls is SVC else y.round()
    model = cls(kernel="linear").fit(X, y)
    assert model.fit_report_.status == "converged"
    if cls is not NuSVR:
        peer = LinearSVC(loss="hinge") if cls is SVC else LinearSVR(epsilon=0.1)
        peer.set_params(penalize_intercept=False).fit(X, y)
        assert -model.fit_report_.objective == pytest.approx(peer.fit_report_.objective, rel=2e-4)


def test_linear_decisions_meet_tol_where_summing_the_weights_rounds():
    for seed, level in enumerate(np.linspace(4, 6, 30)):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(level, 2, (12_000, 3)).round(2) * (rng.random((12_000, 3)) < 0.4)
        y = (X / X.std(axis=0)) @ rng.normal(size=3) + rng.normal(size=12_000)
        signs, b = np.sign(y - np.median(y)), np.zeros(12_000)
        model = SVC(kernel="linear").fit(X, signs)
        b[model.support_], gradient = model.dual_coef_[0], signs - model.decision_function(X)
        floor, ceiling = kkt_ends(gradient, b, np.minimum(signs, 0), np.maximum(signs, 0), 0, 1e-9)
        assert floor - ceiling <= 1.5 * model.tol


@pytest.mark.parametrize("cls", [SVC, SVR])
@pytest.mark.parametrize("column", ["timestamps", "two far values"])
def test_a_linear_fit_beside_a_huge_column(cls, column):
    random = np.random.RandomState(0)
    X = random.randn(1500, 5)
    y = X[:, 0] - X[:, 1] + random.randn(1500)
    y = y > 0.3 if cls is SVC else y
    huge = (
        random.uniform(1.5e9, 1.7e9, 1500)
        if column == "timestamps"
        else 1e8 * random.randint(2, size=1500)
    )
    rows = np.column_stack([X, huge])
    model, without = cls(kernel="linear").fit(rows, y), cls(kernel="linear").fit(X, y)
    assert model.fit_report_.status == "converged"
    assert model.score(rows, y) == pytest.approx(without.score(X, y), abs=0.01)
    np.testing.assert_allclose(model.coef_[:, :5], without.coef_, atol=0.1)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows)
    )
