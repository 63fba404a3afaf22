"""The benchmark workloads: public data sets, and generated ones, each with its estimator."""

import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler, minmax_scale, normalize

PREDICTED_ROWS = 10_000
# Where Debian's dataset-fashion-mnist puts it.
FASHION = Path(os.environ.get("SVMCACHE_FASHION", "/usr/share/datasets/fashion-mnist"))

Data = tuple[Any, Any]
Loader = Callable[[Path], Data]


def libsvm_file(name: str) -> Loader:
    def load(folder: Path) -> Data:
        X, y = datasets.load_svmlight_file(folder / f"{name}.gz")
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X, y

    return load


def fashion(_: Path) -> Data:
    def read(name: str, header: int) -> Any:
        raw = gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def covtype(folder: Path) -> Data:
    file = np.load(folder / "covtype.npz")
    parts = file["steps"].cumsum(0), np.eye(4)[file["area"]], np.eye(40)[file["soil"]]
    return np.hstack(parts), file["y"]


def fingerprints(folder: Path) -> Data:
    file = np.load(folder / "hiv_fingerprints.npz")
    return np.unpackbits(file["bits"], axis=1), file["y"]


def imdb(folder: Path) -> Data:
    file = np.load(folder / "imdb.npz")
    indptr, sums = file["indptr"], np.concatenate([[0], file["gaps"].cumsum(dtype=np.int64)])
    indices = sums[1:] - sums[indptr[:-1]].repeat(np.diff(indptr))
    parts = file["counts"].astype(float), indices.astype(np.int32), indptr.astype(np.int32)
    return sp.csr_matrix(parts), file["y"]


def arcene(folder: Path) -> Data:
    file = np.load(folder / "arcene.npz")
    return file["X"], file["y"]


def relabelled(source: Loader, label: Callable[[Any], Any]) -> Loader:
    def load(folder: Path) -> Data:
        X, y = source(folder)
        return X, label(y).astype(int)

    return load


def generated(n_samples: int, n_features: int, **options: Any) -> Loader:
    return lambda _: datasets.make_classification(n_samples, n_features, random_state=0, **options)


@dataclass(frozen=True)
class Workload:
    source: Loader
    form: str  # "std", "unit", "pixels", "length 1", "dense", "csr" or "tfidf"
    estimator: str = "SVC"
    params: dict[str, Any] = field(default_factory=dict)
    rows: int | None = None

    def load(self, folder: Path) -> Data:
        X, y = self.source(folder)
        if self.form == "unit":
            X = minmax_scale(X)
        order = np.random.RandomState(0).permutation(len(y))[: self.rows]
        X, y = X[order], y[order]
        if self.form == "tfidf":
            return TfidfTransformer().fit_transform(X).sorted_indices(), y
        if self.form == "csr":
            return X, y
        X = np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=np.float64)
        if self.form in ("pixels", "length 1"):
            X = X / 255 if self.form == "pixels" else normalize(X)
        if self.form == "std":
            X = StandardScaler().fit_transform(X)
            if self.estimator.endswith("SVR"):
                y = (y - y.mean()) / y.std()
        return X, y


WORKLOADS = {
    "iris": Workload(lambda _: datasets.load_iris(return_X_y=True), "std"),
    "digits": Workload(lambda _: datasets.load_digits(return_X_y=True), "std"),
    "magic04": Workload(libsvm_file("magic04"), "std", params={"C": 100}),
    "cod-rna": Workload(libsvm_file("cod-rna"), "std", params={"C": 10}),
    "skin": Workload(libsvm_file("skin_nonskin"), "std"),
    "a9a": Workload(libsvm_file("a9a"), "csr"),
    "a9a-hard": Workload(libsvm_file("a9a"), "csr", params={"C": 100, "gamma": 0.5}),
    "w8a": Workload(libsvm_file("w8a"), "csr", params={"C": 10, "gamma": 0.05}),
    "wide": Workload(generated(15_000, 200, n_informative=30), "dense", params={"C": 10}),
    "letter": Workload(libsvm_file("letter"), "std", params={"C": 10}),
    "usps-poly": Workload(libsvm_file("usps"), "dense", params={"kernel": "poly", "C": 10}),
    "fashion": Workload(fashion, "std", params={"C": 10}, rows=20_000),
    "news20": Workload(libsvm_file("news20"), "tfidf", params={"C": 10, "gamma": 1.0}),
    "linear": Workload(generated(30_000, 20), "dense", params={"kernel": "linear"}),
    "cadata": Workload(libsvm_file("cadata"), "std", "SVR", {"C": 10}),
    "cpusmall": Workload(libsvm_file("cpusmall"), "std", "NuSVR", {"C": 10}),
    "magic04-nu": Workload(libsvm_file("magic04"), "std", "NuSVC", {"nu": 0.35}),
    "cod-rna-one": Workload(libsvm_file("cod-rna"), "std", "OneClassSVM", {"nu": 0.05}),
}

_EMBEDDINGS = {"n_informative": 40, "n_redundant": 768, "n_classes": 10, "flip_y": 0.05}
# These take the peers minutes or hours, so they run only when named, or with --large.
LARGE = {
    "covtype": Workload(
        relabelled(covtype, lambda y: y == 2), "unit", params={"C": 32, "gamma": 32}, rows=464_809
    ),
    "covtype-7": Workload(covtype, "std", params={"C": 10}, rows=100_000),
    "cod-rna-hard": Workload(libsvm_file("cod-rna"), "std", params={"C": 1000, "gamma": 0.5}),
    "fashion-full": Workload(fashion, "std", params={"C": 10}),
    "fashion-halves": Workload(relabelled(fashion, lambda y: y % 2), "pixels", params={"C": 10}),
    "fingerprints": Workload(fingerprints, "dense", params={"C": 10}),
    "imdb": Workload(imdb, "tfidf", params={"C": 3, "gamma": 1.0}),
    "embeddings": Workload(generated(15_000, 1536, **_EMBEDDINGS), "length 1", params={"C": 10}),
    "million": Workload(generated(1_000_000, 20, n_informative=10), "dense"),
    "arcene": Workload(arcene, "std", params={"kernel": "linear"}),
}

GRID_DATA = Workload(libsvm_file("magic04"), "std", rows=5_000)
GRID = {"C": [0.5, 2, 8, 32, 128], "gamma": [0.01, 0.04, 0.16, 0.64]}
