"""The calls that interfaces.py times, and their inputs.

A case prepares one side's call for a number of rows. Files go in the current folder.
"""

import copy
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import scipy.sparse as sp
from fair import unlike_sites
from harness import BLAS_OVERRIDES
from kernels import matrix
from scipy.stats import loguniform
from sklearn import datasets, svm
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

import svmcache
from svmcache.fair import FairSVC
from svmcache.io.text import read_data, write_rows
from svmcache.momentum import MomentumSVC, MomentumSVR
from svmcache.structured import Chain, MultiLabel, StructuredPerceptron, StructuredSVM

Call = Callable[[], object]
Data = tuple[Any, Any]
SEED = 7
MODEL_ROWS = 2000  # what a model is trained on when only its predictions are timed


class Case(NamedTuple):
    peer: str
    rows: tuple[int, ...]  # small, and large
    prepare: Callable[[int, bool], Call]  # from the rows, and whether the side is svmcache
    warm_up: bool = True


class MissingPeer(Exception):
    """The peer's program is not installed."""


@lru_cache(8)
def dense(n_rows: int, n_classes: int = 2) -> Data:
    """Overlapping clusters in 24 features. The clusters are the same at every size."""
    rng = np.random.default_rng(SEED)
    centers = rng.normal(0, 0.55, (4 * n_classes, 24))
    clusters = rng.integers(len(centers), size=n_rows)
    return centers[clusters] + rng.normal(size=(n_rows, 24)), clusters % n_classes


def smooth(n_rows: int) -> Data:
    X, y = dense(n_rows)
    return X, np.sin(X[:, 0]) + X[:, 1] / 2 + y / 2


@lru_cache(3)
def words(n_rows: int, n_features: int = 50_000, per_row: int = 40) -> Data:
    """Sparse rows of about unit length, whose columns are as unevenly used as words are."""
    rng = np.random.default_rng(SEED)
    rule, places = rng.normal(size=n_features), rng.permutation(n_features).astype(np.int32)
    columns = places[(n_features ** rng.random(n_rows * per_row)).astype(int) - 1]
    starts = per_row * np.arange(n_rows + 1, dtype=np.int32)
    values = rng.uniform(0.5, 1.5, len(columns)) / per_row**0.5
    X = sp.csr_array((values, columns, starts), shape=(n_rows, n_features))
    X.sum_duplicates()
    scores = X @ rule + rng.normal(0, 0.2, n_rows)
    return X, (scores > np.median(scores)).astype(int)


hashed = partial(words, n_features=2**22)


def gram(n_rows: int) -> Data:
    X, y = dense(n_rows)
    return rbf_kernel(X), y


def kernel_fit(name: str, data: Callable[[int], Data], n: int, ours: bool, **params: Any) -> Call:
    return partial(getattr(svmcache if ours else svm, name)(**params).fit, *data(n))


def kernel_case(name: str, data: Callable[[int], Data], large: int = 3000, **params: Any) -> Case:
    return Case(f"sklearn {name}", (200, large), partial(kernel_fit, name, data, **params))


@cache
def classifier(n: int, ours: bool, probability: bool = False) -> Any:
    return (svmcache if ours else svm).SVC(probability=probability).fit(*dense(n, 3))


def prediction(method: str, n: int, ours: bool) -> Call:
    return partial(getattr(classifier(MODEL_ROWS, ours, True), method), dense(n, 3)[0])


def linear_prediction(n: int, ours: bool) -> Call:
    model = (svmcache if ours else svm).LinearSVC().fit(*dense(MODEL_ROWS, 3))
    return partial(model.predict, dense(n, 3)[0])


def frame_prediction(n: int, ours: bool) -> Call:
    import pandas as pd

    (X, y), names = dense(MODEL_ROWS, 3), [f"feature {k}" for k in range(24)]
    model = (svmcache if ours else svm).SVC().fit(pd.DataFrame(X, columns=names), y)
    return partial(model.predict, pd.DataFrame(dense(n, 3)[0], columns=names))


def converted_prediction(n: int, ours: bool) -> Call:
    """The conversion is timed too."""
    model, X = classifier(MODEL_ROWS, False), dense(n, 3)[0]
    return lambda: (svmcache.from_sklearn(model) if ours else model).predict(X)


def named_kernel(kernel: str, n: int, ours: bool) -> Call:
    X, y = dense(n)
    if ours:
        return partial(svmcache.SVC(kernel=kernel).fit, abs(X), y)
    gamma = svmcache.SVC(kernel=kernel).fit(abs(X), y).kernel_.gamma
    return lambda: svm.SVC(kernel="precomputed").fit(matrix(kernel, gamma, abs(X), abs(X)), y)


def several_targets(n: int, ours: bool) -> Call:
    X, y = smooth(n)
    model = svmcache.SVR() if ours else MultiOutputRegressor(svm.SVR())
    return lambda: model.fit(X, y[:, None] + X[:, 2:6] / 2).predict(X)


def warm_start(n: int, ours: bool) -> Call:
    if not ours:
        return kernel_fit("SVC", dense, n, ours, C=1.5)
    last = svmcache.SVC(warm_start=True).fit(*dense(n))
    return lambda: copy.copy(last).set_params(C=1.5).fit(*dense(n))


def search(n: int, ours: bool) -> Call:
    grid = {"C": [0.5, 2, 8], "gamma": [0.01, 0.04]}
    if ours:
        return partial(svmcache.GridSearchCV(svmcache.SVC(), grid).fit, *dense(n))
    return partial(GridSearchCV(svm.SVC(), grid).fit, *dense(n))


def random_search(n: int, ours: bool) -> Call:
    draws = {"C": loguniform(0.5, 8), "gamma": loguniform(0.01, 0.04)}
    kind, module = (svmcache.RandomizedSearchCV, svmcache) if ours else (RandomizedSearchCV, svm)
    return partial(kind(module.SVC(), draws, n_iter=6, random_state=0).fit, *dense(n))


def resampled_search(n: int, ours: bool) -> Call:
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline

    pipeline = make_pipeline(SMOTE(random_state=0), (svmcache if ours else svm).SVC())
    kind, (X, y) = svmcache.GridSearchCV if ours else GridSearchCV, dense(n, 5)
    return partial(kind(pipeline, {"svc__C": [0.5, 2, 8]}).fit, X, y == 0)


def storage(load: bool, n: int, ours: bool) -> Call:
    model, path = classifier(n, ours), "model.npz"
    save = partial(svmcache.save if ours else joblib.dump, model, path)
    save()
    return partial(svmcache.load if ours else joblib.load, path) if load else save


def pickling(n: int, ours: bool) -> Call:
    model = classifier(n, ours)
    return lambda: pickle.loads(pickle.dumps(model))


def model_file(read: bool, n: int, ours: bool) -> Call:
    write = partial(svmcache.write_libsvm_model, classifier(n, True), "model")
    write()
    if ours:
        return partial(svmcache.read_libsvm_model, "model") if read else write
    from libsvm.svmutil import svm_load_model, svm_save_model

    load = partial(svm_load_model, "model")
    return load if read else partial(svm_save_model, "model", load())


def write_data(path: str, X: Any, y: Any) -> str:
    """Indices start at 1, as LIBSVM's programs expect."""
    with open(path, "wb") as file:
        write_rows(file, y[:, None], sp.csr_array(np.pad(X.round(5), ((0, 0), (1, 0)))))
    return path


def data_file(n: int, ours: bool) -> Call:
    return partial(
        read_data if ours else datasets.load_svmlight_file, write_data("data", *dense(n))
    )


def process(*command: str) -> Call:
    if not shutil.which(command[0]):
        raise MissingPeer(command[0])
    environment = {key: value for key, value in os.environ.items() if key not in BLAS_OVERRIDES}
    environment["PYTHONPATH"] = str(Path(svmcache.__file__).parents[1])
    return partial(subprocess.run, command, stdout=subprocess.DEVNULL, env=environment, check=True)


def command(tool: str, arguments: str, n: int, ours: bool) -> Call:
    write_data("data", *dense(n, 3))
    svmcache.write_libsvm_model(classifier(MODEL_ROWS, True), "model")
    program = [sys.executable, "-m", "svmcache", tool] if ours else [f"svm-{tool}"]
    if tool == "grid" and not ours:
        program += ["-svmtrain", str(shutil.which("svm-train"))]
    return process(*program, *arguments.split())


def command_case(tool: str, arguments: str, large: int) -> Case:
    return Case(f"svm-{tool}", (200, large), partial(command, tool, arguments), warm_up=False)


def unchanged_script(n: int, ours: bool) -> Call:
    np.save("rows", dense(n)[0])
    job = "sklearn.svm.OneClassSVM().fit_predict(numpy.load('rows.npy'))"
    Path("script.py").write_text(f"import numpy, sklearn.svm\n{job}")
    return process(sys.executable, *["-m", "svmcache", "run"] * ours, "script.py")


def importing(statement: str, _: int, ours: bool) -> Call:
    return process(sys.executable, "-c", statement if ours else "from sklearn.svm import SVC")


def streaming(ours: bool) -> Any:
    return (MomentumSVC if ours else SGDClassifier)(random_state=0)


def momentum_fit(data: Callable[[int], Data], n: int, ours: bool) -> Call:
    return partial(streaming(ours).fit, *data(n))


def momentum_call(method: str, data: Callable[[int], Data], n: int, ours: bool) -> Call:
    """The model has already met 20,000 rows, and so more columns than a small batch holds."""
    model, (X, y) = streaming(ours).partial_fit(*data(20_000), classes=[0, 1]), data(n)
    return partial(model.predict, X) if method == "predict" else partial(model.partial_fit, X, y)


def momentum_regression(n: int, ours: bool) -> Call:
    estimator = MomentumSVR if ours else SGDRegressor
    return partial(estimator("epsilon_insensitive", random_state=0).fit, *smooth(n))


def optimizer_step(n: int, ours: bool) -> Call:
    import torch

    from svmcache.torch import SUM

    params = [torch.ones(n, 24, requires_grad=True) for _ in range(10)]
    for param in params:
        param.grad = torch.ones_like(param)
    return (SUM(params, 1e-3) if ours else torch.optim.SGD(params, 1e-3, 0.9)).step


def chain(estimator: Any, predict: bool, n: int, ours: bool) -> Call:
    """Sentences of 20 tokens, whose label mostly follows the last and picks half their features."""
    rng = np.random.default_rng(SEED)
    labels = rng.choice(6, n, p=[0.1, 0.7, 0.05, 0.05, 0.05, 0.05]).cumsum() % 6
    telling = np.where(rng.random((n, 8)) < 0.5, labels[:, None], rng.integers(6, size=(n, 8)))
    columns = 600 * np.arange(8) + 100 * telling + rng.integers(100, size=(n, 8))
    y = np.split(labels.astype(str), n // 20)
    if ours:
        rows = sp.csr_array((np.ones(8 * n), columns.ravel(), 8 * np.arange(n + 1)), (n, 4800))
        X = [rows[start : start + 20] for start in range(0, n, 20)]
        model = estimator(Chain())
        return partial(model.fit(X, y).predict, X) if predict else partial(model.fit, X, y)
    import pycrfsuite

    # On both sides, the features are already in the library's own form.
    X = list(map(pycrfsuite.ItemSequence, columns.astype(str).reshape(-1, 20, 8).tolist()))
    method = ("lbfgs", {}) if estimator is StructuredSVM else ("ap", {"max_iterations": 20})
    trainer, tagger = pycrfsuite.Trainer(*method, verbose=False), pycrfsuite.Tagger()
    for sentence, tags in zip(X, y, strict=True):
        trainer.append(sentence, tags.tolist())
    if not predict:
        return partial(trainer.train, "model")
    trainer.train("model")
    tagger.open("model")
    return lambda: [tagger.tag(sentence) for sentence in X]


def label_sets(n: int, ours: bool) -> Call:
    X, rng = dense(n)[0] / 5, np.random.default_rng(SEED)
    y = (X @ rng.normal(size=(24, 6)) + rng.normal(0, 0.5, (n, 6)) > 0.5).astype(int)
    model = StructuredSVM(MultiLabel()) if ours else MultiOutputClassifier(svm.LinearSVC())
    return partial(model.fit, X, y)


def fair_fit(sparse: bool, n: int, ours: bool) -> Call:
    X, y, sites = (*words(n), np.arange(n) % 10) if sparse else unlike_sites(n, 10, 24)
    if ours:
        return partial(FairSVC().fit, X, y, sites)
    return partial(svm.LinearSVC(C=1 / (FairSVC().alpha * n)).fit, X, y)


_GRID = "-log2c -1,3,2 -log2g -6,-4,2 -gnuplot null -out null data"
_SGD, _LINEAR, _TOKENS = "SGDClassifier", (200, 30_000), (200, 20_000)
CASES = {
    "SVC.fit": kernel_case("SVC", dense),
    "SVC.fit, 10 classes": kernel_case("SVC", partial(dense, n_classes=10)),
    "SVC.fit, sparse": kernel_case("SVC", words, 1500),
    "SVC.fit, linear": kernel_case("SVC", dense, kernel="linear"),
    "SVC.fit, probability": kernel_case("SVC", dense, 2000, probability=True),
    "SVC.fit, probability, 26 classes": kernel_case(
        "SVC", partial(dense, n_classes=26), 2000, probability=True
    ),
    "SVC.fit, callable": kernel_case("SVC", dense, 1000, kernel=rbf_kernel),
    "SVC.fit, precomputed": kernel_case("SVC", gram, 1000, kernel="precomputed"),
    **{
        f"SVC.fit, {kernel}": Case(
            "matrix, then sklearn SVC", (200, 2000), partial(named_kernel, kernel)
        )
        for kernel in ("laplacian", "chi2", "intersection", "cosine", "tanimoto")
    },
    "SVR.fit and predict, 4 targets": Case("sklearn SVR for each", (200, 1500), several_targets),
    "SVC.fit, warm start": Case("sklearn SVC", (200, 3000), warm_start),
    "NuSVC.fit": kernel_case("NuSVC", dense),
    "SVR.fit": kernel_case("SVR", smooth),
    "NuSVR.fit": kernel_case("NuSVR", smooth),
    "OneClassSVM.fit": kernel_case("OneClassSVM", dense),
    **{
        f"SVC.{method}": Case("sklearn SVC", (1, 5000), partial(prediction, method))
        for method in ("predict", "decision_function", "predict_proba")
    },
    "SVC.predict, data frame": Case("sklearn SVC", (1, 5000), frame_prediction),
    "from_sklearn, then .predict": Case("sklearn SVC", (1, 5000), converted_prediction),
    "LinearSVC.fit": kernel_case("LinearSVC", dense, 30_000),
    "LinearSVC.fit, sparse": kernel_case("LinearSVC", words, 30_000),
    "LinearSVR.fit": kernel_case("LinearSVR", smooth, 10_000),
    "LinearSVC.predict": Case("sklearn LinearSVC", (1, 30_000), linear_prediction),
    "GridSearchCV.fit": Case("sklearn GridSearchCV", (200, 1500), search),
    "GridSearchCV.fit, SMOTE": Case("sklearn GridSearchCV", (200, 1500), resampled_search),
    "RandomizedSearchCV.fit": Case("sklearn RandomizedSearchCV", (200, 1500), random_search),
    "save": Case("joblib.dump", (200, 3000), partial(storage, False)),
    "load": Case("joblib.load", (200, 3000), partial(storage, True)),
    "pickle and unpickle": Case("sklearn SVC", (200, 3000), pickling),
    "write_libsvm_model": Case("svm_save_model", (200, 3000), partial(model_file, False)),
    "read_libsvm_model": Case("svm_load_model", (200, 3000), partial(model_file, True)),
    "read a data file": Case("load_svmlight_file", (200, 10_000), data_file),
    "svmcache train": command_case("train", "-q data trained", 6000),
    "svmcache predict": command_case("predict", "data model predicted", 15_000),
    "svmcache scale": command_case("scale", "-l 0 data", 15_000),
    "svmcache grid": command_case("grid", _GRID, 1500),
    "svmcache run": Case("python", (200, 8000), unchanged_script, warm_up=False),
    **{
        statement: Case("sklearn.svm", (0,), partial(importing, statement), warm_up=False)
        for statement in ("import svmcache", "from svmcache import SVC")
    },
    "MomentumSVC.fit": Case(_SGD, _LINEAR, partial(momentum_fit, dense)),
    "MomentumSVC.fit, sparse": Case(_SGD, _LINEAR, partial(momentum_fit, words)),
    "MomentumSVC.fit, 4M features": Case(_SGD, _LINEAR, partial(momentum_fit, hashed)),
    "MomentumSVC.partial_fit": Case(_SGD, _LINEAR, partial(momentum_call, "partial_fit", dense)),
    "MomentumSVC.partial_fit, 4M features": Case(
        _SGD, (1000, 30_000), partial(momentum_call, "partial_fit", hashed)
    ),
    "MomentumSVC.predict": Case(_SGD, (2, 30_000), partial(momentum_call, "predict", dense)),
    "MomentumSVR.fit": Case("SGDRegressor", _LINEAR, momentum_regression),
    "SUM.step": Case("torch.optim.SGD", (10, 3000), optimizer_step),
    "StructuredSVM.fit": Case("CRFsuite lbfgs", _TOKENS, partial(chain, StructuredSVM, False)),
    "StructuredPerceptron.fit": Case(
        "CRFsuite ap", _TOKENS, partial(chain, StructuredPerceptron, False)
    ),
    "StructuredPerceptron.predict": Case(
        "CRFsuite", _TOKENS, partial(chain, StructuredPerceptron, True)
    ),
    "StructuredSVM.fit, label sets": Case("LinearSVC for each", (200, 3000), label_sets),
    "FairSVC.fit": Case("LinearSVC", _LINEAR, partial(fair_fit, False)),
    "FairSVC.fit, sparse": Case("LinearSVC", (200, 10_000), partial(fair_fit, True)),
}
