"""Time and score the structured estimators beside CRFsuite and independent linear SVMs.

Every method has its default settings, but for the epochs of CRFsuite's perceptron.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import structured_data as data
from harness import machine
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from svmcache.structured import Chain, MultiLabel, StructuredPerceptron, StructuredSVM

Row = dict[str, Any]


def timed(action: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(*arguments), time.perf_counter() - start


def row(method: str, fit: float, predict: float, gold: Any, predicted: Any) -> Row:
    wrong = np.mean(np.concatenate(gold) != np.concatenate(predicted))
    return {
        "method": method,
        "fit_s": fit,
        "predict_s": predict,
        "right": 1 - wrong,
        "hamming": wrong,
    }


def measure(method: str, estimator: Any, train: data.Split, test: data.Split) -> Row:
    _, fit = timed(estimator.fit, *train)
    predicted, predict = timed(estimator.predict, test[0])
    return row(method, fit, predict, test[1], predicted)


def ours(model: Any, train: data.Split, test: data.Split) -> list[Row]:
    kinds = StructuredSVM, StructuredPerceptron
    return [measure(kind.__name__, kind(model), train, test) for kind in kinds]


def crfsuite(algorithm: str, settings: dict[str, Any], train: data.Split, test: data.Split) -> Row:
    """As for svmcache, the time to read the features is counted."""
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(algorithm, settings, verbose=False), pycrfsuite.Tagger()

    def fit(path: str) -> None:
        for features, labels in zip(*train, strict=True):
            trainer.append(features, labels)
        trainer.train(path)

    with tempfile.TemporaryDirectory() as folder:
        _, seconds = timed(fit, path := str(Path(folder) / "model"))
        with tagger.open(path):
            predicted, predict = timed(lambda: [tagger.tag(each) for each in test[0]])
    return row(f"CRFsuite {algorithm}", seconds, predict, test[1], predicted)


def tagging(train: data.Split, test: data.Split, lbfgs: bool = False) -> list[Row]:
    peers = [("ap", {"max_iterations": 20})] + [("lbfgs", {})] * lbfgs
    return [*ours(Chain(), train, test), *(crfsuite(*peer, train, test) for peer in peers)]


def label_sets(train: data.Split, test: data.Split) -> list[Row]:
    independent = measure("LinearSVC for each label", OneVsRestClassifier(LinearSVC()), train, test)
    return [*ours(MultiLabel(), train, test), independent]


WORKLOADS: dict[str, Callable[[Path], list[Row]]] = {
    "ocr": lambda folder: ours(Chain(), *data.ocr(folder)),
    "entities": lambda folder: tagging(*data.entities(folder), lbfgs=True),
    "chunking": lambda folder: tagging(*(data.chunking(folder, at) for at in ("train", "test"))),
    "scene": lambda folder: label_sets(*data.label_sets(folder, "scene")),
    "yeast": lambda folder: label_sets(*data.label_sets(folder, "yeast")),
    "tags": lambda folder: label_sets(*data.tag_sets(folder)),
}


def main() -> None:
    parser = data.data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    print(machine("python-crfsuite"), end="\n\n")
    for name in options.only:
        rows = WORKLOADS[name](options.data)
        data.save_results(f"structured_{name}", rows)
        data.print_table([{"data": name, **each} for each in rows])


if __name__ == "__main__":
    main()
