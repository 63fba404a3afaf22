"""What a user meets: inputs, errors, storage, progress and Ctrl-C."""

import os
import pickle
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import LinearConstraint
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from structured_cases import BruteForce, Stated, label_sets, programs, sequences

import svmcache
from svmcache.structured import Chain, MultiLabel, Program, StructuredPerceptron, StructuredSVM

KINDS = [StructuredSVM, StructuredPerceptron]
BUILT_IN = [(Chain(), sequences()), (MultiLabel(), label_sets())]
CASES = [*BUILT_IN, (BruteForce(), programs())]


def flat(outputs):
    return np.concatenate(outputs).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("model", "data"), CASES)
def test_pickle_and_refit_give_the_same_model(kind, model, data):
    fitted = kind(model).fit(*data)
    for other in (pickle.loads(pickle.dumps(fitted)), kind(model).fit(*data)):
        np.testing.assert_array_equal(other.coef_, fitted.coef_)
        assert flat(other.predict(data[0])) == flat(fitted.predict(data[0]))
        assert other.fit_report_ == fitted.fit_report_
    assert fitted.score(*data) > 0.75


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_save_and_load(kind, layout, tmp_path):
    (X, y), (rows, sets) = sequences(), label_sets()
    words = [layout(x) for x in X], [labels.astype(str) for labels in y]
    for model, data in [(Chain(), words), (MultiLabel(), (layout(rows), sets))]:
        fitted = kind(model).fit(*data)
        svmcache.save(fitted, tmp_path / "model")
        loaded = svmcache.load(tmp_path / "model")
        assert flat(loaded.predict(data[0])) == flat(fitted.predict(data[0]))
        assert loaded.fit_report_ == fitted.fit_report_
        assert loaded.coef_.strides == fitted.coef_.strides  # or prediction would copy them


@pytest.mark.parametrize(("model", "data"), BUILT_IN)
@pytest.mark.parametrize("name", ["coef_", "intercept_"])
@pytest.mark.parametrize("damage", [lambda a: a[1:], lambda a: a * np.nan, lambda a: None])
def test_damaged_state_is_refused(model, data, name, damage):
    fitted = StructuredPerceptron(model).fit(*data)
    setattr(fitted, name, damage(getattr(fitted, name)))
    with pytest.raises(ValueError, match="its weights"):
        pickle.loads(pickle.dumps(fitted))


@pytest.mark.parametrize(("model", "data"), CASES)
def test_grid_search(model, data):
    search = GridSearchCV(StructuredSVM(model), {"C": [0.01, 0.1]}, cv=2, error_score="raise")
    assert search.fit(*data).best_score_ > 0.6


def test_chain_takes_strings_empty_sequences_and_mixed_layouts():
    X, y = sequences()
    X = [x.astype(np.float32) for x in X]
    expected = StructuredPerceptron(Chain()).fit([*X, np.zeros((0, 4))], [*y, []])
    layouts = [np.asarray, sp.coo_array, sp.csr_matrix, np.ndarray.tolist, np.asfortranarray]
    mixed = [layouts[index % 5](x) for index, x in enumerate(X)] + [np.zeros((0, 4))]
    names = np.array(["a", "bb", "ccc"])
    fitted = StructuredPerceptron(Chain()).fit(
        iter(mixed), [*(list(names[each]) for each in y), []]
    )
    np.testing.assert_allclose(fitted.coef_, expected.coef_)
    assert flat(fitted.predict(X)) == names[flat(expected.predict(mixed))].tolist()
    assert fitted.predict([np.zeros((0, 4))])[0].shape == (0,)
    assert fitted.score(X[:1], [["unseen"] * len(X[0])]) == 0


def test_score_is_the_weighted_share_of_right_parts():
    X, y = programs()
    fitted = StructuredSVM(BruteForce(), C=0.1).fit(X, y)
    right = np.equal(flat(fitted.predict(X)), flat(y))
    assert fitted.score(X, y) == pytest.approx(np.average(right, weights=flat([x.loss for x in X])))


@pytest.mark.parametrize("kind", KINDS)
def test_programs_without_variables_or_constraints(kind):
    X = [Program(np.zeros((0, 2))), Program(sp.eye_array(2)), Program([[1, 0]], [])]
    y = [[], [1, 0], [1]]
    assert [z.tolist() for z in kind(Stated()).fit(X, y).predict(X)] == y


def test_a_model_may_reuse_its_buffers():
    class Reusing(BruteForce):
        shared = Program(np.zeros((9, 5)), LinearConstraint(np.zeros((4, 9))))

        def program(self, x):
            self.shared.features[:], self.shared.constraints.A[:] = x.features, x.constraints.A
            self.shared.constraints.lb, self.shared.constraints.ub = (
                x.constraints.lb,
                x.constraints.ub,
            )
            return replace(self.shared, loss=x.loss)

    reusing, plain = (
        StructuredSVM(model, C=0.1).fit(*programs()) for model in (Reusing(), BruteForce())
    )
    np.testing.assert_array_equal(reusing.coef_, plain.coef_)


ONE_OF_TWO = LinearConstraint([[1, 1]], 1, 1)
GOOD = Program(np.eye(2), ONE_OF_TWO)


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (Chain(), np.eye(2), [0], "2 tokens, but labels of shape"),
        (Chain(), np.eye(3), [0, 1, 0], "3 features, but 2"),
        (Chain(), np.ones(2), [0, 1], "2-D"),
        (Chain(), [[0, 1], [np.nan, 0]], [0, 1], "NaN"),
        (Chain(), sp.csr_array([[1e200, 0], [0, 1]]), [0, 1], "exceed"),
        (Chain(), np.eye(2) * 1j, [0, 1], "complex"),
        (Chain(), np.eye(2), ["a", "b"], "mix strings and numbers"),
        (MultiLabel(), [0, np.inf], [0, 1], "infinity"),
        (MultiLabel(), [0, 1], [0, 2], "other than 0 and 1"),
        (MultiLabel(), [0, 1], [0], "differs in length"),
        (Stated(), GOOD, [1, 1], "gold output breaks constraint 0"),
        (Stated(), GOOD, [0.5, 0.5], "other than 0 and 1"),
        (Stated(), GOOD, [1], "2 variables, but the gold output"),
        (Stated(), Program(np.eye(2), LinearConstraint([[2, 2]], 1, 1)), [0, 1], "infeasible"),
        (Stated(), Program(np.ones((3, 2)), ONE_OF_TWO), [0, 1, 0], "constraints on 2"),
        (Stated(), Program(np.eye(2), ([[1, 1]], 1, 1)), [0, 1], "not a LinearConstraint"),
        (Stated(), replace(GOOD, loss=-1), [0, 1], "loss"),
    ],
)
def test_errors_name_the_example(model, x, y, message):
    good = {Chain: np.eye(2), MultiLabel: [1, 0], Stated: GOOD}[type(model)]
    with pytest.raises(ValueError, match=f"Example 1: .*{message}"):
        StructuredSVM(model).fit([good, x, good], [[0, 1], y, [1, 0]])


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_single_precision_faults_are_found(value):
    with pytest.raises(ValueError, match="Example 1"):
        StructuredSVM(MultiLabel()).fit(np.float32([[1], [value]]), [[0], [1]])


@pytest.mark.parametrize(("model", "data"), CASES)
def test_a_failed_fit_keeps_the_model(model, data):
    X, y = data
    with pytest.raises(NotFittedError):
        StructuredPerceptron(model).predict(X)
    fitted = StructuredPerceptron(model).fit(X, y)
    before = flat(fitted.predict(X))
    with pytest.raises(ValueError, match=f"Example {len(X) - 1} is missing"):
        fitted.fit(X, y[:-1])
    assert flat(fitted.predict(X)) == before


def test_refit_with_another_model_leaves_nothing_behind():
    fitted = StructuredPerceptron(Chain()).fit(*sequences())
    assert not hasattr(fitted.set_params(model=MultiLabel()).fit(*label_sets()), "transitions_")


def test_limits_and_parameters():
    with pytest.raises(ValueError, match="the limit is 100"):
        StructuredSVM(MultiLabel("all")).fit(*label_sets(width=101))
    with pytest.raises(ValueError, match="the limit is 2,000"):
        StructuredSVM(MultiLabel()).fit(*label_sets(width=2001))
    with pytest.raises(ValueError, match="no examples"):
        StructuredSVM(Chain()).fit([], [])
    for name, value in {"model": Chain, "C": 0, "epsilon": -1, "cache_size": 0}.items():
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            StructuredSVM(**{"model": Chain(), name: value}).fit(*sequences())


def test_a_faulty_solver_is_reported():
    class Greedy(Stated):
        def solve(self, coefficients, constraints):
            return np.ones(2)

    class Failing(Stated):
        def solve(self, coefficients, constraints):
            raise KeyError("licence")

    with pytest.raises(ValueError, match="Example 0: the solver's answer breaks"):
        StructuredSVM(Greedy()).fit([GOOD], [[0, 1]])
    with pytest.raises(KeyError, match="on example 0"):
        StructuredPerceptron(Failing()).fit([GOOD], [[0, 1]])


@pytest.mark.parametrize(("kind", "figure"), [(KINDS[0], "gap="), (KINDS[1], "mistakes=")])
def test_progress(kind, figure, capsys):
    kind(Chain()).fit(*sequences())
    assert capsys.readouterr() == ("", "")
    kind(Chain(), verbose=True).fit(*sequences())
    assert figure in capsys.readouterr().err


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_stops_one_long_sequence(kind):
    random = np.random.default_rng(0)
    X, y = [random.normal(size=(5000, 2))], [random.integers(0, 1500, 5000)]
    estimator = kind(Chain())
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    start = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        try:
            estimator.fit(X, y)
        finally:
            timer.cancel()
    assert time.monotonic() - start < 2 and not hasattr(estimator, "model_")


@pytest.mark.skipif("SVMCACHE_DATA" not in os.environ, reason="needs SVMCACHE_DATA")
def test_ocr_reaches_the_published_accuracy():
    from structured_data import ocr

    train, test = ocr(Path(os.environ["SVMCACHE_DATA"]))
    assert StructuredSVM(Chain(), C=0.01).fit(*train).score(*test) >= 0.788
