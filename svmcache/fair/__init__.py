"""One linear SVM that serves groups or sites evenly: q-FFL, in one process or on Dask.

`_classes` holds the estimator and `_solvers` the coordinator's mathematics, whose exact solver
runs on `_lbfgs`. `_sites` is what runs where the rows are, and `_dask` carries requests there.
`_measures` describes the result.
"""

from svmcache.fair._classes import FairSVC
from svmcache.fair._measures import make_group_scorer, plot_uniformity, uniformity

__all__ = ["FairSVC", "make_group_scorer", "plot_uniformity", "uniformity"]
