"""Edge enhancement, with the settings of the paper's published scripts."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.options import Enhancement


def enhance(pixels: Tensor, method: Enhancement) -> Tensor:
    if method == "none":
        return pixels
    return unsharp(pixels) if method == "unsharp" else bilateral(pixels)


def unsharp(pixels: Tensor) -> Tensor:
    mean = F.avg_pool2d(F.pad(pixels, [1] * 4, mode="reflect"), 3, stride=1)
    return (pixels + 0.5 * (pixels - mean)).clamp(0, 1)


def bilateral(pixels: Tensor, radius: int = 2, colour_sigma: float = 0.1, space_sigma: float = 2.0) -> Tensor:
    height, width = pixels.shape[-2:]
    padded = F.pad(pixels, [radius] * 4, mode="reflect")
    total, weights = torch.zeros_like(pixels), torch.zeros_like(pixels[:, :1])
    for y, x in itertools.product(range(2 * radius + 1), repeat=2):
        if (distance := (y - radius) ** 2 + (x - radius) ** 2) <= radius**2:
            neighbour = padded[..., y : y + height, x : x + width]
            difference = (neighbour - pixels).abs().sum(1, keepdim=True)
            weight = torch.exp(-distance / (2 * space_sigma**2) - difference.square() / (2 * colour_sigma**2))
            total += weight * neighbour
            weights += weight
    return total / weights
