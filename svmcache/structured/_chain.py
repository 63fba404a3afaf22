"""Sequence labelling."""

import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmcache._engine.rows import Floats, Indices, Rows
from svmcache._estimators.base import StoredEstimator, check_parameters
from svmcache._estimators.validation import check_rows, encode_labels, require_two_classes
from svmcache.structured import _core
from svmcache.structured._task import (
    StructuredModel,
    Task,
    Weights,
    as_list,
    check_same_count,
    check_values,
    naming,
    stack,
)

# Begin; inside or middle; last or end; unit or single. Then the type of the span, if any.
_SPAN_TAG = re.compile(r"([BIMLEUS])(?:[-_](.+))?")
_NAMES = (list, tuple, set, frozenset)


class BaseChain(StructuredModel, StoredEstimator):
    """All of `Chain` but its parameter and its docstring."""

    forbidden: Any

    _added_parameters = ("forbidden",)

    def _task(self, owner: Any, X: Any, y: Any, *, reset: bool) -> Task:
        read = _vectorize if _has_names(X, hasattr(owner, "vocabulary_")) else stack
        rows, offsets = read(owner, X, reset=reset)
        gold = None
        if y is not None:
            classes, gold = encode_labels(owner, _join_labels(y, offsets), rows.shape[0])
            if reset:
                require_two_classes(classes)
                owner.classes_ = classes
            known = {label: index for index, label in enumerate(owner.classes_.tolist())}
            gold = np.array([known.get(label, -1) for label in classes.tolist()])[gold]
        width = len(owner.classes_)
        task = Task(_core.CHAIN, rows, offsets, width, (width + 1) ** 2 + width, gold)
        if reset:
            task.forbidden = self._forbidden(owner.classes_.tolist(), task)
        return task

    def _forbidden(self, classes: list[Any], task: Task) -> NDArray[np.bool_]:
        check_parameters(self)
        steps, examples = _steps(task, task.gold)
        table = np.zeros((task.width + 1, task.width + 1), bool)
        if self.forbidden == "auto":
            for illegal in _span_rules(classes):
                table |= illegal & ~illegal[steps].any()
            return table
        names = [*classes, None]
        for pair in self.forbidden or ():
            if not (isinstance(pair, list | tuple) and len(pair) == 2 and {*pair} <= {*names}):
                raise ValueError(f"forbidden holds {pair!r}, which is not a pair of y's labels.")
            table[names.index(pair[0]), names.index(pair[1])] = True
        table[-1, -1] = False  # an empty sequence
        if (taken := table[steps]).any():
            at = taken.argmax()
            pair = names[steps[0][at]], names[steps[1][at]]
            raise ValueError(f"Example {examples[at]}: it takes the forbidden transition {pair}.")
        return table

    def _attributes(self, owner: Any, features: Floats, constants: Floats) -> dict[str, Floats]:
        width = len(features)
        table = constants[:-width].reshape(width + 1, width + 1)
        return {
            "coef_": features,
            "intercept_": constants[-width:].copy(),
            "transitions_": table[:-1, :-1].copy(),
            "start_": table[-1, :-1].copy(),
            "end_": table[:-1, -1].copy(),
        }

    def _weights(self, owner: Any) -> Weights:
        inner = np.column_stack([owner.transitions_, owner.end_])
        return owner.coef_, np.concatenate([inner.ravel(), owner.start_, [0.0], owner.intercept_])

    def _outputs(self, owner: Any, X: Any, task: Task, structures: Indices) -> list[Any]:
        if (forbidden := np.isneginf(self._weights(owner)[1])).any():
            (before, after), examples = _steps(task, structures)
            if (taken := forbidden[before * (task.width + 1) + after]).any():
                raise ValueError(
                    f"Example {examples[taken.argmax()]}: every labelling of that length takes a "
                    "forbidden transition."
                )
        return task.split(owner.classes_[structures])


def _steps(task: Task, labels: Any) -> tuple[tuple[Indices, Indices], Indices]:
    """Return every transition, with `task.width` for either end of a sequence, and its example."""
    before = np.insert(labels, task.offsets[:-1], task.width)
    after = np.insert(labels, task.offsets[1:], task.width)
    return (before, after), np.arange(len(task.offsets) - 1).repeat(np.diff(task.offsets) + 1)


def _span_rules(classes: list[Any]) -> list[NDArray[np.bool_]]:
    """Return two tables of illegal transitions: into a span that is not open, and out of one that
    is not closed. BIO obeys the first, IOE the second, and BILOU both."""
    tags = [_SPAN_TAG.fullmatch(label) if isinstance(label, str) else None for label in classes]
    if not all(tag or label == "O" for tag, label in zip(tags, classes, strict=True)):
        tags = [tag if tag and tag[2] else None for tag in tags]  # a bare letter is then no tag
    roles, types = np.array([tag.groups("") if tag else ("O", "") for tag in [*tags, None]]).T
    opens, continues = np.isin(roles, [*"BIM"]), np.isin(roles, [*"IMLE"])
    within = opens[:, None] & continues & (types[:, None] == types)
    closes = np.isin(roles, [*"LE"]).any()
    return [continues & ~within, opens[:, None] & ~within & closes]


def _has_names(examples: list[Any], if_empty: bool) -> bool:
    """Whether the first token that has features gives them as a dict, or as a list of names."""
    for example in examples:
        if sp.issparse(example) or hasattr(example, "columns") or not np.iterable(example):
            return False
        if isinstance(example, np.ndarray) and example.ndim == 2:
            return False
        for token in example:
            if not isinstance(token, _NAMES):
                return isinstance(token, Mapping)
            if token:
                return isinstance(next(iter(token)), str)
    return if_empty


def _named_values(features: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Read a token as CRFsuite does: text and lists of names count 1, and dicts may nest."""
    if isinstance(features, _NAMES):
        if not all(isinstance(name, str) for name in features):
            raise ValueError(f"a list of features holds other than names: {features!r}.")
        yield from ((prefix + name, 1) for name in sorted(features))
    elif isinstance(features, Mapping):
        for key, value in features.items():
            if isinstance(value, str):
                yield f"{prefix}{key}={value}", 1
            elif isinstance(value, (int, float, Real, np.bool_)):
                yield f"{prefix}{key}", value
            else:
                yield from _named_values(value, f"{prefix}{key}=")
    else:
        what = f"feature {prefix[:-1]!r}" if prefix else "a token"
        raise ValueError(f"{what} is a {type(features).__name__}, which has no features to read.")


def _vectorize(owner: Any, examples: list[Any], *, reset: bool) -> tuple[Rows, Indices]:
    """`stack` for named features. Names that the fit did not meet are left out."""
    if reset:
        owner.vocabulary_ = {}
    elif not hasattr(owner, "vocabulary_"):
        raise ValueError("X holds named features, but the model was fitted on matrices.")
    vocabulary, indptr, ends = owner.vocabulary_, [0], [0]
    indices: list[int] = []
    values: list[float] = []
    for example, tokens in enumerate(examples):
        with naming(example):
            for token in tokens:
                for name, value in _named_values(token):
                    column = vocabulary.get(name)
                    if column is None and reset:
                        column = vocabulary[name] = len(vocabulary)
                    if value and column is not None:
                        indices.append(column)
                        values.append(value)
                indptr.append(len(indices))
        ends.append(len(indptr) - 1)
    rows = sp.csr_array((values, indices, indptr), (ends[-1], len(vocabulary)), dtype=np.float64)
    if ends[-1] or reset:
        rows = check_rows(owner, rows, reset=reset, finite=False)
    check_values(rows, offsets := np.array(ends))
    return rows, offsets


def _join_labels(y: Any, offsets: Indices) -> Any:
    sequences = as_list(y, "y")
    check_same_count(len(offsets) - 1, len(sequences))
    joined: list[Any] = []
    for example, tokens in enumerate(np.diff(offsets).tolist()):
        with naming(example):
            labels = np.asarray(sequences[example])
            if labels.shape != (tokens,):
                raise ValueError(f"it has {tokens} tokens, but labels of shape {labels.shape}.")
            if tokens:
                joined.append(labels)
                if isinstance(labels[0], str) != isinstance(joined[0][0], str):
                    raise ValueError("its labels and earlier ones mix strings and numbers.")
    return np.concatenate(joined)
