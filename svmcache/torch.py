"""Unified momentum SGD as a PyTorch optimizer."""

import math
from collections.abc import Callable, Iterator
from typing import Any

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "svmcache.torch needs PyTorch: pip install torch", name=error.name
    ) from error

__all__ = ["SUM"]

# A step passes over each tensor several times. On a CPU, tensors go in batches that stay in cache.
_CPU_BATCH_ELEMENTS = 2**18
_SPARSE = 0.2


class SUM(torch.optim.Optimizer):
    """Stochastic unified momentum (Yang, Lin and Li, 2016).

    With `g` the gradient plus `weight_decay * theta`, and `v` starting at zero, a step is::

        v     <- beta * v - lr * g
        theta <- theta + (1 - s * (1 - beta)) * v - s * lr * g

    Parameters
    ----------
    params : iterable of tensors, or of dicts that define parameter groups
    lr : float
        The step size.
    beta : float, default=0.9
        The momentum, from 0 up to but not including 1. Schedulers that cycle momentum set a
        group's "momentum", which then takes its place.
    s : float, default=0
        0 is heavy ball, 1 is Nesterov, and `1 / (1 - beta)` is plain SGD.
    weight_decay : float, default=0
        The L2 strength.
    maximize : bool, default=False
        Climb the gradient instead.

    Examples
    --------
    >>> import torch
    >>> from svmcache.torch import SUM
    >>> theta = torch.ones(1, requires_grad=True)
    >>> (theta**2).backward()
    >>> SUM([theta], lr=0.25).step()
    >>> theta.item()
    0.5
    """

    def __init__(
        self,
        params: Any,
        lr: float,
        beta: float = 0.9,
        s: float = 0,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "beta": beta, "s": s, "weight_decay": weight_decay, "momentum": None}
        super().__init__(params, defaults | {"maximize": maximize})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group of parameters, with any options of its own."""
        if isinstance(param_group, dict):
            options = self.defaults | param_group
            limits = {"lr": math.inf, "beta": 1, "s": math.inf, "weight_decay": math.inf}
            if options["momentum"] is not None:
                limits["momentum"] = 1
            for name, limit in limits.items():
                if not 0 <= options[name] < limit:
                    raise ValueError(f"{name} must be in [0, {limit}); got {options[name]}.")
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Returns the value of `closure`, if given."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            lr, s, decay = float(group["lr"]), group["s"], group["weight_decay"]
            beta = group["beta"] if group["momentum"] is None else group["momentum"]
            sign = -1 if group.get("maximize") else 1  # older state dicts lack it
            for params in _batches(group["params"]):
                gradients: Any = [param.grad for param in params]
                if decay:
                    gradients = [gradient.to_dense() for gradient in gradients]
                    gradients = torch._foreach_add(gradients, params, alpha=sign * decay)
                # Without momentum there is no velocity to keep, unless a scheduler may raise it.
                if not beta and group["momentum"] is None:
                    torch._foreach_add_(params, gradients, alpha=-sign * lr)
                    continue
                velocities = self._velocities(params, gradients)
                torch._foreach_mul_(velocities, beta)
                torch._foreach_add_(velocities, gradients, alpha=-sign * lr)
                torch._foreach_add_(params, velocities, alpha=1 - s * (1 - beta))
                if s:
                    torch._foreach_add_(params, gradients, alpha=-sign * s * lr)
        return loss

    def _velocities(self, params: list[torch.Tensor], gradients: Any) -> list[torch.Tensor]:
        """A sparse gradient has a sparse velocity, until that holds much of the parameter."""
        velocities = []
        for param, gradient in zip(params, gradients, strict=True):
            state = self.state[param]
            if (velocity := state.get("velocity")) is None:
                velocity = torch.zeros_like(gradient if gradient.is_sparse else param)
            elif velocity.is_sparse and (
                not gradient.is_sparse or velocity._values().numel() > _SPARSE * param.numel()
            ):
                velocity = velocity.to_dense()
            state["velocity"] = velocity
            velocities.append(velocity)
        return velocities


def _batches(params: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Yield the parameters that have gradients, in lists that suit one foreach operation."""
    on_cpu: list[torch.Tensor] = []
    elsewhere: dict[object, list[torch.Tensor]] = {}
    elements = 0
    for param in params:
        if param.grad is None:
            continue
        if not param.is_cpu:
            elsewhere.setdefault((param.device, param.dtype), []).append(param)
            continue
        on_cpu.append(param)
        elements += param.numel()
        if elements >= _CPU_BATCH_ELEMENTS:
            yield on_cpu
            on_cpu, elements = [], 0
    if on_cpu:
        yield on_cpu
    yield from elsewhere.values()
