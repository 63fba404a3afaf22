"""A parameter search that reuses its work, and its picture.

_grid       the estimator
_plan       which fits can share what
_spread     jobs over joblib's workers
_lanes      one job's chains over threads
_fold       one split's rows, after the pipeline's earlier steps
_chain      the fits of one fold along C
_seeds      when a fit may start from another
_gram       kernel values computed once
"""

from svmcache.search._grid import GridSearchCV
from svmcache.search._plot import plot_search

__all__ = ["GridSearchCV", "plot_search"]
