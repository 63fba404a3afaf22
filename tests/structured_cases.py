"""Small structured problems, and brute force to check them by."""

from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import LinearConstraint

from svmcache.structured import Program, ProgramModel


@cache
def all_points(size):
    return np.array(list(product([0, 1], repeat=size)))


def feasible_points(constraints):
    points = all_points(constraints.A.shape[1])
    totals = (constraints.A @ points.T).T
    return points[((constraints.lb <= totals) & (totals <= constraints.ub)).all(axis=1)]


def random_constraints(random):
    """Nine variables: exactly one of three, at most one of three, and two general rows."""
    groups = np.zeros((2, 9))
    members = random.permutation(9)
    groups[0, members[:3]] = groups[1, members[3:6]] = 1
    general = random.integers(-2, 3, (2, 9))
    most = general[:, members[0]] + random.integers(0, 3, 2)
    return LinearConstraint(np.vstack([groups, general]), [1, 0, -np.inf, -np.inf], [1, 1, *most])


def random_program(random, constraints=None):
    return Program(
        random.normal(size=(9, 5)),
        constraints or random_constraints(random),
        random.integers(0, 4, 9) / 2,
    )


class Stated(ProgramModel):
    """An example is its own program."""

    def program(self, x):
        return x


class BruteForce(Stated):
    def __init__(self, local_search=False):
        self.local_search, self.calls = local_search, 0

    def solve(self, coefficients, constraints):
        self.calls += 1
        points = feasible_points(constraints)
        return points[(points @ coefficients).argmax()] if len(points) else None


def programs(count=40, noise=0.5, seed=0):
    """Programs over three feasible sets, solved under hidden weights."""
    random = np.random.default_rng(seed)
    sets, hidden = [random_constraints(random) for _ in range(3)], random.normal(size=5)
    X = [random_program(random, sets[index % 3]) for index in range(count)]
    scores = [x.features @ hidden + noise * random.normal(size=9) for x in X]
    return X, [BruteForce().solve(c, x.constraints) for c, x in zip(scores, X, strict=True)]


def sequences(count=30, longest=5, seed=0):
    random = np.random.default_rng(seed)
    y = [np.cumsum(random.random(n) < 0.8) % 3 for n in random.integers(1, longest + 1, count)]
    return [np.eye(3, 4)[labels] + random.normal(0, 0.5, (len(labels), 4)) for labels in y], y


def label_sets(count=50, width=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 5))
    return X, (X @ random.normal(size=(5, width)) + random.normal(size=(count, 1)) > 0).astype(int)
