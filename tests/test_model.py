"""The fitted model is one object that nothing changes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import curved

from svmcache import SVC

X, SCORE, Y = curved(300)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ["support_vectors_", "dual_coef_", "support_", "coef_"])
def test_fitted_arrays_are_read_only(name, container):
    array = getattr(SVC(kernel="linear").fit(container(X), Y), name)
    with pytest.raises(ValueError, match="read-only"):
        array *= 2


def test_an_edited_intercept_counts_and_the_report_does_not():
    model = SVC().fit(X, Y)
    before = model.decision_function(X)
    model.intercept_ += 1
    del model.fit_report_
    assert_allclose(model.decision_function(X), before + 1)


def test_a_refit_while_another_thread_predicts():
    problems = [Y, SCORE.argsort() % 7 + 10]
    answers = [SVC().fit(X, y).decision_function(X) for y in problems]
    model, interval = SVC(n_jobs=1).fit(X, Y), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            refits = pool.submit(lambda: [model.fit(X, y) for y in problems * 40])
            while not refits.done():
                found = model.decision_function(X)
                assert_array_equal(found, answers[found.ndim - 1])
    finally:
        sys.setswitchinterval(interval)
    assert refits.result()


def test_very_wide_dense_and_sparse_copies_give_the_same_bits():
    wide = sp.random_array((60, 70_000), density=2e-4, random_state=0, format="csr")
    dense, sparse = (SVC().fit(rows, Y[:60]) for rows in (wide.toarray(), wide))
    assert_array_equal(dense.decision_function(wide.toarray()), sparse.decision_function(wide))


@pytest.mark.parametrize("rows", [X[:, :3], X[0], X * np.nan, X + 1j, np.full((1, 4), "a")])
def test_the_bare_model_checks_its_rows(rows):
    with pytest.raises(ValueError, match=r"columns|NaN|complex|convert"):
        SVC().fit(X, Y).to_model().predict(rows)
