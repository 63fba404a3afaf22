"""The protocol by which users state their own task as a 0-1 program."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import LinearConstraint

from svmcache._engine.rows import Floats, Indices
from svmcache.structured import _core
from svmcache.structured._feasible import FeasibleSet, solve_milp
from svmcache.structured._task import (
    LARGEST_VALUE,
    StructuredModel,
    Task,
    Weights,
    as_list,
    as_matrix,
    check_same_count,
    naming,
    stack,
)


class BaseProgramModel(StructuredModel):
    """How a `ProgramModel`'s examples become a task."""

    local_search: bool | None = None

    @abstractmethod
    def program(self, x: Any) -> Any: ...

    def encode(self, x: Any, y: Any) -> ArrayLike:
        """Return the variables' values under the output y. By default y is that vector."""
        return y

    def decode(self, x: Any, z: Indices) -> Any:
        """The reverse of `encode`."""
        return z

    def solve(self, coefficients: Floats, constraints: LinearConstraint) -> ArrayLike | None:
        """Return a feasible 0-1 vector z that maximises `coefficients @ z`, or None if none exists.

        It must be an exact optimum: the cache and the duality gap rely on that.
        """
        return solve_milp(coefficients, constraints)

    def _optimum(self, coefficients: Floats, feasible: FeasibleSet) -> Indices:
        z = self.solve(coefficients, feasible.constraints) if feasible.size else coefficients
        if z is None:
            raise ValueError("its program is infeasible.")
        return feasible.check(z, "the solver's answer")

    def _gold(self, x: Any, y: Any, feasible: FeasibleSet) -> Indices:
        z = self.encode(x, y)
        try:
            return feasible.check(z, "the gold output")
        except ValueError:
            self._optimum(np.zeros(feasible.size), feasible)  # infeasibility is the deeper fault
            raise

    def _task(self, owner: Any, X: Any, y: Any, *, reset: bool) -> Task:
        if y is not None:
            check_same_count(len(X), len(y := as_list(y, "y")))
        distinct: dict[bytes, FeasibleSet] = {}
        features, feasible, losses, gold = [], [], [], []
        for example, x in enumerate(X):
            with naming(example):
                program = self.program(x)
                # A copy, because `program` may fill the same buffer for every example.
                features.append(as_matrix(program.features).copy())
                allowed = FeasibleSet(program.constraints, features[-1].shape[0])
                feasible.append(distinct.setdefault(allowed.key, allowed))
                if y is not None:
                    losses.append(_check_loss(program.loss, allowed.size))
                    gold.append(self._gold(x, y[example], allowed))

        def solve(example: int, coefficients: Floats) -> Indices:
            with naming(example):
                return self._optimum(coefficients, feasible[example])

        rows, offsets = stack(owner, features, reset=reset)
        task = Task(_core.PROGRAM, rows, offsets, 1, 0, solve=solve, feasible=feasible)
        if y is not None:
            task.gold, task.loss = np.concatenate(gold), np.concatenate(losses)
            by_milp = getattr(self.solve, "__func__", None) is BaseProgramModel.solve
            task.local_search = by_milp if self.local_search is None else self.local_search
        return task

    def _attributes(self, owner: Any, features: Floats, constants: Floats) -> dict[str, Floats]:
        return {"coef_": features[0]}

    def _weights(self, owner: Any) -> Weights:
        return owner.coef_[None], np.zeros(0)

    def _outputs(self, owner: Any, X: Any, task: Task, structures: Indices) -> list[Any]:
        return [self.decode(x, z) for x, z in zip(X, task.split(structures), strict=True)]


def _check_loss(loss: ArrayLike, size: int) -> Floats:
    costs = np.asarray(loss, dtype=np.float64)
    if costs.shape not in ((), (size,)) or not ((costs >= 0) & (costs <= LARGEST_VALUE)).all():
        raise ValueError(f"its loss must be one finite number, or {size} of them, none negative.")
    return np.full(size, costs)
