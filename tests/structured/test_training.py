"""The SVM against its primal and LinearSVC, and the perceptron against a naive one."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from structured_cases import (
    BruteForce,
    Stated,
    all_points,
    feasible_points,
    label_sets,
    programs,
    sequences,
)

from svmcache.structured import Chain, MultiLabel, Program, StructuredPerceptron, StructuredSVM
from svmcache.structured._training import TrainingRun


def chain_features(x, labels):
    onehot, edges = np.eye(3)[list(labels)], np.zeros((3, 3))
    np.add.at(edges, (list(labels[:-1]), list(labels[1:])), 1)
    return np.r_[(onehot.T @ x).ravel(), onehot.sum(axis=0), edges.ravel(), onehot[0], onehot[-1]]


def set_features(x, z):
    return np.r_[np.outer(z, x).ravel(), z, np.outer(z, z)[np.tril_indices(len(z), -1)]]


def weights_of(fitted):
    if isinstance(fitted.model, Chain):
        names = ["coef_", "intercept_", "transitions_", "start_", "end_"]
        return np.concatenate([getattr(fitted, name).ravel() for name in names])
    if isinstance(fitted.model, MultiLabel):
        pairs = fitted.pairwise_[np.tril_indices(len(fitted.coef_), -1)]
        return np.r_[fitted.coef_.ravel(), fitted.intercept_, pairs]
    return fitted.coef_


def primal(fitted, X, y):
    w, slacks = weights_of(fitted), []
    for x, gold in zip(X, y, strict=True):
        if isinstance(fitted.model, Chain):
            outputs, phi, costs = (
                np.array(list(product(range(3), repeat=len(x)))),
                chain_features,
                1,
            )
        elif isinstance(fitted.model, MultiLabel):
            outputs, phi, costs = all_points(len(gold)), set_features, 1
        else:
            outputs, phi, costs = (
                feasible_points(x.constraints),
                lambda x, z: z @ x.features,
                x.loss,
            )
        scores = np.array([phi(x, z) for z in outputs]) @ w - phi(x, gold) @ w
        slacks.append((scores + ((outputs != gold) * costs).sum(axis=1)).max())
    return w @ w / 2 + fitted.fit_report_.C * np.square(slacks).sum()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("C", [0.05, 1])
def test_gap_closes_on_built_in_models(layout, C):
    chains, sets = sequences(longest=4), label_sets()
    for model, (X, y), given in [
        (Chain(), chains, [layout(x) for x in chains[0]]),
        (MultiLabel(), sets, layout(sets[0])),
    ]:
        fitted = StructuredSVM(model, C=C, tol=1e-5).fit(given, y)
        report = fitted.fit_report_
        assert report.certified and report.gap <= 1e-5 * report.dual and report.cache_hits == 0
        assert primal(fitted, X, y) == pytest.approx(report.dual + report.gap, rel=1e-10)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("local_search", [False, True])
@pytest.mark.parametrize("cache_size", [1e-9, 0.01, 200])
def test_cached_gap_is_certified(seed, local_search, cache_size):
    X, y = programs(seed=seed)
    model = BruteForce(local_search)
    fitted = StructuredSVM(model, C=0.1, tol=1e-3, cache_size=cache_size).fit(X, y)
    report = fitted.fit_report_
    assert report.certified and report.solver_calls == model.calls
    assert (
        -1e-9 <= primal(fitted, X, y) - report.dual <= report.gap + 1e-9 <= 1.001e-3 * report.dual
    )


@pytest.mark.parametrize("local_search", [False, True])
def test_cache_saves_calls_at_any_epsilon(local_search):
    X, y = programs(150)
    fits = [
        StructuredSVM(BruteForce(local_search), C=0.1, **options).fit(X, y)
        for options in ({"amortize": False}, {}, {"epsilon": 10})
    ]
    uncached, default, loose = (fitted.fit_report_ for fitted in fits)
    assert uncached.cache_hits == 0 and loose.certified and loose.gap <= 0.01 * loose.dual
    assert max(loose.solver_calls, default.solver_calls) < uncached.solver_calls / 2
    assert primal(fits[2], X, y) <= loose.dual + loose.gap + 1e-9


def test_default_solver_trains_like_brute_force():
    X, y = programs(8)
    fitted = StructuredSVM(Stated(), C=0.1).fit(X, y)
    assert primal(fitted, X, y) <= 1.01 * fitted.fit_report_.dual
    searching = StructuredSVM(BruteForce(local_search=True), C=0.1).fit(X, y)
    assert fitted.model._task(fitted, X, y, reset=False).local_search
    assert fitted.fit_report_.dual == pytest.approx(searching.fit_report_.dual, rel=0.01)


def test_a_solver_may_enforce_more_than_the_constraints_state():
    class EvenParity(Stated):
        def solve(self, coefficients, constraints):
            points = all_points(4)[all_points(4).sum(axis=1) % 2 == 0]
            return points[(points @ coefficients).argmax()]

    random = np.random.default_rng(0)
    X = [Program(random.normal(size=(4, 3))) for _ in range(20)]
    y = [EvenParity().solve(x.features.sum(axis=1), None) for x in X]
    cached, plain = (
        StructuredSVM(EvenParity(), tol=1e-4, amortize=on).fit(X, y) for on in (True, False)
    )
    assert cached.fit_report_.dual == pytest.approx(plain.fit_report_.dual, rel=1e-4)


def test_many_labels_train_through_the_cache():
    X, y = label_sets(4, 33)
    fitted = StructuredSVM(MultiLabel("all"), C=1e-5).fit(X, y)
    assert fitted.fit_report_.certified and fitted.fit_report_.cache_hits > 0
    scores = X @ fitted.coef_.T + fitted.intercept_
    assert np.abs(scores).max() + np.abs(fitted.pairwise_).sum(axis=1).max() < 1
    # With weights this small, the most violated set is the complement of gold.
    w = weights_of(fitted)
    slacks = [
        33 + (set_features(x, 1 - z) - set_features(x, z)) @ w for x, z in zip(X, y, strict=True)
    ]
    assert w @ w / 2 + 1e-5 * np.square(slacks).sum() == pytest.approx(
        fitted.fit_report_.dual, rel=0.01
    )


@pytest.mark.parametrize("amortize", [False, True])
def test_unfinished_fit_warns_with_a_true_gap(amortize):
    X, y = programs()
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        fitted = StructuredSVM(BruteForce(), tol=1e-9, max_iter=2, amortize=amortize).fit(X, y)
    report = fitted.fit_report_
    assert fitted.n_iter_ == 2 and not report.converged and not report.certified
    assert report.dual <= primal(fitted, X, y) <= report.dual + report.gap + 1e-9


def test_two_classes_match_linear_svc():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 37))
    y = (X[:, 0] + random.normal(size=60) > 0).astype(int)
    rival = LinearSVC(C=0.3, tol=1e-10, max_iter=10**5, fit_intercept=False).fit(X, y)
    ours = StructuredSVM(BruteForce(), C=0.3, tol=1e-11).fit(
        [Program(x[None]) for x in X], y[:, None]
    )
    np.testing.assert_allclose(ours.coef_, rival.coef_[0], atol=1e-5)

    rival.set_params(fit_intercept=True).fit(X, y)
    ours = StructuredSVM(MultiLabel(), C=0.3, tol=1e-11).fit(X, y[:, None])
    np.testing.assert_allclose(ours.coef_, rival.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.intercept_, rival.intercept_, atol=1e-5)


def test_perceptron_matches_a_naive_average():
    X, y = programs(20, noise=3)
    fitted = StructuredPerceptron(BruteForce(), max_iter=3, amortize=False, random_state=5).fit(
        X, y
    )
    random = np.random.default_rng(np.random.RandomState(5).randint(2**31))
    w, history = np.zeros(5), []
    for index in np.concatenate([random.permutation(20) for _ in range(3)]):
        x = X[index]
        wrong = y[index] - BruteForce().solve(x.features @ w, x.constraints)
        w = w + (abs(wrong) @ x.loss > 0) * wrong @ x.features
        history.append(w)
    np.testing.assert_allclose(fitted.coef_, np.mean(history, axis=0))
    assert fitted.fit_report_.solver_calls == 60 and not fitted.fit_report_.converged


@pytest.mark.parametrize("epsilon", [0, 1e6])
@pytest.mark.parametrize("local_search", [False, True])
def test_perceptron_believes_only_an_exact_epoch(epsilon, local_search, monkeypatch):
    last = []
    monkeypatch.setattr(
        TrainingRun, "draw", lambda self: last.append(self.trainer.weights[0][0].copy())
    )
    X, y = programs(25, noise=0)
    fitted = StructuredPerceptron(BruteForce(local_search), epsilon=epsilon, max_iter=2000).fit(
        X, y
    )
    assert fitted.fit_report_.converged and fitted.fit_report_.cache_hits > 0
    for x, gold in zip(X, y, strict=True):
        assert abs(BruteForce().solve(x.features @ last[-1], x.constraints) - gold) @ x.loss == 0


@pytest.mark.parametrize("kind", [StructuredSVM, StructuredPerceptron])
def test_transitions_carry_what_features_cannot(kind):
    y = [(np.arange(6) + start) % 3 for start in range(3)] * 4
    X = [np.eye(3)[labels] * (np.arange(6) == 0)[:, None] for labels in y]
    assert kind(Chain()).fit(X, y).score(X, y) == 1
