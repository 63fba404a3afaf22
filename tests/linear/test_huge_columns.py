"""Default settings converge beside timestamps, ids and codes for a missing value."""

import numpy as np
import pytest
import scipy.sparse as sp
from linear_svm_reference import FORMS, objective
from numpy.testing import assert_allclose
from samples import raw_numbers_and_one_hot_columns, with_huge_columns
from sklearn.exceptions import ConvergenceWarning

from svmcache import LinearSVR

ROWS = 300


def table(name, seed):
    """Two plain columns and some huge ones, and six classes that depend on them all."""
    random = np.random.default_rng(seed)
    plain, noise = random.normal(size=(2, ROWS)), random.normal(size=(2, ROWS))
    milliseconds = 1.7e12 + np.round(1e8 * noise)
    huge = {
        "ids": [10 ** (5 + seed % 5) + np.arange(ROWS)],
        "milliseconds": [milliseconds[0]],
        "start, end and a constant": [*milliseconds, np.full(ROWS, 1e6)],
        "missing codes": [np.where(random.random(ROWS) < 0.05, 99999999, noise[0])],
    }[name]
    X = np.column_stack([*plain, *huge])
    standard = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9)
    scores = standard @ random.normal(size=(X.shape[1], 6)) + 0.3 * random.normal(size=(ROWS, 6))
    return X, scores.argmax(axis=1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    "name", ["ids", "milliseconds", "start, end and a constant", "missing codes"]
)
def test_defaults_converge(form, free, name):
    for seed in range(10):
        X, y = table(name, seed)
        model = FORMS[form](penalize_intercept=not free).fit(X, y)
        assert model.fit_report_.status == "converged"
        assert_allclose(objective(model, X, y, 1.0), model.fit_report_.objective, rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_free_intercept_takes_up_the_offset_of_a_timestamp(form):
    for seed in range(5):
        X, y = table("milliseconds", seed)
        raw, moved = (
            FORMS[form](penalize_intercept=False).fit(rows, y) for rows in (X, X - [0, 0, 1.7e12])
        )
        assert_allclose(raw.fit_report_.objective, moved.fit_report_.objective, rtol=raw.tol)


@pytest.mark.parametrize("form", ["hinge", "tube"])
def test_a_timestamp_among_more_columns_than_rows(form):
    for seed in range(4):
        X, y = table("milliseconds", seed)
        X = np.c_[X[:80], np.random.default_rng(seed).normal(size=(80, 1400))]
        assert FORMS[form]().fit(X, y[:80]).fit_report_.status == "converged"


@pytest.mark.parametrize("seed", range(6))
def test_crammer_singer_on_a_timestamp_in_two_units(seed):
    X, y = table("milliseconds", seed)
    X[:, 2] /= 1000
    assert FORMS["joint"]().fit(np.c_[X, X[:, 2] / 60], y).fit_report_.status == "converged"


@pytest.mark.parametrize("scale", [1e5, 1e6, 1e8])
def test_the_hinge_on_separable_rows_of_a_huge_scale(scale):
    X = np.random.default_rng(0).normal(size=(100, 300))
    y = X[:, 0] > 0
    huge, plain = (FORMS["hinge"](fit_intercept=False).fit(rows, y) for rows in (scale * X, X))
    assert huge.fit_report_.status == "converged"
    assert_allclose(scale**2 * huge.fit_report_.objective, plain.fit_report_.objective, huge.tol)


def test_an_exact_fit_of_huge_values_warns_promptly_and_has_the_shortest_weights():
    random = np.random.default_rng(0)
    X, y = 1e7 * random.lognormal(size=(100, 500)), random.normal(size=100)
    with pytest.warns(ConvergenceWarning, match="float64 cannot resolve"):
        model = LinearSVR(fit_intercept=False).fit(X, y)
    assert model.n_iter_ < 50
    assert_allclose(model.coef_, np.linalg.pinv(X) @ y, rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("offset", [0, 1e11, 1.7e12])
def test_the_difference_of_two_timestamps_is_found(form, offset):
    X, scores = with_huge_columns("timestamps", 1e6)
    X[:, :2], y = np.round(X[:, :2]), np.digitize(scores, [-1, 1])
    raw, moved = (
        FORMS[form](penalize_intercept=False).fit(rows, y).fit_report_
        for rows in (X + offset * np.array([1, 1, 0, 0, 0]), X - X[0])
    )
    assert_allclose(raw.objective, moved.objective, rtol=2e-4)


@pytest.mark.parametrize("form", FORMS)
def test_many_huge_columns_of_which_some_come_in_two_units(form):
    random = np.random.default_rng(0)
    plain = random.normal(size=(500, 40))
    times = 1.7e12 + np.round(np.logspace(6, 10, 10) * plain[:, :10])
    ids = np.arange(500)[:, None] + np.logspace(3, 9, 7)
    X = np.c_[times, ids, 2.54 * times[:, ::3], 2.54 * ids[:, ::3], plain[:, 10:]]
    y = np.digitize(plain @ random.normal(size=40) / 6 + random.normal(size=500), [-1, 1])
    assert FORMS[form]().fit(X, y).fit_report_.status == "converged"
    raw, moved = (
        FORMS[form](penalize_intercept=False).fit(rows, y).fit_report_ for rows in (X, X - X[0])
    )
    assert_allclose(raw.objective, moved.objective, rtol=2e-4)


@pytest.mark.parametrize("form", FORMS)
def test_raw_numbers_beside_thousands_of_one_hot_columns(form):
    X, y = raw_numbers_and_one_hot_columns()
    offsets = sp.csr_array(np.ones((len(y), 1))) @ (X[[0]] * (np.arange(X.shape[1]) < 5))
    assert FORMS[form]().fit(X, y).fit_report_.status == "converged"
    raw, moved = (
        FORMS[form](penalize_intercept=False).fit(rows, y).fit_report_
        for rows in (X, sp.csr_array(X - offsets))
    )
    assert_allclose(raw.objective, moved.objective, rtol=2e-4)
