"""Default settings on raw columns, outliers, drift and targets of any size."""

from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from linear_reference import least_objective, stored_copies
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import scale

from svmcache.fair import FairSVC
from svmcache.momentum import MomentumSVC, MomentumSVR

rng = np.random.default_rng(0)
X, (OLD, NEW) = rng.normal(size=(40_000, 10)), rng.normal(size=(2, 10))
NOISE = 0.3 * rng.normal(size=len(X))
TARGETS = X @ OLD + NOISE
RAW = (X + np.arange(10) % 3 * 50) * 10.0 ** np.linspace(-1, 6, 10)


def streamed(model, rows, y, size):
    options = {} if isinstance(model, MomentumSVR) else {"classes": [False, True]}
    for start in range(0, len(y), size):
        model.partial_fit(rows[start : start + size], y[start : start + size], **options)
    return model


def trained(kind, rows, y, size):
    model = kind(random_state=0)
    return streamed(model, rows, y, size) if size else model.fit(rows, y)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("size", [None, 20, 1000])
def test_raw_columns(size, form):
    for kind, y, least in (MomentumSVC, TARGETS > 0, 0.93), (MomentumSVR, TARGETS, 0.97):
        assert trained(kind, form(RAW[:4000]), y[:4000], size).score(RAW, y) > least


@pytest.mark.parametrize("alpha", [1e-4, 1e-2, 1])
def test_scaled_steps_keep_the_objective(alpha):
    rows, y = RAW[:3000], TARGETS[:3000] > 0
    least = FairSVC(0, alpha=alpha).fit(rows, y).fit_report_.objective
    model = MomentumSVC("squared_hinge", alpha=alpha, tol=1e-3, random_state=0).fit(rows, y)
    assert 0.9999 < model.fit_report_.objective / least < 1.01


@pytest.mark.parametrize("classes", [2, 5])
def test_sparse_equals_dense_on_raw_columns(classes):
    rows, y = RAW[:3000] * (X[3000:6000] > 0), np.arange(3000) % classes
    model = MomentumSVC(max_iter=3, tol=None, random_state=0)
    dense = model.fit(rows, y).decision_function(rows)
    assert_allclose(model.fit(sp.csr_array(rows), y).decision_function(rows), dense, atol=1e-7)


@pytest.mark.parametrize("size", [None, 10, 1000])
@pytest.mark.parametrize(
    "place", [np.s_[5, 3], np.s_[0], np.s_[3001, 3], np.s_[50::101, 3]], ids=str
)
def test_outlying_values(place, size):
    rows, y = X[:5000].copy(), TARGETS > 0
    rows[place] = 999999
    assert trained(MomentumSVC, rows, y[:5000], size).score(X, y) > 0.93


@pytest.mark.parametrize("size", [None, 1000])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_rare_rows_among_empty_ones_are_not_outliers(form, size):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 4)) * (rng.random((20_000, 1)) < 0.01)
    y = rows @ [1, -2, 0, 3]
    assert trained(MomentumSVR, form(rows), y, size).score(rows, y) > 0.95
    assert trained(MomentumSVC, form(rows), y > 0, size).predict(rows[y > 1]).mean() > 0.9


@pytest.mark.parametrize("size", [200, 2000])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_long_rows_do_not_throw_a_stream_about(form, size):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        amounts = rng.lognormal(6, 2, (10_000, 20)) * (rng.random((10_000, 20)) < 0.4)
        y = scale(amounts) @ rng.normal(size=20) + rng.normal(size=10_000)
        errors = trained(MomentumSVR, form(amounts), y, size).predict(amounts) - y
        assert abs(errors).mean() < 1.05 * (2 / np.pi) ** 0.5  # the noise's own


def test_a_wild_row_among_rows_of_one_length():
    rows = np.sign(X[:3000])
    y, rows[5, 3] = rows @ OLD > 0, 1e6
    assert MomentumSVC(fit_intercept=False, random_state=0).fit(rows, y).fit_report_.outliers == 1


def test_the_report_counts_outliers_and_keeps_their_loss():
    rows, y = X[:3000].copy(), TARGETS[:3000] > 0
    assert MomentumSVC(random_state=0).fit(rows, y).fit_report_.outliers == 0
    rows[5, 3], rows[6, 3], y[5:7] = 1e6, -1e6, True
    model = MomentumSVC(random_state=0).fit(rows, y)
    hinge = np.maximum(1 - (2 * y - 1) * model.decision_function(rows), 0).mean()
    assert model.fit_report_.outliers == 2
    assert model.fit_report_.objective == pytest.approx(hinge + 5e-5 * np.sum(model.coef_**2))


@pytest.mark.parametrize("size", [32, 1000])
def test_a_wild_target_in_the_first_chunk(size):
    y = np.where(np.arange(5000) == 5, 1e9, TARGETS[:5000])
    assert trained(MomentumSVR, X[:5000], y, size).score(X, TARGETS) > 0.97


@pytest.mark.parametrize("size", [None, 500])
@pytest.mark.parametrize("unit", [1e-6, 1e-2, 1e5, 1e12])
def test_targets_of_any_size(unit, size):
    y = unit * (TARGETS + 20)
    assert trained(MomentumSVR, X[:4000], y[:4000], size).score(X, y) > 0.97


@pytest.mark.parametrize(
    ("count", "noise", "size"),
    [(10_000, 100, None), (10_000, 100, 1000), (5000, 0, 5), (3000, 0, 1)],
)
def test_rare_large_targets_are_learnt(count, noise, size):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(count, 4)) * (rng.random((count, 1)) < 0.015)
    y = rows @ [1e4, -2e4, 0, 3e4]
    model = trained(MomentumSVR, rows, y + noise * rng.normal(size=len(y)), size)
    assert model.score(rows, y) > 0.9


def test_standardised_targets_keep_the_usual_settings():
    y = scale(TARGETS[:2000])
    model = MomentumSVR(random_state=0).fit(X[:2000], y)
    assert (model.alpha_, model.epsilon_) == (1e-4, 0.1)
    least = least_objective(X[:2000], y, "epsilon_insensitive", 1e-4)
    assert model.fit_report_.objective < 1.05 * least


def test_standardised_digits_converge():
    rows, y = load_digits(return_X_y=True)
    peer = SGDClassifier(random_state=0).fit(scale(rows), y).score(scale(rows), y)
    model = MomentumSVC(random_state=0).fit(scale(rows), y)
    assert model.fit_report_.converged and model.score(scale(rows), y) >= peer


@pytest.mark.parametrize("turn", [np.arange(len(X)) // 35_000 * 1.6, np.arange(len(X)) / 8000])
def test_drift_is_followed_as_well_as_by_scikit_learn(turn):
    y = np.cos(turn) * (X @ OLD) + np.sin(turn) * (X @ NEW) + NOISE > 0
    scores = []
    for model in MomentumSVC(random_state=0), SGDClassifier(random_state=0):
        streamed(model, X[:35_000], y[:35_000], 1000)
        parts = np.arange(35_000, 40_000).reshape(-1, 500)
        scores.append(
            [
                model.partial_fit(X[now], y[now]).score(X[then], y[then])
                for now, then in pairwise(parts)
            ]
        )
    assert np.mean(scores[0]) > np.mean(scores[1]) - 0.005


def test_a_regressor_follows_drift_and_a_stored_one_does_the_same(tmp_path):
    model, y = trained(MomentumSVR, X[:35_000], TARGETS[:35_000], 1000), X @ NEW + NOISE
    copies = stored_copies(model, tmp_path)
    assert streamed(model, X[35_000:37_000], y[35_000:37_000], 500).score(X, y) > 0.97
    assert model.t_ == 37_000
    for copy in copies:
        assert_array_equal(
            streamed(copy, X[35_000:37_000], y[35_000:37_000], 500).coef_, model.coef_
        )


def test_a_steady_stream_keeps_its_average():
    y = TARGETS + 10 * NOISE > 0
    best = np.mean((X @ OLD > 0) == y)
    assert trained(MomentumSVC, X, y, 200).score(X, y) > best - 0.005
