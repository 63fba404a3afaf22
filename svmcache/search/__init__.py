"""Parameter searches that reuse their work, and their picture.

_base       what the two estimators share
_plan       which fits can share what
_workers    jobs over joblib's workers
_threads    one job's paths over threads
_fold       one split's rows, after the pipeline's earlier steps
_path       the fits of one fold along C
_tables     kernel values computed once
_plot       what to draw
_charts     the heat map, the curve and the scatter
"""

from collections.abc import Iterable
from typing import Any

from sklearn import model_selection

from svmcache.search._base import BaseSearch, with_search_parts
from svmcache.search._plot import plot_search

__all__ = ["GridSearchCV", "RandomizedSearchCV", "plot_search"]


@with_search_parts
class GridSearchCV(BaseSearch, model_selection.GridSearchCV):
    """Cross-validated search over a grid of parameters, which reuses its work.

    $summary

    Parameters
    ----------
    estimator : estimator
        It is cloned, and never fitted itself.
    param_grid : dict or list of dicts
        The values to try for each parameter, in every combination.
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from svmcache import SVC, GridSearchCV
    >>> search = GridSearchCV(SVC(), {"C": [0.01, 10]}).fit(*load_iris(return_X_y=True))
    >>> search.best_params_, search.fit_report_.warm_starts
    ({'C': 10}, 5)
    """

    def _candidates(self) -> Iterable[dict[str, Any]]:
        return model_selection.ParameterGrid(self.param_grid)


@with_search_parts
class RandomizedSearchCV(BaseSearch, model_selection.RandomizedSearchCV):
    """Cross-validated search over random draws of parameters, which reuses its work.

    $summary

    Parameters
    ----------
    estimator : estimator
        It is cloned, and never fitted itself.
    param_distributions : dict or list of dicts
        For each parameter, a list of values or a distribution with an `rvs` method. Draws that
        differ only in C share their solutions, so a list for gamma gains the most.
    n_iter : int, default=10
        The number of candidates.
    random_state : int or RandomState, default=None
        Gives the same draws as in scikit-learn.
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from svmcache import SVC, RandomizedSearchCV
    >>> search = RandomizedSearchCV(SVC(), {"C": loguniform(0.01, 100)}, random_state=0)
    >>> bool(search.fit(*load_iris(return_X_y=True)).best_score_ > 0.95)
    True
    """

    def _candidates(self) -> Iterable[dict[str, Any]]:
        return model_selection.ParameterSampler(
            self.param_distributions, self.n_iter, random_state=self.random_state
        )
