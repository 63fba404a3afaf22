"""The reuse theorem and its bound, through the compiled cache."""

import numpy as np
import pytest
from structured_cases import BruteForce, feasible_points, random_constraints

from svmcache.structured import Program, StructuredSVM, _core
from svmcache.structured._feasible import FeasibleSet


class Probe:
    """Poses any coefficients to one example's cache: features are the identity and loss is zero."""

    def __init__(self, constraints, local_search=False, megabytes=1):
        self.model, self.points = BruteForce(local_search), feasible_points(constraints)
        self.gold = self.points[0]
        X = [Program(np.eye(9), constraints, loss=0)]
        task = self.model._task(StructuredSVM(self.model), X, [self.gold], reset=True)
        self.task, self.megabytes = task, megabytes

    def ask(self, history, posed, epsilon):
        """Return whether the cache answered, the answer's score and the bound on the optimum.

        Both scores are at least gold's.
        """
        trainer = _core.Trainer(self.task, self.task.cache_layout(self.megabytes), None)
        low, high = np.zeros((2, 1))
        for coefficients in [*history, posed]:
            calls = self.model.calls
            trainer.weights[0][0] = coefficients
            tolerance = epsilon if coefficients is posed else 0
            trainer.infer(np.array([0]), tolerance, 1.0, 0, True, low, high)
        return self.model.calls == calls, *(np.sqrt([low[0], high[0]]) + posed @ self.gold)

    def optimum(self, coefficients):
        return self.points[(self.points @ coefficients).argmax()]


@pytest.mark.parametrize("epsilon", [0, 0.1, 1, 5])
def test_reuse_test_and_its_bound(epsilon):
    random = np.random.default_rng(0)
    for _ in range(20):
        probe = Probe(random_constraints(random))
        for _ in range(10):
            solved = random.normal(size=9)
            z = probe.optimum(solved)
            posed = solved + random.normal(size=9) * random.choice([0.02, 0.5])
            if random.random() < 0.3:
                posed = solved + (2 * z - 1) * random.random(9)
            passes = ((2 * z - 1) * (solved - posed) <= epsilon * abs(posed)).all()
            hit, score, _ = probe.ask([solved], posed, epsilon)
            best = probe.optimum(posed)
            assert hit or not passes
            allowance = epsilon * abs(posed) @ (z + best) if hit and passes else 0
            assert posed @ best - allowance - 1e-9 <= score <= posed @ best + 1e-9


@pytest.mark.parametrize("local_search", [False, True])
def test_bounds_enclose_the_optimum(local_search):
    random = np.random.default_rng(1)
    for _ in range(20):
        probe = Probe(random_constraints(random), local_search)
        for spread in (0.1, 0.3, 1, 3):
            posed = random.normal(size=9)
            history = posed + random.normal(size=(4, 9)) * spread
            hit, score, bound = probe.ask(history, posed, np.inf)
            assert hit and score - 1e-9 <= posed @ probe.optimum(posed) <= bound + 1e-9
            assert score >= posed @ probe.optimum(history[0]) - 1e-9


def test_a_multiple_of_solved_coefficients_is_proved():
    random = np.random.default_rng(2)
    for factor in (0.3, 1, 2.5) * 5:
        solved = random.normal(size=9)
        assert Probe(random_constraints(random)).ask([solved], factor * solved, 0)[0]


def test_cache_stays_within_its_size():
    probe = Probe(random_constraints(np.random.default_rng(0)))
    entry = 16 * 9 / 2**20
    assert [probe.task.cache_layout(n * entry).capacity[0] for n in (0.1, 1.5, 7.5)] == [1, 1, 7]


def test_key_follows_the_constraints_not_the_object():
    first, again, other = (random_constraints(np.random.default_rng(seed)) for seed in (0, 0, 0))
    other.ub = other.ub + np.array([0, 0, 0, 1])
    assert FeasibleSet(first, 9).key == FeasibleSet([again], 9).key != FeasibleSet(other, 9).key
    assert FeasibleSet(None, 3).key != FeasibleSet(None, 4).key
