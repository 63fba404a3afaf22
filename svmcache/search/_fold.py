"""One split's rows, taken through a pipeline's earlier steps once, and the scores on them."""

import copy
import time
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from svmcache._sklearn import is_accuracy, response_methods, score, split_params, split_rows
from svmcache.search._plan import Job, Search


class Part(NamedTuple):
    """The test or training rows of a fold, to be scored."""

    rows: Any
    X: Any  # as the SVM takes them, or None if the scorer needs the whole pipeline
    y: Any
    params: dict[str, Any]


class _LastStep(BaseEstimator):
    """Keeps what a pipeline would give its SVM. A sampler changes the labels too."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.given_ = X, y
        return self


class Fold:
    """`lock` is held while code that may be the user's runs, so it need not be thread-safe."""

    def __init__(self, search: Search, job: Job, number: int, lock: AbstractContextManager) -> None:
        began = time.perf_counter()
        self.search, self.number, self.lock = search, number, lock
        self._whole = job.first.estimator
        # None unless the scorer is known to look at neither the rows nor the model.
        self.responses = None if job.plain else response_methods(search.scorer)
        self.train, test = search.splits[number]
        self.X, self.y = self._split(self.train)
        self.params = params = split_params(search.X, search.fit_params, self.train)
        self._steps = None
        if job.has_steps:
            name = self._whole.steps[-1][0]
            self.weights = params.pop(f"{name}__sample_weight", None)
            self._steps = clone(self._whole)
            self._steps.steps[-1] = (name, last := _LastStep())
            self._steps.fit(self.X, self.y, **params)
            self._steps.steps[-1] = (name, "passthrough")
            self.X, self.y = last.given_
        else:
            self.weights = params.get("sample_weight")
        self.seconds_a_fit = (time.perf_counter() - began) / sum(map(len, job.paths))
        self.parts = {"test_scores": self._part(test)}
        if search.return_train_score:
            self.parts["train_scores"] = self._part(self.train)

    def _split(self, rows: Any) -> tuple[Any, Any]:
        return split_rows(self._whole, self.search.X, self.search.y, rows, self.train)

    def _part(self, rows: Any) -> Part:
        raw, y = self._split(rows)
        X = None
        if self.responses is not None:
            # What fails here fails again in the scorer, where `error_score` applies.
            with suppress(Exception):
                X = raw if self._steps is None else self._steps.transform(raw)
        return Part(rows, X, y, split_params(self.search.X, self.search.score_params, rows))

    def score(self, svm: Any, part: Part) -> Any:
        scorer = self.search.scorer
        if part.X is not None and is_classifier(svm) and is_accuracy(scorer):
            # scikit-learn's checks on the labels outlast a small fit.
            with suppress(Exception):
                y = np.asarray(part.y).reshape(len(part.y))
                if y.dtype.kind != "f" or np.isin(y, svm.classes_).all():
                    return np.average(
                        svm.predict(part.X) == y, weights=part.params.get("sample_weight")
                    )
        with self.lock:
            model, X = svm, part.X
            if X is None:
                X = self._split(part.rows)[0]  # afresh, since a step may write to it
                if self._steps is not None:
                    model = copy.copy(self._steps)
                    model.steps = [*model.steps[:-1], (model.steps[-1][0], svm)]
            return score(model, X, part.y, scorer, part.params, self.search.error_score)
