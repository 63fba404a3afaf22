"""The feasible set of a 0-1 program, and its solution by `scipy.optimize.milp`."""

from hashlib import sha256
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp

from svmcache._engine.rows import Floats, Indices

# HiGHS has absolute tolerances near 1e-6, so the largest coefficient is brought to this size.
OBJECTIVE_SCALE = 1e5
# How far HiGHS lets a row pass its limit, and the share of a row's terms that rounding may add.
FEASIBILITY, ROUNDING = 1e-6, 1e-9


def _row_units(matrix: Any) -> Floats:
    """Each row's largest coefficient, if that is below 1. The tolerance is in these units."""
    if (np.abs(matrix.data) >= 1).all():
        return np.ones(matrix.shape[0])
    largest = abs(matrix).max(axis=1).toarray().ravel()
    return np.where(largest > 0, np.minimum(largest, 1), 1)


def solve_milp(coefficients: Floats, constraints: LinearConstraint) -> Floats | None:
    """Maximise over 0-1 vectors. Return None if none is feasible."""
    scaled = coefficients / (np.abs(coefficients).max() or 1.0) * OBJECTIVE_SCALE
    matrix = sp.csr_array(constraints.A)
    units = _row_units(matrix)
    values = matrix.data / np.repeat(units, np.diff(matrix.indptr))
    # Older SciPy hands HiGHS only 32-bit indices.
    indices = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    matrix = sp.csr_array((values, *indices), matrix.shape)
    constraints = LinearConstraint(matrix, constraints.lb / units, constraints.ub / units)
    result = milp(
        -scaled,
        integrality=np.ones(len(scaled)),
        bounds=Bounds(0, 1),
        constraints=constraints,
        options={"mip_rel_gap": 0},
    )
    # A model that HiGHS refuses has the same status as an infeasible one.
    if result.status == 2 and "infeasible" in result.message.lower():
        return None
    if not result.success:
        raise RuntimeError(f"milp found no optimum: {result.message}")
    return result.x.round()


class FeasibleSet:
    """A private, canonical copy of some constraints. Equal constraints have equal `key`."""

    def __init__(self, constraints: Any, size: int) -> None:
        if not isinstance(constraints, list | tuple):
            constraints = [] if constraints is None else [constraints]
        for each in constraints:
            if not isinstance(each, LinearConstraint):
                raise ValueError(
                    f"a constraint is a {type(each).__name__}, not a LinearConstraint."
                )
            if each.A.shape[1] != size:
                raise ValueError(f"it has {size} variables, but constraints on {each.A.shape[1]}.")
        blocks = [sp.csr_array(each.A) for each in constraints] or [sp.csr_array((0, size))]
        matrix = sp.vstack(blocks, format="csr", dtype=np.float64)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        lower = np.concatenate([[], *(each.lb for each in constraints)])
        upper = np.concatenate([[], *(each.ub for each in constraints)])
        if not np.isfinite(matrix.data).all() or np.isnan(lower).any() or np.isnan(upper).any():
            raise ValueError("its constraints contain NaN or an infinite coefficient.")
        self.size = size
        self.constraints = LinearConstraint(matrix, lower, upper)
        pieces = (matrix.shape, matrix.indptr, matrix.indices, matrix.data, lower, upper)
        self.key = sha256(np.concatenate(pieces).tobytes()).digest()

    def check(self, values: Any, source: str) -> Indices:
        """Return the values as integers, if they are a point of this set."""
        values = np.asarray(values, dtype=np.float64)
        if values.shape != (self.size,):
            raise ValueError(
                f"it has {self.size} variables, but {source} has shape {values.shape}."
            )
        z = (values > 0.5).astype(np.int32)
        if not (np.abs(values - z) <= 1e-6).all():
            raise ValueError(f"{source} holds values other than 0 and 1.")
        matrix, lower, upper = self.constraints.A, self.constraints.lb, self.constraints.ub
        totals = matrix @ z
        excess = np.maximum(lower - totals, totals - upper)
        if (excess > 0).any():
            excess -= FEASIBILITY * _row_units(matrix) + ROUNDING * (abs(matrix) @ z)
        if (excess > 0).any():
            row = (excess > 0).argmax()
            raise ValueError(
                f"{source} breaks constraint {row}: "
                f"{totals[row]:.12g} is outside [{lower[row]:.12g}, {upper[row]:.12g}]."
            )
        return z

    def groups(self) -> tuple[Indices, NDArray[np.bool_]]:
        """Find disjoint groups in which at most one variable is 1.

        Returns each variable's leader, and which leaders' groups must have exactly one.
        """
        matrix, lower, upper = self.constraints.A, self.constraints.lb, self.constraints.ub
        leader = np.arange(self.size)
        required, grouped = np.zeros((2, self.size), dtype=bool)
        lengths = np.diff(matrix.indptr)
        all_ones = (lengths > 0) & ((matrix == 1).sum(axis=1) == lengths)
        rows = np.flatnonzero(all_ones & (upper == 1))
        for row in rows[np.argsort(lower[rows] != 1, kind="stable")]:
            members = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
            if not grouped[members].any():
                leader[members], grouped[members] = members[0], True
                required[members[0]] = lower[row] == 1
        return leader, required
