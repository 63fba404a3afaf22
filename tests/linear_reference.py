"""Exact optima of the linear objectives, and checks that every linear estimator shares."""

import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

import svmcache


def least_objective(X, y, loss, alpha, weights=1.0):
    """Minimise by L-BFGS, through ever finer smoothing of a kink. Classes are -1 and 1."""

    def objective(theta, width):
        scores = X @ theta[:-1] + theta[-1]
        excess = np.maximum(1 - y * scores if "hinge" in loss else abs(scores - y) - 0.1, 0)
        if "squared" in loss:
            values, slopes = excess**2, 2 * excess
        else:
            slopes = np.minimum(excess / width, 1)
            values = slopes * (excess - slopes * width / 2)
        slopes *= weights * (-y if "hinge" in loss else np.sign(scores - y)) / len(y)
        value = np.mean(weights * values) + alpha / 2 * theta[:-1] @ theta[:-1]
        return value, np.append(X.T @ slopes + alpha * theta[:-1], slopes.sum())

    theta = np.zeros(X.shape[1] + 1)
    for width in 0.3, 0.03, 0.003:
        options = {"maxiter": 150, "ftol": 1e-10}
        with threadpool_limits(1):
            theta = minimize(objective, theta, (width,), "L-BFGS-B", True, options=options).x
    return objective(theta, 1e-300)[0]


def stored_copies(model, folder):
    svmcache.save(model, folder / "model")
    return pickle.loads(pickle.dumps(model)), svmcache.load(folder / "model")


def assert_stops_on_ctrl_c(call):
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    began = time.perf_counter()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        timer.cancel()
    assert time.perf_counter() - began < 2
