"""What a fit is asked for, and how it ended: as a report, a warning or an error."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcache._engine import core
from svmcache._engine.kernels import NOT_FINITE
from svmcache._engine.model import KernelModel, class_pairs

ESTIMATOR_NAMES = {
    "c_svc": "SVC",
    "nu_svc": "NuSVC",
    "one_class": "OneClassSVM",
    "epsilon_svr": "SVR",
    "nu_svr": "NuSVR",
}

_SCALE = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
_WARNINGS = {
    "max_iter": "Solver terminated early (max_iter={max_iter}).  " + _SCALE,
    "max_time": "Solver terminated early (max_time={max_time}){where}. Raise max_time, or fit "
    "again with warm_start=True to continue.",
    "stalled": "The solver stalled{where} at violation {violation:.3g}, with {kernel}: the problem "
    "is too ill-conditioned. Try {gentler}. " + _SCALE,
    "precision_limit": "float64 cannot resolve tol={tol}{where}, with {kernel}: the coefficients "
    "and kernel values are so large that rounding hides it. Try {gentler}, or a larger tol. "
    + _SCALE,
    "margin_collapsed": "The margin collapsed{where}: with {kernel}, the classes overlap in more "
    "than the share nu={nu} of their rows, so this model tells them apart by chance. Raise nu.",
    "one_class margin_collapsed": "The margin collapsed: with {kernel}, the rows surround the "
    "origin, from which a one-class SVM separates them, so its outliers are chance. Use the rbf "
    "kernel, or do not centre the features.",
}
_ERRORS = {
    "overflow": NOT_FINITE + "{where}: {kernel} overflows float64 on this data. Lower these "
    "parameters, or rescale the data.",
    "no_hard_margin": "No hard margin exists{where} that float64 can resolve: {kernel} cannot fit "
    "every row, as C=inf demands. Use a finite C.",
}


class Settings(NamedTuple):
    formulation: str
    C: float = 1.0
    nu: float = 0.0
    epsilon: float = 0.0
    tol: float = 1e-3
    max_iter: int = -1
    max_time: float = math.inf
    cache_bytes: float = 200 * 2**20
    working_set_size: int = 0  # adapts
    shrinking: bool = True
    force_double: bool = False
    threads: int = 1
    cache_share: float = 1.0  # of cache_bytes; unlike those, it never changes a result
    verbose: bool = False


class Fit(NamedTuple):
    model: KernelModel
    problems: NDArray[np.void]  # how the solve of each decision function ended
    counts: dict[str, int]

    @property
    def status(self) -> str:
        """The worst of the problems'."""
        return core.STATUSES[self.problems["status"].max()]

    @property
    def is_usable(self) -> bool:
        return self.status not in _ERRORS

    def report(self) -> dict[str, Any]:
        sums = {name: self.problems[name].sum().item() for name in ("objective", "n_iter")}
        violation = self.problems["violation"].max().item()
        return {"status": self.status, "violation": violation, **sums, **self.counts}

    def check(self, settings: Settings) -> str | None:
        """Raise if a problem left no model. If one stopped early, return a warning's text."""
        status, classes = self.status, self.model.classes
        if status == "converged":
            return None
        worst, where = self.problems["status"].argmax(), ""
        if classes is not None and len(classes) > 2:
            where = " for classes {} and {}".format(*classes[class_pairs(len(classes))[:, worst]])
        elif len(self.problems) > 1:
            where = f" for column {worst} of y"
        texts = _WARNINGS | _ERRORS
        message = texts.get(f"{settings.formulation} {status}", texts[status]).format(
            where=where,
            kernel=self.model.kernel,
            violation=self.problems["violation"][worst],
            gentler="a smaller C" if self.model.C else "a larger nu",
            **settings._asdict(),
        )
        if status in _ERRORS:
            raise ValueError(message)
        return message
