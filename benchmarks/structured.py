"""Time and score the structured estimators beside CRFsuite and independent linear SVMs."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import structured_data as data
from harness import machine
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multioutput import MultiOutputClassifier
from sklearn.svm import LinearSVC

from svmcache.structured import Chain, MultiLabel, StructuredPerceptron, StructuredSVM

GRID = [0.01, 0.03, 0.1, 0.3, 1]
FOLDS = KFold(3, shuffle=True, random_state=0)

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


def choose_c(estimator: Any, name: str, train: data.Split, scoring: Any = None) -> float:
    """Cross-validate on the training set alone."""
    search = GridSearchCV(estimator, {name: GRID}, scoring=scoring, cv=FOLDS, refit=False)
    return search.fit(*train).best_params_[name]


def ours(model: Any, C: float, train: data.Split, test: data.Split) -> list[Row]:
    return [
        measure(f"StructuredSVM, C={C}", StructuredSVM(model, C=C), train, test),
        measure("StructuredPerceptron", StructuredPerceptron(model), train, test),
    ]


def crfsuite(algorithm: str, settings: dict[str, Any], train: data.Split, test: data.Split) -> Row:
    """As for svmcache, the time to turn feature names into numbers is not counted."""
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(algorithm, settings, verbose=False), pycrfsuite.Tagger()
    for names, labels in zip(*train, strict=True):
        trainer.append(names, labels)
    sentences = [pycrfsuite.ItemSequence(names) for names in test[0]]
    with tempfile.TemporaryDirectory() as folder:
        _, fit = timed(trainer.train, path := str(Path(folder) / "model"))
        with tagger.open(path):
            predicted, predict = timed(lambda: [tagger.tag(each) for each in sentences])
    return row(f"CRFsuite {algorithm}", fit, predict, test[1], predicted)


def ocr(folder: Path) -> list[Row]:
    train, test = data.ocr(folder)
    return ours(Chain(), choose_c(StructuredSVM(Chain()), "C", train), train, test)


def chunking(folder: Path) -> list[Row]:
    train, test = data.chunking(folder, "train"), data.chunking(folder, "test")
    X, X_test = data.vectorize(train[0], test[0])
    return [
        *ours(Chain(), 0.1, (X, train[1]), (X_test, test[1])),
        crfsuite("lbfgs", {}, train, test),
        crfsuite("ap", {"max_iterations": 20}, train, test),
    ]


def label_sets(folder: Path, name: str) -> list[Row]:
    train, test = data.label_sets(folder, name)
    rows = ours(MultiLabel(), choose_c(StructuredSVM(MultiLabel()), "C", train), train, test)
    independent = MultiOutputClassifier(LinearSVC())
    C = choose_c(
        independent, "estimator__C", train, lambda fitted, X, y: np.mean(fitted.predict(X) == y)
    )
    independent.set_params(estimator__C=C)
    return [*rows, measure(f"LinearSVC for each label, C={C}", independent, train, test)]


WORKLOADS: dict[str, Callable[[Path], list[Row]]] = {
    "ocr": ocr,
    "chunking": chunking,
    "scene": lambda folder: label_sets(folder, "scene"),
    "yeast": lambda folder: label_sets(folder, "yeast"),
}


def main() -> None:
    parser = data.data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    print(machine("python-crfsuite"))
    for name in options.only:
        rows = WORKLOADS[name](options.data)
        data.save_results(f"structured_{name}", rows)
        data.print_table([{"data": name, **each} for each in rows])


if __name__ == "__main__":
    main()
