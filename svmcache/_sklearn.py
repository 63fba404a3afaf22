"""Every private name of scikit-learn that svmcache uses, so that a new release is checked here."""

from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.metrics import accuracy_score
from sklearn.metrics._scorer import _MultimetricScorer, _PassthroughScorer, _Scorer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.model_selection._validation import _score as score
from sklearn.svm import _classes as unpatched  # whatever stands in `sklearn.svm` itself
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.metaestimators import _safe_split as split_rows
from sklearn.utils.validation import _check_method_params as split_params

from svmcache._engine.rows import take

__all__ = ["Hidden", "Interval", "StrOptions", "score", "split_params", "split_rows", "unpatched"]

# ---- Every estimator ----

CONSTRAINTS, REQUESTS = "_parameter_constraints", "_metadata_request"


def validate_parameters(estimator: Any) -> None:
    estimator._validate_params()


def metadata_requests(estimator: Any) -> dict[str, dict[str, Any]]:
    """The arguments of the `set_{method}_request` calls that would repeat its requests."""
    methods = vars(vars(estimator)[REQUESTS]) if REQUESTS in vars(estimator) else {}
    return {
        method: dict(request.requests)
        for method, request in methods.items()
        if hasattr(estimator, f"set_{method}_request")
    }


def request_metadata(estimator: Any, requests: dict[str, dict[str, Any]]) -> None:
    """Make those of the requests that the estimator's methods can take."""
    made = {}
    for method, aliases in requests.items():
        if setter := getattr(estimator, f"set_{method}_request", None):
            accepted = signature(setter).parameters
            # Version 1.8 would copy an earlier request with its estimator, which comes back here.
            vars(estimator).pop(REQUESTS, None)
            with config_context(enable_metadata_routing=True):  # for this thread alone
                setter(**{name: alias for name, alias in aliases.items() if name in accepted})
            made[method] = getattr(vars(estimator)[REQUESTS], method)
    for method, request in made.items():
        setattr(vars(estimator)[REQUESTS], method, request)


# ---- The search ----

SEARCH_TRANSIENTS = ("_checked_cv_orig",)


def fits_stand_alone(search: Any) -> bool:
    """Callbacks expect that, and a subclass may choose its own candidates."""
    own_search = type(search)._run_search not in (
        GridSearchCV._run_search,
        RandomizedSearchCV._run_search,
    )
    return own_search or bool(getattr(search, "_skl_callbacks", None))


def scorer_of(search: Any) -> Any:
    """One scorer, which gives a dict if there are several metrics."""
    return search._get_scorers()[0]


def scorers_by_name(scorer: Any) -> dict[str, Any] | None:
    return scorer._scorers if isinstance(scorer, _MultimetricScorer) else None


def response_methods(scorer: Any) -> set[str] | None:
    """The methods whose output a scorer reads, or None if it may look at the rows or the model."""
    scorers = (scorers_by_name(scorer) or {"": scorer}).values()
    if any(type(each) not in (_Scorer, _PassthroughScorer) for each in scorers):
        return None
    # Of several methods a scorer takes the first that exists, and an SVM has all that it needs.
    return {str(np.ravel(getattr(each, "_response_method", "predict"))[0]) for each in scorers}


def is_accuracy(scorer: Any) -> bool:
    """For a classifier."""
    if type(scorer) is _Scorer:
        form = scorer._score_func, scorer._sign, scorer._kwargs, scorer._response_method
        return form == (accuracy_score, 1, {}, "predict")
    return type(scorer) is _PassthroughScorer


def routed_parameters(search: Any, params: dict[str, Any]) -> Any:
    return search._get_routed_params_for_fit(params)


def rank_candidates(
    search: Any, grid: list[dict[str, Any]], outcomes: list[dict[str, Any]]
) -> None:
    """Set `cv_results_`, `multimetric_` and the `best_` attributes, as scikit-learn does."""
    _warn_or_raise_about_fit_failures(outcomes, search.error_score)
    if callable(search.scoring):
        _insert_error_scores(outcomes, search.error_score)
    results = search.cv_results_ = search._format_results(grid, search.n_splits_, outcomes)
    search.multimetric_ = isinstance(outcomes[0]["test_scores"], dict)
    if search.multimetric_:
        search._check_refit_for_multimetric(outcomes[0]["test_scores"])
    if search.refit or not search.multimetric_:
        metric = search.refit if search.multimetric_ else "score"
        search.best_index_ = search._select_best_index(search.refit, metric, results)
        search.best_params_ = grid[search.best_index_]
        if not callable(search.refit):
            search.best_score_ = results[f"mean_test_{metric}"][search.best_index_]


def parameter_columns(search: Any, grid: list[dict[str, Any]]) -> dict[str, Any]:
    """The masked `param_` columns of `cv_results_`."""
    blank = {"fit_time": 0, "score_time": 0, "test_scores": 0, "train_scores": 0}
    results = search._format_results(grid, 1, [blank] * len(grid))
    return {name: column for name, column in results.items() if name.startswith("param_")}


# ---- Export and import ----


def turn_on_probability(svm: Any) -> None:
    """For `sklearn.svm`'s classifiers, which lose the parameter in scikit-learn 1.11."""
    if "probability" not in svm.get_params():
        raise TypeError(
            f"to_sklearn cannot carry the probabilities: this scikit-learn's {type(svm).__name__} "
            "has no `probability`. Fit with probability=False, inside "
            "CalibratedClassifierCV(..., ensemble=False) if you need them."
        )
    svm.probability = True


def fill_svm(svm: Any, model: Any, vectors: Any, coefficients: Any) -> None:
    """Give one of `sklearn.svm`'s estimators the private state that it predicts from."""
    svm._gamma, svm._sparse = model.kernel.gamma, hasattr(vectors, "indptr")
    svm._n_support = np.resize(model.counts, max(len(model.counts), 2)).astype(np.int32)
    svm._probA, svm._probB = np.empty((2, 0)) if model.sigmoids is None else model.sigmoids.copy()
    svm._effective_probability = model.sigmoids is not None
    svm.support_vectors_ = vectors
    svm._dual_coef_ = coefficients
    svm._intercept_ = model.intercepts.copy()
    if model.kernel.function is not None:
        svm._BaseLibSVM__Xfit = deepcopy(model.vectors if model.samples is None else model.samples)


def svm_state(svm: Any) -> dict[str, Any]:
    """What one of `sklearn.svm`'s fitted estimators predicts from, as `model_from` takes it."""
    fitted = {name: deepcopy(value) for name, value in vars(svm).items() if name.endswith("_")}
    sign = -1 if len(fitted.get("classes_", ())) == 2 else 1
    kernel = {"name": svm.kernel, "gamma": svm._gamma, "degree": svm.degree, "coef0": svm.coef0}
    fitted |= {
        "kernel_": kernel,
        "n_support_": svm.n_support_ if "classes_" in fitted else [len(svm.support_)],
        "dual_coef_": sign * svm._dual_coef_,
        "intercept_": sign * svm._intercept_,
        "probA_": getattr(svm, "_probA", ()),
        "probB_": getattr(svm, "_probB", ()),
    }
    if callable(svm.kernel):
        kernel |= {"name": "callable", "function": svm.kernel}
        samples = deepcopy(svm._BaseLibSVM__Xfit)
        fitted |= {"support_vectors_": take(samples, svm.support_), "model": {"samples": samples}}
    return fitted
