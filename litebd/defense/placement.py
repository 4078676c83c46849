"""The defense's networks run wherever the pixels are."""

from torch import Tensor, nn


def beside(network: nn.Module, pixels: Tensor) -> nn.Module:
    return network if next(network.parameters(), pixels).device == pixels.device else network.to(pixels.device)
