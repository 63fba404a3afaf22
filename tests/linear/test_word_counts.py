"""Raw word counts, on which plain coordinate descent takes hundreds or thousands of passes."""

import numpy as np
import pytest
import scipy.sparse as sp
from linear_svm_reference import FORMS, assert_keeps_its_promise, objective
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

each_form = pytest.mark.parametrize("form", [form for form in FORMS if form != "l1"])


def documents(rows, words, length):
    """Words by Zipf's law, so that the commonest few are most of each row's squared length."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, words + 1)
    X = sp.csr_array(rng.multinomial(length, shares / shares.sum(), rows), dtype=float)
    return X, (X[:, 20:] @ rng.normal(size=(words - 20, 3))).argmax(axis=1)


X, Y = documents(1700, 6000, 120)


def assert_converges_by_descent(model, rows, y):
    report = model.fit_report_
    assert report.status == "converged" and report.n_iter < 120 and not report.newton_steps
    assert_allclose(objective(model, rows, y), report.objective, rtol=1e-7)


@each_form
@pytest.mark.parametrize("penalize_intercept", [True, False])
def test_common_words_do_not_slow_the_descent(form, penalize_intercept):
    model = FORMS[form](penalize_intercept=penalize_intercept).fit(X, Y)
    assert_converges_by_descent(model, X, Y)


@each_form
def test_long_rows_that_repeat_with_other_labels(form):
    rows, y = sp.vstack([X, 5 * X[:3], 5 * X[:3]]), np.r_[Y, Y[:3], (Y[:3] + 1) % 3]
    assert_converges_by_descent(FORMS[form]().fit(rows, y), rows, y)


@each_form
def test_weights_a_warm_start_and_threads(form):
    weights = np.arange(len(Y)) % 3
    one, three = (
        FORMS[form](C=0.1, warm_start=True, n_jobs=n_jobs)
        .fit(X, Y, weights)
        .set_params(C=1)
        .fit(X, Y, weights)
        for n_jobs in (1, 3)
    )
    assert_array_equal(one.coef_, three.coef_)
    assert_keeps_its_promise(one, X, Y, weights)


@pytest.mark.parametrize("max_iter", [11, 12, 13])
def test_revisited_rows_count_within_max_iter(max_iter):
    rows, y = sp.vstack([X, 5 * X[:300]]), np.r_[Y, (Y[:300] + 1) % 3]
    with pytest.warns(ConvergenceWarning):
        assert FORMS["tube"](max_iter=max_iter).fit(rows, y).n_iter_ == max_iter
