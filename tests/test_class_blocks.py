"""Where most rows of many classes become support vectors, each kernel value is computed once."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from samples import assert_optimal

from svmcache import SVC, NuSVC

RNG = np.random.default_rng(0)
# Wide enough for shared blocks to pay on every instruction set.
X = RNG.normal(size=(1300, 800)) * (RNG.random((1300, 800)) < 0.2)
X[:60] = X[60:120]
DENSE = X + 0.1 * X @ RNG.normal(size=(800, 800))
LABELS, WEIGHTS = RNG.integers(0, 7, 1300), RNG.choice([0, 1, 1, 3.0], 1300)


@pytest.mark.parametrize("model", [SVC(C=10), SVC(C=1000, tol=1e-7), NuSVC(), SVC(kernel="poly")])
@pytest.mark.parametrize("rows", [DENSE, sp.csr_array(X)], ids=["dense", "sparse"])
def test_the_promise_holds_on_any_threads(model, rows):
    coefficients = model.set_params(n_jobs=1).fit(rows, LABELS, WEIGHTS).dual_coef_
    assert_optimal(model, rows, LABELS, WEIGHTS)
    assert not abs(
        model.set_params(n_jobs=3).fit(rows, LABELS, WEIGHTS).dual_coef_ - coefficients
    ).max()


def test_fewer_values_than_the_whole_matrix_has():
    shared, small_cache = SVC(C=10).fit(DENSE, LABELS), SVC(C=10, cache_size=1).fit(DENSE, LABELS)
    assert shared.fit_report_.kernel_evaluations < len(X) ** 2
    assert small_cache.fit_report_.kernel_evaluations > 3 * len(X) ** 2
    assert_array_equal(shared.predict(DENSE), small_cache.predict(DENSE))


def test_a_warm_start():
    model = SVC(warm_start=True).fit(DENSE, LABELS)
    assert_optimal(model.set_params(C=5).fit(DENSE, LABELS), DENSE, LABELS)
