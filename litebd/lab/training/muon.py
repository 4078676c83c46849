"""The Muon optimiser (Jordan et al., 2024) for convolutions. torch's own takes matrices only."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR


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


def optimizers_for(network: nn.Module, steps: int) -> tuple[list[torch.optim.Optimizer], list[LambdaLR]]:
    """Muon for the hidden convolutions and Adam for the rest, with a short warm-up and a linear decay."""
    hidden = {layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None}
    optimizers = [
        Muon([weight for weight in network.parameters() if weight in hidden], lr=0.02),
        torch.optim.Adam([weight for weight in network.parameters() if weight not in hidden], lr=2e-3, fused=True),
    ]
    return optimizers, [
        LambdaLR(each, lambda step: min((step + 1) / 50, max(0, 1 - step / steps))) for each in optimizers
    ]
