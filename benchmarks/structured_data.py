"""Data, features and output for the structured benchmarks."""

import argparse
import gzip
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from harness import RESULTS, markdown
from sklearn.feature_extraction import DictVectorizer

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


def chunking(folder: Path, part: str) -> Split:
    """CoNLL-2000 (Tjong Kim Sang and Buchholz): each token's feature names, and its chunk tag."""
    text = gzip.decompress((folder / f"conll2000_{part}.txt.gz").read_bytes()).decode()
    X, y = [], []
    for sentence in text.strip().split("\n\n"):
        words, tags, chunks = zip(*map(str.split, sentence.splitlines()), strict=True)
        X.append(_window_features(words, tags))
        y.append(list(chunks))
    return X, y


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


def vectorize(train: list[list[list[str]]], *others: list[list[list[str]]]) -> list[list[Any]]:
    """Turn feature names into one sparse matrix an example, with the columns of `train`."""
    vectorizer, parts = DictVectorizer(sort=False), []
    for part in (train, *others):
        transform = vectorizer.fit_transform if part is train else vectorizer.transform
        rows = transform(dict.fromkeys(names, 1) for example in part for names in example)
        ends = np.cumsum([len(example) for example in part])
        parts.append(
            [rows[end - len(example) : end] for example, end in zip(part, ends, strict=True)]
        )
    return parts


def conll04(folder: Path) -> dict[str, Any]:
    """Entities and relations (Roth and Yih): the sentences of `train`, `dev` and `test`."""
    return json.loads(gzip.decompress((folder / "conll04.json.gz").read_bytes()))
