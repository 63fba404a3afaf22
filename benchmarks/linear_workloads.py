"""The workloads of the linear race, and their objectives in plain NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import minmax_scale, normalize
from workloads import Data, Workload, fashion, generated, libsvm_file


def covtype(folder: Path) -> Data:
    z = np.load(folder / "covtype.npz")
    return np.hstack([z["steps"].cumsum(0), np.eye(4)[z["area"]], np.eye(40)[z["soil"]]]), z["y"]


def covtype_two(folder: Path) -> Data:
    X, y = covtype(folder)
    return X, (y == 2).astype(int)


def imdb(folder: Path) -> Data:
    z = np.load(folder / "imdb.npz")
    indptr, sums = z["indptr"], np.r_[0, z["gaps"].cumsum(dtype=np.int64)]
    indices = sums[1:] - sums[indptr[:-1]].repeat(np.diff(indptr))
    return sp.csr_matrix((z["counts"].astype(float), indices, indptr)), z["y"]


def arcene(folder: Path) -> Data:
    z = np.load(folder / "arcene.npz")
    return z["X"], z["y"]


@dataclass(frozen=True)
class LinearWorkload:
    data: Workload
    params: dict[str, Any] = field(default_factory=dict)
    scale: Callable[[Any], Any] | None = None

    @property
    def estimator(self) -> str:
        return "LinearSVR" if self.data.estimator == "SVR" else "LinearSVC"

    def load(self, folder: Path) -> Data:
        X, y = self.data.load(folder)
        return (self.scale(X) if self.scale else X), y


_EMBEDDINGS = {"n_informative": 40, "n_redundant": 768, "n_classes": 10, "flip_y": 0.05}
_HINGE, _L1, _JOINT = {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}
_SQUARED = {"loss": "squared_epsilon_insensitive"}
_LETTER, _IMDB = Workload(libsvm_file("letter"), "std"), Workload(imdb, "tfidf")
_USPS, _A9A = (Workload(libsvm_file(name), "dense") for name in ("usps", "a9a"))
_NEWS20 = Workload(libsvm_file("news20"), "tfidf")
_CADATA, _CPU = (Workload(libsvm_file(name), "std", "SVR") for name in ("cadata", "cpusmall"))

WORKLOADS = {
    "cod-rna": LinearWorkload(Workload(libsvm_file("cod-rna"), "std")),
    "letter": LinearWorkload(_LETTER),
    "usps": LinearWorkload(_USPS),
    "a9a": LinearWorkload(_A9A),
    "fashion": LinearWorkload(Workload(fashion, "dense", rows=20_000), scale=minmax_scale),
    "covtype": LinearWorkload(Workload(covtype_two, "std")),
    "covtype-7": LinearWorkload(Workload(covtype, "std", rows=150_000)),
    "generated": LinearWorkload(Workload(generated(200_000, 100, n_informative=30), "dense")),
    "embeddings": LinearWorkload(
        Workload(generated(15_000, 1536, **_EMBEDDINGS), "dense"), scale=normalize
    ),
    "news20": LinearWorkload(_NEWS20),
    "imdb": LinearWorkload(_IMDB),
    "w8a": LinearWorkload(Workload(libsvm_file("w8a"), "csr")),
    "covtype-raw": LinearWorkload(Workload(covtype, "dense", rows=100_000)),
    "arcene": LinearWorkload(Workload(arcene, "dense")),
    "a9a-hinge": LinearWorkload(_A9A, _HINGE),
    "usps-hinge": LinearWorkload(_USPS, _HINGE),
    "news20-hinge": LinearWorkload(_NEWS20, _HINGE),
    "imdb-l1": LinearWorkload(_IMDB, _L1),
    "usps-l1": LinearWorkload(_USPS, _L1),
    "letter-joint": LinearWorkload(_LETTER, _JOINT),
    "news20-joint": LinearWorkload(_NEWS20, _JOINT),
    "cadata": LinearWorkload(_CADATA),
    "cadata-squared": LinearWorkload(_CADATA, _SQUARED),
    "cpusmall": LinearWorkload(_CPU),
    "cpusmall-squared": LinearWorkload(_CPU, _SQUARED),
}


def objective(workload: LinearWorkload, X: Any, y: Any, coef: Any, intercept: Any) -> float:
    """At C = 1 and epsilon = 0, with a penalised intercept, summed over the models."""
    coef, params = np.atleast_2d(coef), workload.params
    scores, weights = X @ coef.T + intercept, np.append(coef, intercept)
    penalty = abs(weights).sum() if params.get("penalty") == "l1" else weights @ weights / 2
    if workload.estimator == "LinearSVR":
        return penalty + (abs(y - scores[:, 0]) ** (2 if params else 1)).sum()
    own = y[:, None] == np.unique(y)[-len(coef) :]
    if "multi_class" in params:
        return penalty + ((scores + ~own).max(axis=1) - scores[own]).sum()
    excess = np.maximum(1 - np.where(own, scores, -scores), 0)
    return penalty + (excess ** (1 if params.get("loss") == "hinge" else 2)).sum()
