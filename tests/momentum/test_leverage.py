"""A regressor's rows with a rare or a very large value."""

import numpy as np
import pytest
import scipy.sparse as sp

from svmcache.momentum import MomentumSVR, _subspace

LOSSES = ["epsilon_insensitive", "squared_epsilon_insensitive"]
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(3000, 3)), RANDOM.normal(size=3000)


def with_far_values(form=np.asarray):
    """The last column matters too little in the other rows for them to show its weight."""
    rows = X.copy()
    rows[[7, 1001], 2] = 1e5, -3e5
    return form(rows), rows @ [1, -1, 0.002] + NOISE


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("loss", LOSSES)
def test_far_values_that_the_targets_follow_are_fitted(loss, form):
    rows, y = with_far_values(form)
    model = MomentumSVR(loss, random_state=0).fit(rows, y)
    assert model.coef_ == pytest.approx([1, -1, 0.002], rel=0.1)
    excess = np.maximum(abs(model.predict(rows) - y) - model.epsilon_, 0)
    loss_term = np.mean(excess ** (1 + loss.startswith("squared")))
    penalty = model.alpha_ / 2 * np.sum(model.coef_**2)
    assert model.fit_report_.objective == pytest.approx(loss_term + penalty)


def test_a_solve_on_some_of_the_rows_keeps_the_far_ones(monkeypatch):
    monkeypatch.setattr(_subspace, "_MOST_VALUES", 1000)
    model = MomentumSVR(random_state=0).fit(*with_far_values())
    assert model.coef_[2] == pytest.approx(0.002, rel=0.1)


@pytest.mark.parametrize("loss", LOSSES)
def test_far_values_that_the_other_rows_contradict_are_not(loss):
    rows, _ = with_far_values()
    model = MomentumSVR(loss, random_state=0).fit(rows, X @ [1, -1, 0.5] + NOISE)
    assert model.coef_ == pytest.approx([1, -1, 0.5], abs=0.1)


def test_a_rare_flag_with_a_large_effect_is_fitted():
    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=(20_480, 20)), np.arange(20_480) % 500 == 0])
    y = rows[:, 0] + 30 * rows[:, -1] + random.normal(size=len(rows))
    assert MomentumSVR(random_state=0).fit(rows, y).coef_[-1] > 10
