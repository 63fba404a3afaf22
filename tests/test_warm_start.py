"""A warm start saves work when it is good, and only costs time when it is stale."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import optimality
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import svmcache
from svmcache import SVC, SVR, NuSVC, NuSVR, OneClassSVM

X, y = make_classification(600, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0)
KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
every_kind = pytest.mark.parametrize("kind", KINDS)


def warm(kind, **params):
    return kind(**{"gamma": 0.2, "warm_start": True} | params)


def steps(model):
    return model.fit_report_.n_iter


def refit(model, X=X, y=y, weights=None):
    """Fit again, check that it reaches a cold fit's optimum, and return that cold fit."""
    model.fit(X, y, weights)
    cold = clone(model).fit(X, y, weights)
    found = optimality(model, X, y, weights)
    assert model.fit_report_.status == "converged"
    assert found.violation <= model.tol and found.infeasibility < 1e-9
    assert found.objective == pytest.approx(
        optimality(cold, X, y, weights).objective, rel=2e-3, abs=1e-4
    )
    return cold


@every_kind
def test_the_same_problem_needs_next_to_no_steps(kind):
    model = warm(kind).fit(X, y)
    assert steps(refit(model)) > 50 * steps(model)


@every_kind
def test_without_warm_start_the_last_fit_leaves_no_trace(kind):
    model = kind().fit(X[::-1], y).fit(X, y)
    np.testing.assert_array_equal(model.dual_coef_, kind().fit(X, y).dual_coef_)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *[(kind, {"C": 1.2}) for kind in (SVC, SVR, NuSVR)],
        *[(kind, {"nu": 0.49}) for kind in (NuSVC, NuSVR, OneClassSVM)],
        *[(kind, {"tol": 5e-4}) for kind in KINDS],
        (SVR, {"epsilon": 0.11}),
    ],
)
def test_a_small_change_saves_steps(kind, change):
    model = warm(kind).fit(X, y).set_params(**change)
    assert steps(refit(model)) > steps(model)


def test_a_larger_C_is_no_worse_than_a_cold_start():
    rows, labels = make_classification(3000, 6, flip_y=0.2, random_state=0)
    model = warm(SVC, C=1).fit(rows, labels).set_params(C=4)
    assert steps(refit(model, rows, labels)) > steps(model)


@every_kind
def test_appended_rows_save_steps(kind):
    model = warm(kind).fit(X[:595], y[:595])
    assert steps(refit(model)) > steps(model)


@every_kind
@pytest.mark.parametrize("limit", [{"max_iter": 30}, {"max_time": 1e-9}])
def test_continues_after_a_limit(kind, limit):
    with pytest.warns(ConvergenceWarning):
        model = warm(kind, **limit).fit(X, y)
    refit(model.set_params(max_iter=-1, max_time=None))


@every_kind
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_short_fits_add_up_to_a_whole_one(kind):
    model = warm(kind, max_iter=60)
    assert model.fit(X, y).fit_status_ == 1
    assert any(model.fit(X, y).fit_status_ == 0 for _ in range(300))
    assert optimality(model, X, y).violation <= model.tol


STALE = {
    "fewer rows": (X[:200], y[:200]),
    "reordered": (X[::-1], y[::-1]),
    "relabelled": (X, (y + 1) % 3),
    "a class fewer": (X, y % 2),
    "a class more": (X, np.where(np.arange(600) % 4 == 0, 3, y)),
    "other features": (X[:, :3] * 2, y),
    "sparse": (sp.csr_array(X), y),
    "weights": (X, y, np.arange(600) % 3 * 2.0),
    "a weightless class": (X, y, (y != 1) * 1.0),
}


@every_kind
@pytest.mark.parametrize("name", STALE)
def test_other_data_gets_its_own_optimum(kind, name):
    model = warm(kind).fit(X, y)
    refit(model, *STALE[name])
    refit(model)


@pytest.mark.parametrize("kind", [SVC, SVR, NuSVR])
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(-6, 2), st.sampled_from(["rbf", "linear", "poly"])),
        min_size=3,
        max_size=3,
    )
)
def test_any_sequence_of_parameters(kind, changes):
    model = warm(kind)
    for power, kernel in changes:
        refit(model.set_params(C=10.0**power, kernel=kernel), X[:150], y[:150])


@pytest.mark.parametrize("C", [np.inf, 1e12])
def test_to_and_from_a_hard_margin(C):
    model = warm(SVC, gamma=2.0).fit(X, y)
    refit(model.set_params(C=C))
    refit(model.set_params(C=1.0))


def test_a_huge_start_for_a_gentle_problem():
    model = warm(SVR, C=1e9).fit(X[:150], y[:150] * 1e8)
    refit(model.set_params(C=1.0), X[:150], y[:150])


def test_given_kernels():
    model = warm(SVC, kernel="precomputed").fit(rbf_kernel(X[:500]), y[:500])
    refit(model, rbf_kernel(X))
    refit(model.set_params(kernel=laplacian_kernel))
    refit(model.set_params(kernel="rbf"))


def test_a_stored_model_continues(tmp_path):
    model = warm(SVC, C=3).fit(X, y)
    svmcache.save(model, tmp_path / "model")
    for restored in (pickle.loads(pickle.dumps(model)), svmcache.load(tmp_path / "model")):
        assert steps(restored.fit(X, y)) < steps(model) / 50


def test_the_last_model_s_arrays_are_not_written_to():
    model = warm(SVR).fit(X, y)
    held, before = model.dual_coef_, model.dual_coef_.copy()
    model.set_params(C=5).fit(X, y)
    np.testing.assert_array_equal(held, before)


def test_a_failed_fit_keeps_the_start():
    model = warm(SVC).fit(X, y)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan, y)
    assert steps(refit(model)) > 50 * steps(model)


@pytest.mark.parametrize("seed", range(3))
def test_a_start_from_another_kernel_is_no_worse_than_none(seed):
    random = np.random.RandomState(seed)
    rows, labels = random.lognormal(4, 1.5, (60, 12)), np.arange(60) % 2
    poly = {"kernel": "poly", "degree": 2, "gamma": "auto", "coef0": 1}
    warm = SVC(C=1000, warm_start=True).fit(rows, labels).set_params(**poly).fit(rows, labels)
    cold = SVC(C=1000, **poly).fit(rows, labels)
    assert warm.fit_report_.status == "converged" and warm.n_iter_ <= 2 * cold.n_iter_


def test_a_model_from_a_libsvm_file_can_be_a_start(tmp_path):
    rows, labels = np.random.RandomState(0).randn(200, 3), np.arange(200) % 3
    cold = SVC(gamma=0.5).fit(rows, labels)
    svmcache.write_libsvm_model(cold, tmp_path / "model")
    warm = svmcache.read_libsvm_model(tmp_path / "model").set_params(warm_start=True)
    assert warm.fit(rows, labels).fit_report_.objective == pytest.approx(
        cold.fit_report_.objective, rel=1e-4
    )
