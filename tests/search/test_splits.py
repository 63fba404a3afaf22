"""Every form of `cv`, and a subclass's own candidates, give scikit-learn's result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import curved
from sklearn import model_selection
from sklearn.metrics.pairwise import rbf_kernel

from svmcache import SVC, GridSearchCV

# Enough rows for one fold to start from another.
X, _, y = curved(810)
GRID = {"C": [0.3, 10]}
MASKS = [np.arange(len(X)) % 3 == fold for fold in range(3)]
FORMS = {
    "masks": lambda mask: mask,
    "lists of booleans": np.ndarray.tolist,
    "series of booleans": pd.Series,
    "lists": lambda mask: np.flatnonzero(mask).tolist(),
    "negative": lambda mask: np.flatnonzero(mask) - len(mask),
    "unsigned": lambda mask: np.flatnonzero(mask).astype(np.uint64),
    "repeated": lambda mask: np.random.default_rng(0).choice(np.flatnonzero(mask), len(mask)),
}


def assert_same_result(cv, kernel="rbf"):
    rows = rbf_kernel(X) if kernel == "precomputed" else X
    svm = SVC(kernel=kernel, tol=1e-7)
    ours, plain = (
        search(svm, GRID, cv=cv, return_train_score=True).fit(
            rows, y, sample_weight=1 + np.arange(len(y)) % 2
        )
        for search in (GridSearchCV, model_selection.GridSearchCV)
    )
    for name in "mean_test_score", "mean_train_score":
        assert_allclose(ours.cv_results_[name], plain.cv_results_[name], equal_nan=False)
    assert ours.best_params_ == plain.best_params_


@pytest.mark.parametrize("kernel", ["rbf", "precomputed", rbf_kernel])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_split(form, kernel):
    assert_same_result([(FORMS[form](~mask), FORMS[form](mask)) for mask in MASKS], kernel)


@pytest.mark.parametrize("train", [MASKS[0][:-1], [0, 1, len(X)], [0, 1, -len(X) - 1]])
def test_a_split_that_does_not_fit_the_rows_is_refused(train):
    with pytest.raises(IndexError):
        GridSearchCV(SVC(), GRID, cv=[(train, MASKS[1])]).fit(X, y)


class Refining:
    def _run_search(self, evaluate_candidates):
        results = evaluate_candidates([{"C": 0.01}, {"C": 1}])
        best = results["params"][results["mean_test_score"].argmax()]
        evaluate_candidates([{"C": 3 * best["C"]}])


def test_a_subclass_chooses_its_own_candidates():
    ours, plain = (
        type("Search", (Refining, base), {})(SVC(), GRID).fit(X, y).cv_results_
        for base in (GridSearchCV, model_selection.GridSearchCV)
    )
    assert ours["params"] == plain["params"] == [{"C": 0.01}, {"C": 1}, {"C": 3}]
    assert_allclose(ours["mean_test_score"], plain["mean_test_score"])


def test_any_other_subclass_shares_work():
    search = type("Search", (GridSearchCV,), {})(SVC(), GRID).fit(X, y)
    assert search.fit_report_.warm_starts > 0
