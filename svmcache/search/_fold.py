"""One split's rows, taken through a pipeline's earlier steps once, and the scores on them."""

import copy
import time
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score
from sklearn.metrics._scorer import _MultimetricScorer, _PassthroughScorer, _Scorer
from sklearn.model_selection._validation import _score
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params

from svmcache.search._plan import Job, Study


def _scorers(scorer: Any) -> list[Any]:
    return list(scorer._scorers.values()) if isinstance(scorer, _MultimetricScorer) else [scorer]


def sees_only_predictions(scorer: Any) -> bool:
    """Whether a scorer is known to look at neither the rows nor the model that it is given."""
    return all(type(each) in (_Scorer, _PassthroughScorer) for each in _scorers(scorer))


def needs_probabilities(scorer: Any) -> bool:
    methods = [getattr(each, "_response_method", "predict") for each in _scorers(scorer)]
    # Of several methods a scorer takes the first that exists, and an SVM has all but these.
    return not sees_only_predictions(scorer) or any("proba" in np.ravel(m)[0] for m in methods)


def _is_accuracy(scorer: Any, svm: Any) -> bool:
    if type(scorer) is _Scorer:
        return (scorer._score_func, scorer._sign, scorer._kwargs) == (accuracy_score, 1, {}) and (
            scorer._response_method == "predict" and is_classifier(svm)
        )
    return type(scorer) is _PassthroughScorer and is_classifier(svm)


class Part(NamedTuple):
    """The test or training rows of a fold, to be scored."""

    rows: Any
    X: Any  # as the SVM takes them, or None if the scorer needs the whole pipeline
    y: Any
    params: dict[str, Any]


class Fold:
    """`turn` is held while code that may be the user's runs, so it need not be thread-safe."""

    def __init__(self, study: Study, job: Job, number: int, turn: AbstractContextManager) -> None:
        began = time.perf_counter()
        self.study, self.number, self.turn = study, number, turn
        self._whole = job.first.estimator
        self.train, test = study.splits[number]
        self.X, self.y = self._split(self.train)
        params = _check_method_params(study.X, study.fit_params, self.train)
        self._steps = None
        if job.has_steps:
            name = self._whole.steps[-1][0]
            self.weights = params.pop(f"{name}__sample_weight", None)
            self._steps = clone(self._whole)
            self._steps.steps[-1] = (name, "passthrough")
            self.X = self._steps.fit_transform(self.X, self.y, **params)
        else:
            self.weights = params.get("sample_weight")
        self.seconds_a_fit = (time.perf_counter() - began) / sum(map(len, job.paths))
        self.parts = {"test_scores": self._part(test)}
        if study.return_train_score:
            self.parts["train_scores"] = self._part(self.train)

    def _split(self, rows: Any) -> tuple[Any, Any]:
        return _safe_split(self._whole, self.study.X, self.study.y, rows, self.train)

    def _part(self, rows: Any) -> Part:
        raw, y = self._split(rows)
        X = None
        if sees_only_predictions(self.study.scorer):
            # What fails here fails again in the scorer, where `error_score` applies.
            with suppress(Exception):
                X = raw if self._steps is None else self._steps.transform(raw)
        return Part(rows, X, y, _check_method_params(self.study.X, self.study.score_params, rows))

    def score(self, svm: Any, part: Part) -> Any:
        scorer = self.study.scorer
        if part.X is not None and _is_accuracy(scorer, svm):
            # scikit-learn's checks on the labels outlast a small fit.
            with suppress(Exception):
                y = np.asarray(part.y).reshape(len(part.y))
                if y.dtype.kind != "f" or np.isin(y, svm.classes_).all():
                    return np.average(
                        svm.predict(part.X) == y, weights=part.params.get("sample_weight")
                    )
        with self.turn:
            model, X = svm, part.X
            if X is None:
                X = self._split(part.rows)[0]  # afresh, since a step may write to it
                if self._steps is not None:
                    model = copy.copy(self._steps)
                    model.steps = [*model.steps[:-1], (model.steps[-1][0], svm)]
            return _score(model, X, part.y, scorer, part.params, self.study.error_score)
