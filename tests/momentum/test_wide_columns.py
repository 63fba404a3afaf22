"""Columns whose size hides what matters in them, which `fit` solves for exactly."""

import numpy as np
import pytest
import scipy.sparse as sp
from samples import HUGE_COLUMNS, with_huge_columns

from svmcache import LinearSVC, LinearSVR
from svmcache.momentum import MomentumSVC, MomentumSVR


def assert_is_near_the_optimum(model, X, y):
    model.set_params(random_state=0).fit(X, y)
    exact = LinearSVC() if isinstance(model, MomentumSVC) else LinearSVR(epsilon=model.epsilon_)
    exact.set_params(loss=model.loss, C=1 / (len(y) * model.alpha_), penalize_intercept=False)
    least = exact.fit(X, y).fit_report_.objective * model.alpha_
    assert least * 0.999 < model.fit_report_.objective < least * 1.05


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(("size", "n_rows"), [(999, 1000), (99999999, 6000)])
@pytest.mark.parametrize("kind", HUGE_COLUMNS)
def test_classes(kind, size, n_rows, loss):
    X, scores = with_huge_columns(kind, size, n_rows)
    assert_is_near_the_optimum(MomentumSVC(loss), X, scores > 0)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("kind", ["codes in one row", "timestamps", "amounts and their total"])
def test_targets(kind, loss):
    assert_is_near_the_optimum(MomentumSVR(loss), *with_huge_columns(kind, 99999, 3000))


def test_sparse_rows_of_three_classes():
    X, scores = with_huge_columns("codes in one row", 999, 3000)
    assert_is_near_the_optimum(MomentumSVC(), sp.csr_array(X), np.digitize(scores, [-1, 1]))


def test_a_stream_learns_beside_the_timestamps_of_one_minute():
    X, _ = with_huge_columns("timestamps", 60, 5000)
    X, y, model = X[:, 1:], X[:, 2] + X[:, 3] > 0, MomentumSVC("squared_hinge", random_state=0)
    for rows in np.array_split(np.arange(len(y)), 10):
        model.partial_fit(X[rows], y[rows], classes=[False, True])
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
# Only the first of these periods shows in the sample of rows.
@pytest.mark.parametrize(("period", "spread"), [(71, 1), (71, 1e-3), (300, 1), (1002, 1)])
def test_rows_with_a_rare_amount_are_no_outliers(period, spread, form):
    random = np.random.default_rng(0)
    common, is_rare = random.random(20_480) < 0.5, np.arange(20_480) % period == 1
    X = form(np.column_stack([spread * common, 1000.0 * is_rare]))
    y = spread * common + 5 * is_rare + 0.3 * random.normal(size=len(common))
    model = MomentumSVR(random_state=0).fit(X, y)
    assert model.fit_report_.outliers == 0
    assert 1000 * model.coef_[1] == pytest.approx(5, rel=0.2)


@pytest.mark.parametrize(
    "model", [MomentumSVC(), MomentumSVC("squared_hinge"), MomentumSVR()], ids=str
)
@pytest.mark.parametrize("code", [-999, 99999])
def test_a_code_in_each_of_many_columns(code, model):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 60))
    y = X @ random.normal(size=60) / 8 + 0.3 * random.normal(size=len(X))
    X[random.random(len(X)) < 0.1] = code
    assert_is_near_the_optimum(model, X, y if isinstance(model, MomentumSVR) else y > 0)
