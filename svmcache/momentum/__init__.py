"""Linear SVMs trained by unified momentum SGD, for data too large or too live for the dual solver.

`_classes` holds the estimators, `_training` their epochs and stopping rule, `_scaling` and `_steps`
the column scales and step sizes that come from the data, `_width` the columns that a wide model
keeps, and `_descent` the settings of the C loop and its bare entry point.
"""

from svmcache.momentum._classes import MomentumSVC, MomentumSVR
from svmcache.momentum._descent import sgd_epochs

__all__ = ["MomentumSVC", "MomentumSVR", "sgd_epochs"]
