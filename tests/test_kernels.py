"""The kernels that scikit-learn's SVMs lack, against matrices from scikit-learn and NumPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from optimality import gamma_of, kernel_block
from samples import ESTIMATORS, assert_optimal, problem_for, values
from sklearn.datasets import load_digits

import svmcache
from svmcache import SVC, SVR, GridSearchCV

KERNELS = ["laplacian", "chi2", "intersection", "cosine", "tanimoto"]
SHAPES = {
    "dense": {"d": 7},
    "sparse": {"d": 60, "density": 0.15},
    "very sparse": {"d": 900, "density": 0.01},
}


def rows_for(kernel, cls=SVC, n=300, **shape):
    """Two of the rows are zero."""
    X, y = problem_for(cls, n, **shape)
    X = abs(X) if kernel in ("chi2", "intersection") else X + abs(X) / 2
    X[[3, -3]] = 0
    return X, y


def summed(model, train, rows):
    K = kernel_block(model, model.kernel_.gamma, rows, train[model.support_])
    return K @ sp.csr_array(model.dual_coef_).toarray().ravel() + model.intercept_


@pytest.mark.filterwarnings("ignore:The margin collapsed")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_optimum_and_values(cls, kernel, shape):
    X, y = rows_for(kernel, cls, **SHAPES[shape])
    X, y, new = X[:250], y[:250], X[250:]
    model = cls(kernel=kernel, **({"nu": 0.9} if "Nu" in cls.__name__ else {})).fit(X, y)
    if model.fit_report_.status != "margin_collapsed":
        assert_optimal(model, X, y)
    assert model.kernel_.gamma == pytest.approx(gamma_of(model, X))
    assert_allclose(values(model, new), summed(model, X, new), 1e-9, 1e-9)
    from_csr = cls(**model.get_params()).fit(sp.csr_array(X), y)
    assert_array_equal(values(from_csr, sp.csr_array(new)), values(model, new))


@pytest.mark.parametrize("shape", ["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["laplacian", "chi2"])
def test_clusters_far_apart(kernel, shape):
    X, y = rows_for(kernel, **SHAPES[shape])
    X[:100, 0] += 1e9
    model = SVC(kernel=kernel, gamma=0.2).fit(X, y)
    assert_optimal(model, X, y)
    assert_allclose(values(model, X), summed(model, X, X), atol=1e-9)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("kernel", ["laplacian", "chi2", "cosine", "tanimoto"])
def test_the_scale_of_the_rows_does_not_matter(kernel, scale):
    X, y = rows_for(kernel, d=7)
    plain, scaled = (SVC(kernel=kernel, tol=1e-6).fit(rows, y) for rows in (X, X * scale))
    assert_allclose(scaled.decision_function(X * scale), plain.decision_function(X), atol=1e-4)


def test_the_cosine_of_a_tiny_row():
    X, y = rows_for("cosine", d=7)
    model = SVC(kernel="cosine").fit(X, y)
    assert_array_equal(model.predict(X * 1e-25), model.predict(X))


@pytest.mark.parametrize("kernel", KERNELS)
def test_columns_that_training_never_saw(kernel):
    X, y = rows_for(kernel, d=7)
    wide = sp.hstack([X[:, :5], sp.csr_array((300, 10**6)), X[:, 5:]], "csr")
    mask = sp.diags_array(np.arange(wide.shape[1]) < 5, dtype=float)
    model = SVC(kernel=kernel, gamma=0.3).fit(wide @ mask, y)
    assert_allclose(
        model.decision_function(wide), summed(model, X * (np.arange(7) < 5), X), atol=1e-9
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_defaults_on_raw_digits_with_search_probabilities_and_storage(kernel, tmp_path):
    X, y = load_digits(return_X_y=True)
    svc = SVC(kernel=kernel, probability=True, random_state=0)
    model = GridSearchCV(svc, {"C": [1, 4]}, cv=2).fit(X[:500], y[:500]).best_estimator_
    new = X[1500:]
    assert model.score(new, y[1500:]) > 0.8
    svmcache.save(model, tmp_path / "model")
    for again in (
        svmcache.load(tmp_path / "model"),
        svmcache.load_model(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_array_equal(again.predict_proba(new), model.predict_proba(new))
    with pytest.raises(ValueError, match=f"cannot hold a {kernel} kernel"):
        svmcache.write_libsvm_model(model, tmp_path / "libsvm")


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["chi2", "intersection"])
def test_negative_values_are_refused(kernel, container):
    X, y = rows_for(kernel)
    model = SVR(kernel=kernel).fit(container(X), y)
    X[5, 1] = -0.25
    for call in (lambda rows: model.fit(rows, y), model.predict):
        with pytest.raises(ValueError, match=rf"holds -0\.25, and the {kernel} kernel takes none"):
            call(container(X))


@pytest.mark.parametrize("kernel", KERNELS)
def test_equal_rows(kernel):
    assert SVR(kernel=kernel).fit(np.full((7, 3), 0.1), np.ones(7)).predict([[1, 0, 2]]) == 1


@pytest.mark.parametrize("shift", [0, 1e7])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_few_wide_rows_compute_each_value_once(kernel, shift):
    X, y = problem_for(SVC, 150, 1200)
    model = SVC(kernel=kernel).fit(X + shift, y)
    assert_optimal(model, X + shift, y)
    assert model.n_features_in_ == 1200 and model.kernel_.name == kernel
    # Dot products of rows far from the origin would lose too many digits.
    assert (model.fit_report_.kernel_evaluations == 150 * 151 // 2) == (
        kernel == "rbf" or not shift
    )
