"""Data, features and output for the structured benchmarks."""

import argparse
import gzip
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from harness import RESULTS, markdown
from sklearn.feature_extraction.text import TfidfVectorizer

Split = tuple[Any, Any]


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    folder = os.environ.get("SVMCACHE_DATA")
    parser.add_argument("--data", type=Path, default=folder, required=not folder, metavar="DIR")
    return parser


def save_results(name: str, results: Any) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=1))


def print_table(rows: list[dict[str, Any]]) -> None:
    cells = [
        [f"{cell:.4g}" if isinstance(cell, float) else cell or "" for cell in row.values()]
        for row in rows
    ]
    print(markdown(list(rows[0]), cells), end="\n\n", flush=True)


def ocr(folder: Path) -> tuple[Split, Split]:
    """Handwritten words (Kassel; Taskar, Guestrin and Koller): fold 1, and the other nine."""
    with np.load(folder / "ocr_letters.npz") as data:
        words, letters = (np.split(data[name], data["offsets"][1:-1]) for name in "Xy")
        chosen = data["folds"] == 1
    train, test = (
        ([words[i] for i in part], [letters[i] for i in part])
        for part in (np.flatnonzero(chosen), np.flatnonzero(~chosen))
    )
    return train, test


def label_sets(folder: Path, name: str) -> tuple[Split, Split]:
    """Scene (Boutell et al.) or yeast (Elisseeff and Weston)."""
    with np.load(folder / f"{name}.npz") as data:
        return (data["X"], data["y"]), (data["X_test"], data["y_test"])


def _conll2000(folder: Path, part: str) -> list[tuple[Any, ...]]:
    """CoNLL-2000 (Tjong Kim Sang and Buchholz): each sentence's words, tags and chunk tags."""
    text = gzip.decompress((folder / f"conll2000_{part}.txt.gz").read_bytes()).decode()
    sentences = text.strip().split("\n\n")
    return [tuple(zip(*map(str.split, each.splitlines()), strict=True)) for each in sentences]


def chunking(folder: Path, part: str) -> Split:
    rows = _conll2000(folder, part)
    return [_window_features(words, tags) for words, tags, _ in rows], [list(r[2]) for r in rows]


def tag_sets(folder: Path) -> tuple[Split, Split]:
    """From a sentence's words, which of the 100 commonest pairs of tag and chunk tag it holds."""
    rows = _conll2000(folder, "train")
    X = TfidfVectorizer(analyzer=list).fit_transform(row[0] for row in rows)
    sets = [set(zip(*row[1:], strict=True)) for row in rows]
    common = Counter(pair for each in sets for pair in sorted(each)).most_common(100)
    y = np.array([[pair in each for pair, _ in common] for each in sets], int)
    return (X[:5000], y[:5000]), (X[5000:], y[5000:])


def entities(folder: Path) -> list[Split]:
    """CoNLL04's BILOU tags, from feature dicts that hold raw numbers too."""

    def features(words: list[str], at: int) -> dict[str, Any]:
        found = {"end": words[at][-3:], "length": len(words[at]), "position": at}
        for place, word in zip("<=>", ["", *words, ""][at : at + 3], strict=True):
            found |= {f"{place}word": word.lower(), f"{place}title": word.istitle()}
        return found

    parts = conll04(folder)
    return [
        (
            [[features(s["tokens"], at) for at in range(len(s["tokens"]))] for s in part],
            [s["tags"] for s in part],
        )
        for part in (parts["train"], parts["dev"] + parts["test"])
    ]


def _window_features(words: tuple[str, ...], tags: tuple[str, ...]) -> list[list[str]]:
    """Words and tags within two places, with word bigrams and tag bigrams and trigrams."""
    padded = {"w": ["^", "^", *words, "$", "$"], "t": ["^", "^", *tags, "$", "$"]}
    spans = [("w", start, 1) for start in range(5)] + [("w", 1, 2), ("w", 2, 2)]
    spans += [("t", start, length) for length in (1, 2, 3) for start in range(6 - length)]
    return [
        [
            f"{kind}{start}{length}={'|'.join(padded[kind][at + start : at + start + length])}"
            for kind, start, length in spans
        ]
        for at in range(len(words))
    ]


def conll04(folder: Path) -> dict[str, Any]:
    """Entities and relations (Roth and Yih): the sentences of `train`, `dev` and `test`."""
    return json.loads(gzip.decompress((folder / "conll04.json.gz").read_bytes()))
