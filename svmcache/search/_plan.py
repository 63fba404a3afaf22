"""Sorts a grid's candidates by the work that they can share."""

import sys
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from svmcache._estimators.base import check_parameters
from svmcache.linear import LinearSVC, LinearSVR
from svmcache.svm import BY_FORMULATION

Outcome = dict[str, Any]  # of one fit, as scikit-learn's `_fit_and_score` gives it


@dataclass(frozen=True)
class Search:
    """What every fit of a search has in common. A worker receives it once."""

    X: Any
    y: Any
    splits: list[tuple[Any, Any]]  # arrays of row numbers, none negative
    scorer: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    error_score: Any
    return_train_score: bool


class Candidate(NamedTuple):
    number: int
    estimator: Any  # unfitted, with the candidate's parameters set

    @property
    def svm(self) -> Any:
        resampling = getattr(sys.modules.get("imblearn.pipeline"), "Pipeline", None)
        is_pipeline = type(self.estimator) in (Pipeline, resampling)
        return self.estimator[-1] if is_pipeline else self.estimator


Path = list[Candidate]  # they differ only in C, which rises, or else only in nu


@dataclass(frozen=True)
class Job:
    """Paths that share a pipeline's earlier steps, and the folds to walk them on."""

    paths: list[Path]
    folds: range
    plain: bool = False  # nothing can be shared: each candidate is fitted through its own `fit`

    @property
    def first(self) -> Candidate:
        return self.paths[0][0]

    @property
    def has_steps(self) -> bool:
        return not self.plain and self.first.svm is not self.first.estimator

    @property
    def calls_python(self) -> bool:
        return self.plain or any(callable(path[0].svm.kernel) for path in self.paths)


def _prefix(candidate: Candidate) -> str:
    """What the names of the SVM's parameters begin with."""
    return "" if candidate.svm is candidate.estimator else f"{candidate.estimator.steps[-1][0]}__"


def _can_share(candidate: Candidate, fit_params: dict[str, Any]) -> bool:
    """A subclass may fit in its own way, and what is invalid must fail as it does in `fit`."""
    try:
        if type(candidate.svm) not in BY_FORMULATION.values():
            return False
        check_parameters(candidate.svm)
        candidate.svm.solver_settings()
    except (ValueError, TypeError, IndexError):
        return False
    prefix = _prefix(candidate)
    if prefix and get_config()["enable_metadata_routing"]:
        return not fit_params
    return all(name == prefix + "sample_weight" for name in fit_params if name.startswith(prefix))


def starts_warm(candidate: Candidate) -> bool:
    """Whether it is a valid linear SVM, which can start from the weights of a smaller C."""
    try:
        if type(candidate.svm) not in (LinearSVC, LinearSVR):
            return False
        check_parameters(candidate.svm)
    except (ValueError, TypeError, IndexError):
        return False
    # A start would shape a fit that is meant to stop early.
    return candidate.svm.max_time is None and candidate.svm.max_iter >= LinearSVC.max_iter


def _key(params: dict[str, Any]) -> Hashable:
    return frozenset(
        (name, type(value), value if isinstance(value, str | int | float) else id(value))
        for name, value in params.items()
    )


def walked(svm: Any) -> str:
    """The parameter that changes along a path."""
    return "C" if hasattr(svm, "C") else "nu"


def plan(estimator: Any, grid: list[dict[str, Any]], search: Search) -> list[Job]:
    """One job for each setting of the earlier steps, and one for each candidate that fits alone."""
    folds = range(len(search.splits))
    groups: dict[Hashable, dict[Hashable, Path]] = {}
    alone: dict[Hashable, Path] = {}
    for number, params in enumerate(grid):
        candidate = Candidate(number, clone(estimator).set_params(**clone(params, safe=False)))
        if not _can_share(candidate, search.fit_params):
            key: Hashable = number
            if starts_warm(candidate):
                key = _key(
                    {name: params[name] for name in params.keys() - {_prefix(candidate) + "C"}}
                )
            alone.setdefault(key, []).append(candidate)
            continue
        prefix, svm = _prefix(candidate), candidate.svm
        steps = {name: params[name] for name in params if not f"{name}__".startswith(prefix)}
        fixed = {name: params[name] for name in params if name != prefix + walked(svm)}
        # A precomputed kernel is split by columns too.
        paths = groups.setdefault((_key(steps), svm.kernel == "precomputed"), {})
        paths.setdefault(_key(fixed), []).append(candidate)
    shared = [
        [sorted(path, key=lambda each: getattr(each.svm, "C", 0)) for path in paths.values()]
        for paths in groups.values()
    ]
    for path in alone.values():
        path.sort(key=lambda each: each.svm.C if starts_warm(each) else 0)
    return [Job(paths, folds) for paths in shared] + [
        Job([path], folds, plain=True) for path in alone.values()
    ]
