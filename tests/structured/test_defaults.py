"""Named and raw features, tagging schemes, many labels, loose tolerances and time limits."""

import json
import pickle
import time
from itertools import pairwise, product

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import TESTS, run_python
from scipy.optimize import LinearConstraint, linear_sum_assignment
from sklearn.datasets import make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC
from structured_cases import BruteForce, Stated, all_points, label_sets, programs, sequences

import svmcache
from svmcache.structured import Chain, MultiLabel, Program, StructuredPerceptron, StructuredSVM

KINDS = [StructuredSVM, StructuredPerceptron]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_wide_features_cost_neither_rounds_nor_accuracy(kind, layout):
    (X, y), (unseen, gold), random = (
        sequences(200, 12),
        sequences(200, 12, 1),
        np.random.default_rng(0),
    )

    def widened(examples):
        return [layout(np.c_[x, random.integers(1, 500, (len(x), 2))]) for x in examples]

    plain, wide = kind(Chain()).fit(X, y), kind(Chain()).fit(widened(X), y)
    assert wide.scale_.tolist() == [1, 1, 1, 1, 512, 512] and wide.n_iter_ <= 2 * plain.n_iter_
    assert wide.score(widened(unseen), gold) > plain.score(unseen, gold) - 0.015
    assert (StructuredPerceptron(Chain(), rescale=False).fit(widened(X), y).scale_ == 1).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_features_far_from_zero_cost_no_accuracy(kind, layout):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    far, y = rows * [1, 10, 1] + [0, 2000, -120], rows[:, 1] > rows[:, 2]
    both = np.c_[y, rows[:, 2] > 0].astype(int)
    assert kind(MultiLabel()).fit(layout(far), both).score(layout(far), both) > 0.98
    examples, tags = [layout(each) for each in np.split(far, 200)], np.split(y, 200)
    assert kind(Chain()).fit(examples, tags).score(examples, tags) > 0.97


def test_dicts_are_the_matrices_of_their_vocabulary(tmp_path):
    X, y = sequences()
    tokens = [
        [{"a": r[0], "in": {"b": r[1]}, "up": r[2] > 0.5, "w": "xy"[int(r[3] > 0)]} for r in x]
        for x in X
    ]
    named = StructuredSVM(Chain()).fit([[], *tokens], [[], *y])
    columns = [named.vocabulary_[name] for name in ("a", "in=b", "up", "w=x", "w=y")]
    matrices = [np.c_[x[:, :2], x[:, 2] > 0.5, x[:, 3] <= 0, x[:, 3] > 0] for x in X]
    plain = StructuredSVM(Chain()).fit([np.zeros((0, 5)), *matrices], [[], *y])
    assert_allclose(named.coef_[:, columns], plain.coef_, atol=1e-9)
    svmcache.save(named, tmp_path / "model")
    unseen = [[token | {"new": "word"} for token in each] for each in tokens]
    for model in svmcache.load(tmp_path / "model"), pickle.loads(pickle.dumps(named)):
        assert_array_equal(np.hstack(model.predict(unseen)), np.hstack(plain.predict(matrices)))
    assert named.predict([[]])[0].shape == (0,) and len(named.predict([[{}, {"z": 1}]])[0]) == 2
    with pytest.raises(ValueError, match="fitted on matrices"):
        plain.predict(tokens)
    for bad in {"a": None}, {"a": np.nan}, {"a": [1]}, 3:
        with pytest.raises(ValueError, match="Example 1"):
            named.predict([tokens[0], [bad]])
    assert StructuredSVM(Chain()).fit([[["p"], ["q", "r"]]], [[0, 1]]).n_features_in_ == 3


def noisy_tags(kind, sentences, **options):
    """Fit on clean features, and return the transitions predicted for random ones."""
    y = [each.split() for each in sentences] * 3
    names = sorted({tag for tags in y for tag in tags})
    X = [np.eye(len(names))[[names.index(tag) for tag in tags]] for tags in y]
    model = kind(Chain(**options)).fit(X, y)
    assert model.score(X, y) > 0.8
    rows = 50 * np.random.default_rng(0).normal(size=(400, 5, len(names)))
    predicted = pickle.loads(pickle.dumps(model)).predict(rows)
    return {pair for tags in predicted for pair in pairwise([None, *tags.tolist(), None])}


@pytest.mark.parametrize("kind", KINDS)
def test_tagging_schemes(kind):
    bio = ["B-a I-a O", "O B-b I-b B-a"]
    everything = {*product([None, "O", "B-a", "I-a", "B-b", "I-b"], repeat=2)} - {(None, None)}
    legal = {(a, b) for a, b in everything if (b or "O")[0] != "I" or (a or "O")[-1] == b[-1]}
    assert noisy_tags(kind, bio) == legal
    assert noisy_tags(kind, bio, forbidden=None) == everything
    assert noisy_tags(kind, [*bio, "O I-a"]) == everything
    given = {("O", "O"), (None, "I-a"), ("I-b", None)}
    assert noisy_tags(kind, bio, forbidden=list(given)) == everything - given
    for a, b in noisy_tags(kind, ["B-a I-a L-a O U-b", "U-a B-b L-b"]):
        a, b = a or "O", b or "O"
        assert (a[0] in "BI") == (b[0] in "IL") and (a[0] not in "BI" or a[-1] == b[-1])


def test_impossible_constraints_are_refused():
    X, y = [np.eye(2)], [["B", "L"]]
    with pytest.raises(ValueError, match="Example 1: every labelling"):
        StructuredSVM(Chain()).fit(X, y).predict([np.eye(2), np.eye(1, 2)])
    for forbidden, message in (
        ([("B", "L")], "Example 0"),
        ([("B", "?")], "pair"),
        ("x", "forbidden"),
    ):
        with pytest.raises(ValueError, match=message):
            StructuredSVM(Chain(forbidden)).fit(X, y)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("pairs", ["tree", "forest"])
def test_trees_are_exact_in_training_and_prediction(pairs, layout, tmp_path):
    X, y = label_sets(80, 9)
    model = StructuredSVM(MultiLabel(pairs), C=0.05, tol=1e-4).fit(layout(X), y)
    svmcache.save(model, tmp_path / "model")
    sets, count = all_points(9), sp.csgraph.connected_components
    trees, tree_of = count(model.pairwise_ != 0)
    assert trees == 9 - len(model.edges_) and (trees == 1 if pairs == "tree" else 1 < trees < 9)

    def scores(z):
        return (X @ model.coef_.T + model.intercept_) @ z.T + (z @ model.pairwise_ * z).sum(1) / 2

    assert_array_equal(svmcache.load(tmp_path / "model").predict(X), sets[scores(sets).argmax(1)])
    weights = np.r_[model.coef_.ravel(), model.intercept_, model.pairwise_[*model.edges_.T]]
    primal = weights @ weights / 2
    for own in tree_of == np.arange(trees)[:, None]:
        losses = (sets * own != (y * own)[:, None]).sum(axis=2)
        slacks = (scores(sets * own) + losses).max(axis=1) - scores(y * own).diagonal()
        primal += 0.05 * slacks @ slacks / (own.sum() if trees > 1 else 1)
    assert primal == pytest.approx(model.fit_report_.dual + model.fit_report_.gap, rel=1e-9)


def test_many_labels_match_one_against_the_rest():
    X, y = make_multilabel_classification(1400, 40, n_classes=40, length=200, random_state=0)
    y[:, 0] = 0
    ours = StructuredSVM(MultiLabel()).fit(X[:1000], y[:1000])
    peer = OneVsRestClassifier(LinearSVC()).fit(X[:1000], y[:1000, 1:])
    errors = (ours.predict(X[1000:]) != y[1000:]).sum()
    assert errors <= 1.02 * (peer.predict(X[1000:]) != y[1000:, 1:]).sum()
    assert ours.history_.dual[-1] == pytest.approx(ours.fit_report_.dual)


class Matching(Stated):
    def solve(self, coefficients, constraints):
        return np.eye(8)[linear_sum_assignment(coefficients.reshape(8, 8), True)[1]].ravel()


@pytest.mark.parametrize("kind", KINDS)
def test_a_loose_epsilon_costs_no_accuracy(kind):
    random, ones = np.random.default_rng(0), np.ones(8)
    each = LinearConstraint(np.r_[np.kron(np.eye(8), ones), np.kron(ones, np.eye(8))], 1, 1)
    w, X = (
        random.normal(size=30),
        [Program(x, each, 0.5) for x in random.normal(size=(200, 64, 30))],
    )
    y = [Matching().solve(x.features @ w + 0.5 * random.normal(size=64), None) for x in X]
    exact, loose = (kind(Matching(), epsilon=e).fit(X[:100], y[:100]) for e in (0, 10))
    assert loose.score(X[100:], y[100:]) > exact.score(X[100:], y[100:]) - 0.005


@pytest.mark.parametrize(("model", "data"), [(Chain(), sequences()), (BruteForce(), programs())])
def test_history(model, data):
    svm, perceptron = (kind(model).fit(*data) for kind in KINDS)
    for fitted in svm, perceptron:
        past = fitted.history_
        assert {len(each) for each in past.values()} == {fitted.n_iter_}
        assert past.solver_calls[-1] == fitted.fit_report_.solver_calls
        assert (np.diff(past.seconds) > 0).all()
    past = svm.history_
    assert past.dual.max() <= past.primal.min() <= 1.01 * past.dual[-1]
    assert perceptron.history_.mistakes[-1] == perceptron.fit_report_.mistakes


@pytest.mark.parametrize("kind", KINDS)
def test_max_time_stops_within_a_round(kind):
    class Slow(BruteForce):
        def solve(self, coefficients, constraints):
            time.sleep(0.02)
            return super().solve(coefficients, constraints)

    X, y = programs(100)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        fitted = kind(Slow(), amortize=False, max_time=0.2).fit(X, y)
    report = fitted.fit_report_
    assert report.timed_out and not report.converged and report.solver_calls < 20
    assert np.isfinite(fitted.coef_).all()
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert kind(MultiLabel(), max_time=1e-9).fit(*label_sets(50, 20)).n_iter_ == 1


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_constraints_have_the_solver_s_tolerance(unit):
    limit = LinearConstraint(unit * np.full((1, 5), np.float32(0.1), float), ub=0.3 * unit)
    X, y = [Program(np.eye(5), limit)], [[1, 1, 1, 0, 0]]
    assert StructuredSVM(Stated()).fit(X, y).predict(X)[0].tolist() == y[0]
    with pytest.raises(ValueError, match="breaks constraint"):
        StructuredSVM(Stated()).fit(X, [[1, 1, 1, 1, 0]])


def test_a_program_that_highs_refuses_is_not_called_infeasible():
    X = [Program(np.eye(2), LinearConstraint([[1e30, 1]], ub=1))]
    with pytest.raises(RuntimeError, match="Model error"):
        StructuredSVM(Stated()).fit(X, [[0, 1]])


def test_the_entity_relation_example():
    printed = run_python(str(TESTS.parent / "examples" / "entity_relations.py"))
    assert min(json.loads(printed.splitlines()[-1]).values()) > 0.9
