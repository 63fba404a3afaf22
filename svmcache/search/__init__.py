"""A parameter search that reuses its work, and its picture.

_grid       the estimator
_plan       which fits can share what
_workers    jobs over joblib's workers
_threads    one job's paths over threads
_fold       one split's rows, after the pipeline's earlier steps
_path       the fits of one fold along C
_tables     kernel values computed once
"""

from svmcache.search._grid import GridSearchCV
from svmcache.search._plot import plot_search

__all__ = ["GridSearchCV", "plot_search"]
