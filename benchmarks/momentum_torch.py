"""The cost of a step of svmcache.torch.SUM, beside the faster form of torch.optim.SGD."""

import numpy as np
import torch
from harness import figure, machine, markdown, median_seconds

from svmcache.torch import SUM

MODELS: dict[str, list[tuple[int, ...]]] = {
    "2 small tensors": [(1, 100), (1,)],
    "200 small tensors": [(32, 32), (32,)] * 100,
    "40 mixed tensors": [(256, 256), (256,)] * 20,
    "4 large tensors": [(2000, 2000)] * 4,
}


def step_seconds(shapes: list[tuple[int, ...]], s: int, decay: float) -> tuple[float, float]:
    params = [torch.randn(shape, requires_grad=True) for shape in shapes]
    for param in params:
        param.grad = torch.randn_like(param)
    optimizers: list[torch.optim.Optimizer] = [SUM(params, 1e-3, s=s, weight_decay=decay)]
    optimizers += [
        torch.optim.SGD(params, 1e-3, 0.9, weight_decay=decay, nesterov=s == 1, foreach=foreach)
        for foreach in (False, True)
    ]
    # In turns, so that a slow spell of the machine falls on all alike.
    turns = [[median_seconds(optimizer.step, 0.03) for optimizer in optimizers] for _ in range(15)]
    ours, *peers = np.median(turns, axis=0)
    return ours, min(peers)


def main() -> None:
    print(machine("torch"), end="\n\n")
    variants = {"heavy ball": (0, 0.0), "Nesterov": (1, 0.0), "Nesterov, weight decay": (1, 1e-4)}
    rows = []
    for name, shapes in MODELS.items():
        times = [step_seconds(shapes, *variant) for variant in variants.values()]
        rows.append(
            [name, *(f"{figure(1e6 * ours)} us ({ours / peer:.2f}x)" for ours, peer in times)]
        )
    print(markdown(["parameters", *variants], rows))


if __name__ == "__main__":
    main()
