"""How the project's own networks are trained. Muon gets a small network there in fewer steps than Adam."""

import torch
from timm.optim.muon import Muon
from torch import nn
from torch.optim.lr_scheduler import LambdaLR


def optimizers_for(network: nn.Module, steps: int) -> tuple[list[torch.optim.Optimizer], list[LambdaLR]]:
    """Muon for the hidden convolutions and Adam for the rest, with a short warm-up and a linear decay."""
    hidden = {layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None}
    optimizers = [
        Muon(
            [weight for weight in network.parameters() if weight in hidden],
            lr=0.02,
            weight_decay=0.05,
            momentum=0.9,
            nesterov=True,
            ns_coefficients="original",
            adjust_lr_fn="original",
        ),
        torch.optim.Adam([weight for weight in network.parameters() if weight not in hidden], lr=2e-3, fused=True),
    ]
    return optimizers, [
        LambdaLR(each, lambda step: min((step + 1) / 50, max(0, 1 - step / steps))) for each in optimizers
    ]
