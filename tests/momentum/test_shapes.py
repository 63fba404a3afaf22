"""Empty and mis-sized arrays raise ValueError."""

import numpy as np
import pytest
import scipy.sparse as sp

from svmcache.momentum import MomentumSVC, MomentumSVR, sgd_epochs

SOUND = {
    "X": np.eye(3),
    "labels": [0, 1, 0],
    "models": np.zeros((1, 4)),
    "positives": [1],
    "step": 0.1,
    "alpha": 0.1,
}


@pytest.mark.parametrize(
    "change",
    [
        {"X": np.ones((3, 0)), "models": np.zeros((1, 1))},
        {"X": sp.csr_array((3, 0)), "models": np.zeros((1, 1))},
        {"X": np.ones((0, 3)), "labels": []},
        {"X": sp.csr_array((0, 3)), "labels": []},
        {"X": np.ones(3)},
        {"X": np.eye(3) * 1j},
        {"X": sp.csc_array(np.tri(3))},
        {"X": sp.coo_array(np.tri(3))},
        {"labels": [0, 1]},
        {"labels": 1},
        {"models": np.zeros((0, 4)), "positives": []},
        {"models": np.zeros((1, 0))},
        {"models": np.zeros(4)},
        {"positives": [0, 1]},
        {"positives": [[1]]},
        {"epochs": -1},
        {"step": -0.1},
        {"alpha": np.nan},
    ],
)
def test_sgd_epochs_refuses(change):
    assert sgd_epochs(**SOUND).any()
    with pytest.raises(ValueError):
        sgd_epochs(**SOUND | change)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("cls", [MomentumSVC, MomentumSVR])
@pytest.mark.parametrize(
    ("shape", "labels", "weights"), [((4, 0), 4, 4), ((0, 2), 0, 0), ((4, 2), 3, 4), ((4, 2), 4, 3)]
)
def test_the_estimators_refuse(shape, labels, weights, cls, form):
    X, y = form(np.ones(shape)), np.arange(labels) % 2
    fitted = cls(tol=None, max_iter=1).fit(np.eye(2), [0, 1])
    for train in cls().fit, fitted.partial_fit:
        with pytest.raises(ValueError):
            train(X, y, sample_weight=np.ones(weights))
