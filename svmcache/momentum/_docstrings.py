"""What the two estimators' docstrings share."""

PARAMETERS = """
momentum : float, default=0.9
    The share of its velocity that each step keeps, below 1.
s : float, default=0
    0 is heavy ball, 1 is Nesterov, and `1 / (1 - momentum)` is plain SGD.
fit_intercept : bool, default=True
max_iter : int, default=None
    The most epochs in `fit`. None allows 1,000, and more for a small matrix.
tol : float or None, default=0.015
    `fit` stops once the later half of its epochs has changed the objective by less than this
    fraction of it, or of a part of a constant model's if that is larger. None runs `max_iter`
    epochs.
shuffle : bool, default=True
    Visit the rows in a new order in each epoch.
learning_rate : {"auto", "inverse", "invscaling", "constant"}, default="auto"
    How the step falls: with the square root of the number of updates and later as
    `1 / (alpha * t)`; only as the latter; as `t ** -power_t`; or not at all. With
    "auto" and an automatic `eta0`, `partial_fit` restarts the schedule when the stream drifts.
eta0 : float or "auto", default="auto"
    The first step size. "auto" takes it from the data, centers and scales the columns
    implicitly, weights outlying rows down and gives the intercept its own step. A number gives
    the plain method.
power_t : float, default=0.5
    The exponent of "invscaling".
average : bool or "uniform", default=True
    Return an average of the iterates that favours recent ones, the last iterate, or the plain
    mean of all.
random_state : int or RandomState, default=None
n_jobs : int, default=None
    Threads; None uses every core. The model does not depend on it.
verbose : bool, default=False
    Show a progress bar.
"""

ATTRIBUTES = """
eta0_ : float
    The first step size of the schedule in use.
n_iter_ : int
    Epochs in the last call, for the model that took most.
t_ : int
    Steps so far.
fit_report_ : Bunch
    After `fit`: the `objective`, summed over the models, and whether all `converged`.
    Both are None when `tol` is. `outliers` counts the rows that training weighted down.
"""
