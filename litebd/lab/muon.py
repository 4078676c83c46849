"""The Muon optimiser (Jordan et al., 2024) for convolutions. torch's own takes matrices only."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum, which trains a small network in fewer steps than Adam."""

    def __init__(self, weights: Iterable[Tensor], lr: float) -> None:
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            gradient = weight.grad.flatten(1)
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 0.1)
            update = gradient.lerp(momentum, 0.9)
            update /= update.norm() + 1e-12
            for _ in range(5):  # Newton-Schulz
                gram = update @ update.T
                update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
            weight.mul_(1 - 0.05 * group["lr"]).sub_(update.view(weight.shape), alpha=group["lr"])
