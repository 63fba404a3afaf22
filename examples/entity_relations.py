"""Entity-relation extraction as a `ProgramModel`: a task to run, and to adapt.

    python examples/entity_relations.py [CORPUS.json.gz]

Entity spans are given. Each entity takes one of `TYPES`, and each ordered pair one of the relations
or none. A relation fixes the types of its arguments, so a sentence is one 0-1 program.

Without a file it trains on generated sentences. A file maps "train" and "test" to sentences in the
form that `generated` gives. For your own task, change `TYPES`, `ARGUMENTS` and the two functions
that name features.
"""

import gzip
import json
import sys
from functools import cache
from itertools import pairwise, permutations
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import LinearConstraint
from sklearn.feature_extraction import FeatureHasher

from svmcache.structured import Program, ProgramModel, StructuredSVM

TYPES = ["Peop", "Org", "Loc", "Other"]
ARGUMENTS = {
    "Live_In": ("Peop", "Loc"),
    "OrgBased_In": ("Org", "Loc"),
    "Located_In": ("Loc", "Loc"),
    "Work_For": ("Peop", "Org"),
    "Kill": ("Peop", "Peop"),
}
RELATIONS = ["none", *ARGUMENTS]
HASHER = FeatureHasher(2**17, input_type="string", alternate_sign=False)


def pairs(n_entities: int) -> list[tuple[int, ...]]:
    return list(permutations(range(n_entities), 2))


def first_variables(n_entities: int) -> Any:
    """Where the one-hot group of each entity and then each pair starts, and where the last ends."""
    return np.cumsum([0] + [len(TYPES)] * n_entities + [len(RELATIONS)] * len(pairs(n_entities)))


@cache
def constraints(n_entities: int) -> LinearConstraint:
    """One choice in each group, and no relation without its arguments' types."""
    starts = first_variables(n_entities)
    rows: list[Any] = [(dict.fromkeys(range(a, b), 1), 1, 1) for a, b in pairwise(starts)]
    for pair, start in zip(pairs(n_entities), starts[n_entities:], strict=False):
        for side, entity in enumerate(pair):
            for index, name in enumerate(TYPES):
                needing = [
                    r for r, types in enumerate(ARGUMENTS.values(), 1) if types[side] == name
                ]
                if needing:
                    row = {start + r: 1 for r in needing} | {starts[entity] + index: -1}
                    rows.append((row, -np.inf, 0))
    terms, lower, upper = zip(*rows, strict=True)
    row_of, column, value = zip(
        *((row, *term) for row, each in enumerate(terms) for term in each.items()), strict=True
    )
    return LinearConstraint(sp.csr_array((value, (row_of, column))), lower, upper)


class EntityRelations(ProgramModel):
    """An example has a feature row for each entity and then each pair; an output, a choice each."""

    def program(self, x: Any) -> Program:
        # A variable's features are its entity's or pair's, in columns that only its label uses.
        n_entities = round(x.shape[0] ** 0.5)
        sizes = np.diff(first_variables(n_entities))
        labels = [*range(len(TYPES))] * n_entities
        labels += [*range(len(TYPES), len(TYPES) + len(RELATIONS))] * len(pairs(n_entities))
        rows = x[np.repeat(np.arange(len(sizes)), sizes)]
        width = len(TYPES) + len(RELATIONS)
        columns = rows.indices * width + np.repeat(labels, np.diff(rows.indptr))
        features = sp.csr_array(
            (rows.data, columns, rows.indptr), (len(labels), x.shape[1] * width)
        )
        return Program(features, constraints(n_entities), loss=0.5)  # a wrong choice flips two

    def encode(self, x: Any, y: Any) -> Any:
        starts = first_variables(round(len(y) ** 0.5))
        return np.bincount(starts[:-1] + y, minlength=starts[-1])

    def decode(self, x: Any, z: Any) -> Any:
        return np.flatnonzero(z) - first_variables(round(x.shape[0] ** 0.5))[:-1]


def _entity_features(words: list[str], start: int, end: int) -> list[str]:
    inside, around = words[start:end], ["^", "^", *words, "$", "$"]
    names = ["entity", f"length={end - start}", f"last={inside[-1].lower()}"]
    for word in inside:
        shape = "".join("A" if c.isupper() else "0" if c.isdigit() else "a" for c in word[:3])
        names += [f"word={word.lower()}", f"end={word[-3:]}", f"start={word[:3]}", f"shape={shape}"]
    places = {"-2": start, "-1": start + 1, "+1": end + 2, "+2": end + 3}
    return names + [f"{place}={around[at].lower()}" for place, at in places.items()]


def _pair_features(
    words: list[str], spans: list[tuple[int, int]], head: int, tail: int
) -> list[str]:
    between = [
        word.lower() for word in words[spans[min(head, tail)][1] : spans[max(head, tail)][0]]
    ]
    names = ["pair", f"gap={min(len(between), 12) // 2}", f"apart={min(abs(head - tail), 4)}"]
    names += [f"between={word}" for word in between]
    if len(between) <= 3:
        names.append(f"phrase={' '.join(between)}")
    if between:
        names += [f"opens={between[0]}", f"closes={between[-1]}"]
    names = [f"{head < tail}:{name}" for name in names]
    for role, entity in (("head", head), ("tail", tail)):
        own = _entity_features(words, *spans[entity])
        names += [f"{role}:{name}" for name in own if name.startswith(("word", "-1", "+1"))]
    return names


def _example(sentence: dict[str, Any]) -> tuple[Any, Any]:
    words, tags = sentence["tokens"], sentence["tags"]
    starts = [at for at, tag in enumerate(tags) if tag[0] in "BU"]
    spans = list(
        zip(starts, [at + 1 for at, tag in enumerate(tags) if tag[0] in "LU"], strict=True)
    )
    related: dict[tuple[int, ...], str] = {
        (each["head"], each["tail"]): each["type"] for each in sentence["relations"]
    }
    names = [_entity_features(words, *span) for span in spans]
    names += [_pair_features(words, spans, *pair) for pair in pairs(len(spans))]
    choices = [TYPES.index(tags[start][2:]) for start in starts]
    choices += [RELATIONS.index(related.get(pair, "none")) for pair in pairs(len(spans))]
    return HASHER.transform(names).sign(), np.array(choices)


def examples(sentences: list[dict[str, Any]]) -> tuple[list[Any], list[Any]]:
    """Return X and y, for the sentences that have an entity."""
    X, y = zip(*(_example(each) for each in sentences if set(each["tags"]) != {"O"}), strict=True)
    return list(X), list(y)


def generated(count: int, seed: int) -> list[dict[str, Any]]:
    """Sentences with BILOU `tags`, and `relations` that number the entities in order."""
    names = {"Peop": "Ada Kim Lee Omar", "Org": "Acme Initech Lee", "Loc": "Lima Oslo Ada Perth"}
    phrases = ["lives in", "is based in", "lies in", "works for", "shot"]
    random, sentences = np.random.default_rng(seed), []
    for choice in random.integers(len(ARGUMENTS), size=count):
        relation, related = RELATIONS[1 + choice], random.random() < 0.8
        head, tail = ARGUMENTS[relation]
        between = (phrases[choice] if related else "and").split()
        first, last = (str(random.choice(names[kind].split())) for kind in (head, tail))
        sentences.append(
            {
                "tokens": [first, *between, last],
                "tags": [f"U-{head}", *["O"] * len(between), f"U-{tail}"],
                "relations": [{"type": relation, "head": 0, "tail": 1}] if related else [],
            }
        )
    return sentences


def quality(gold: Any, predicted: Any) -> dict[str, float]:
    """Entity accuracy, and micro-averaged F1 of the directed, typed relations."""
    is_entity = np.concatenate([np.arange(len(y)) < round(len(y) ** 0.5) for y in gold])
    truth, guess = np.concatenate(gold), np.concatenate(predicted)
    true, found = ~is_entity & (truth > 0), ~is_entity & (guess > 0)
    return {
        "entity_accuracy": float(np.mean((truth == guess)[is_entity])),
        "relation_f1": float(2 * np.sum(true & (truth == guess)) / (true.sum() + found.sum())),
    }


def main(path: str | None = None) -> None:
    if path is None:
        corpus = {"train": generated(60, seed=0), "test": generated(40, seed=1)}
    else:
        corpus = json.loads(gzip.decompress(Path(path).read_bytes()))
    model = StructuredSVM(EntityRelations()).fit(*examples(corpus["train"]))
    X, y = examples(corpus["test"])
    report = model.fit_report_
    print(f"{report.solver_calls} solver calls, {report.cache_hits} answers from the cache")
    print(json.dumps(quality(y, model.predict(X))))


if __name__ == "__main__":
    main(*sys.argv[1:2])
