"""Prediction against brute force."""

import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import LinearConstraint
from structured_cases import Stated, feasible_points, random_program

from svmcache.structured import Chain, MultiLabel, Program, StructuredPerceptron, _core

LAYOUTS = [np.asarray, sp.csr_array]


def with_weights(model, n_features, **attributes):
    estimator = StructuredPerceptron(model)
    vars(estimator).update(attributes, model_=model, n_features_in_=n_features)
    return estimator


def random_chain(random, width, n_features):
    shapes = {"coef_": (width, n_features), "transitions_": (width, width)}
    shapes |= dict.fromkeys(["intercept_", "start_", "end_"], width)
    weights = {name: random.normal(size=shape) for name, shape in shapes.items()}
    return with_weights(Chain(), n_features, classes_=np.arange(width), **weights)


def random_label_sets(random, width, n_features=3, coupling=1.0):
    pairs = np.tril(random.normal(size=(width, width)), -1) * coupling
    return with_weights(
        MultiLabel(),
        n_features,
        coef_=random.normal(size=(width, n_features)),
        intercept_=random.normal(size=width),
        pairwise_=pairs + pairs.T,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("width", "longest"), [(2, 9), (3, 6), (7, 4), (8, 4), (9, 4), (21, 3)])
def test_viterbi_matches_brute_force(layout, width, longest):
    random = np.random.default_rng(width)
    chain = random_chain(random, width, 43)
    X = [
        random.normal(size=(n, 43)) * (random.random((n, 43)) < 0.1) for n in range(1, longest + 1)
    ]
    for x, predicted in zip(X, chain.predict([layout(x) for x in X]), strict=True):
        paths = np.array(list(product(range(width), repeat=len(x))))
        scores = (x @ chain.coef_.T + chain.intercept_)[np.arange(len(x)), paths].sum(axis=1)
        scores += chain.transitions_[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        scores += chain.start_[paths[:, 0]] + chain.end_[paths[:, -1]]
        assert predicted.tolist() == paths[scores.argmax()].tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("coupling", [0.1, 2])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 6, 7, 10, 14])
def test_enumeration_matches_brute_force(layout, coupling, width):
    random = np.random.default_rng(width)
    model = random_label_sets(random, width, coupling=coupling)
    X = random.normal(size=(30, 3))
    sets = np.array(list(product([0, 1], repeat=width)))
    scores = (X @ model.coef_.T + model.intercept_) @ sets.T
    scores += ((sets @ model.pairwise_) * sets).sum(axis=1) / 2
    np.testing.assert_array_equal(model.predict(layout(X)), sets[scores.argmax(axis=1)])


@pytest.mark.parametrize("width", [33, 64])
def test_integer_program_takes_over_when_enumeration_gives_up(width, monkeypatch):
    random = np.random.default_rng(0)
    model, X = random_label_sets(random, width, coupling=0.01), random.normal(size=(2, 3))
    enumerated = model.predict(X)
    monkeypatch.setattr(_core, "best_subset", lambda *_: None)
    np.testing.assert_array_equal(model.predict(X), enumerated)


def test_labels_past_enumeration():
    random = np.random.default_rng(0)
    model, X = random_label_sets(random, 65, coupling=0), random.normal(size=(1, 3))
    np.testing.assert_array_equal(model.predict(X), X @ model.coef_.T + model.intercept_ > 0)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e25])
def test_integer_program_matches_brute_force(scale):
    random = np.random.default_rng(0)
    programs = [random_program(random) for _ in range(12)]
    model = with_weights(Stated(), 5, coef_=random.normal(size=5) * scale)
    for program, predicted in zip(programs, model.predict(programs), strict=True):
        points = feasible_points(program.constraints)
        best = points[(points @ program.features @ model.coef_).argmax()]
        np.testing.assert_array_equal(predicted, best)


def test_infeasible_program_is_named_in_prediction():
    programs = [Program(np.eye(2)), Program(np.eye(2), LinearConstraint([[1, 1]], 3))]
    with pytest.raises(ValueError, match="Example 1: its program is infeasible"):
        with_weights(Stated(), 2, coef_=np.ones(2)).predict(programs)


def test_threads_do_not_change_predictions():
    random = np.random.default_rng(0)
    chain = random_chain(random, 20, 10)
    X = [random.normal(size=(n, 10)) for n in random.integers(0, 60, 500)]
    one, many = (np.concatenate(chain.set_params(n_jobs=n).predict(X)) for n in (1, 3))
    np.testing.assert_array_equal(one, many)


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_narrower_instruction_sets(isa):
    chosen = "viterbi or enumeration_matches or linear_svc or reuse_test"
    command = [sys.executable, "-m", "pytest", "-q", os.path.dirname(__file__), "-k", chosen]
    done = subprocess.run(command, env={**os.environ, "SVMCACHE_ISA": isa}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
