"""What must hold of the solver on any problem."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from samples import ESTIMATORS, assert_optimal, dense, problem_for
from sklearn.base import clone

from svmcache import NuSVC

# A margin that collapses is still an optimum of the problem posed.
pytestmark = pytest.mark.filterwarnings("ignore:The margin collapsed")


@st.composite
def problems(draw):
    cls = draw(st.sampled_from(ESTIMATORS))
    n, d = draw(st.sampled_from([12, 65, 129, 400, 1100])), draw(st.sampled_from([1, 3, 17, 50]))
    density = draw(st.sampled_from([1, 0.1])) if d > 3 else 1
    seed = draw(st.integers(0, 1000))
    X, y = problem_for(cls, n, d, seed, density=density)
    kernel = draw(st.sampled_from(["rbf", "poly"] + ["linear"] * (cls is not NuSVC)))
    model = cls(kernel=kernel, gamma=draw(st.sampled_from([0.1, 1])) / d, coef0=1, tol=1e-5)
    if "C" in model.get_params():
        model.set_params(C=draw(st.sampled_from([0.01, 1, 30])))
    if "nu" in model.get_params():
        model.set_params(nu=draw(st.sampled_from([0.3, 0.5])))
    return model, X, y, np.random.RandomState(seed)


def objective(model, X, y, weights=None):
    model.fit(X, y, weights)
    if model.fit_report_.status == "margin_collapsed":
        return model.fit_report_.objective
    return assert_optimal(model, X, y, weights).objective


def same_optimum(value):
    return pytest.approx(value, rel=1e-5, abs=1e-4)


@given(problems())
def test_row_order(problem):
    model, X, y, rng = problem
    order = rng.permutation(len(y))
    assert objective(clone(model), X[order], y[order]) == same_optimum(objective(model, X, y))


@given(
    problems(), st.sampled_from([1e-6, 0.05, 200]), st.booleans(), st.sampled_from([2, 5, 32, 700])
)
def test_cache_shrinking_and_working_set(problem, cache_size, shrinking, size):
    model, X, y, _ = problem
    X, y = (X[:130], y[:130]) if size < 32 else (X, y)
    other = clone(model).set_params(
        cache_size=cache_size, shrinking=shrinking, working_set_size=size
    )
    assert objective(other, X, y) == same_optimum(objective(model, X, y))


@given(problems())
def test_dense_and_sparse(problem):
    model, X, y, _ = problem
    assert_array_equal(
        dense(clone(model).fit(sp.csr_array(X), y).dual_coef_), model.fit(X, y).dual_coef_
    )


@given(problems())
def test_integer_weights_are_repeated_rows(problem):
    model, X, y, rng = problem
    weights = rng.randint(0, 4, len(y)) if len(y) > 20 else rng.randint(1, 3, len(y))
    repeated = objective(clone(model), X.repeat(weights, axis=0), y.repeat(weights))
    assert objective(model, X, y, weights) == same_optimum(repeated)
