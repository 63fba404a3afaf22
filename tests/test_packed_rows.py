"""Rows that are packed as integers, or as sparse once centred, give the answers of any others."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kernel_block
from samples import assert_optimal

from svmcache import SVC

RNG = np.random.default_rng(0)
# Some columns are nearly all ones, most are rare, and one row has more than a byte can count.
BITS = 1.0 * (RNG.random((300, 900)) < np.append([0.9] * 5, RNG.random(895) ** 6 / 2))
BITS[7] = 1
ROWS = {
    "bits": BITS,
    "bits but for one value": np.where(np.arange(BITS.size).reshape(BITS.shape) == 901, 0.5, BITS),
    "mostly ones": 1 - BITS,
    "standardised bits": (BITS - BITS.mean(axis=0)) / (BITS.std(axis=0) + 0.1),
    "pixels": RNG.integers(0, 256, (300, 515)) / 255,
    "pixels but for one value": np.append(0.123, RNG.integers(0, 256, 300 * 301 - 1)).reshape(
        300, -1
    )[::-1],
    "the largest that fit": RNG.choice([-2047.0, 1, 2047], (300, 1100), p=[0.05, 0.05, 0.9]),
    "too large": RNG.integers(0, 40_000, (300, 300)).astype(float),
}
LABELS = RNG.integers(0, 2, 300)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "laplacian", "tanimoto"])
@pytest.mark.parametrize("name", ROWS)
def test_fit_and_predictions(name, kernel):
    X = ROWS[name]
    model = SVC(kernel=kernel, C=1e-6 if kernel == "linear" and X.max() > 1 else 1).fit(X, LABELS)
    assert_optimal(model, X, LABELS)
    assert_array_equal(
        SVC(**model.get_params()).fit(sp.csr_array(X), LABELS).dual_coef_.toarray(),
        model.dual_coef_,
    )
    mixed = np.vstack([X[:40], X[:9] * 0.37])
    values = model.decision_function(mixed)
    expected = (
        kernel_block(model, model.kernel_.gamma, mixed, model.support_vectors_)
        @ model.dual_coef_[0]
    )
    assert_allclose(values, expected + model.intercept_, atol=1e-9)
    for count in (1, 40):
        assert_array_equal(model.decision_function(X[:count]), values[:count])
        assert_array_equal(model.predict(X[:count]), values[:count] > 0)
    assert_array_equal(model.predict(mixed), values > 0)
