"""Edge enhancement, with the settings of the paper's published scripts."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.options import Enhancement


def as_saved(pixels: Tensor) -> Tensor:
    """Round to what an 8-bit file holds, so that a returned image gives the reported label again."""
    return pixels.clamp(0, 1).mul_(255).round_().div_(255)


def enhance(pixels: Tensor, method: Enhancement) -> Tensor:
    if method == "none":
        return pixels
    return unsharp(pixels) if method == "unsharp" else bilateral(pixels)


def unsharp(pixels: Tensor) -> Tensor:
    return local_mean(pixels, "reflect").lerp_(pixels, 1.5).clamp_(0, 1)


def local_mean(pixels: Tensor, padding: str) -> Tensor:
    """Over 3x3 pixels. Shifted sums are several times quicker on a CPU than a pooling."""
    padded = F.pad(pixels, [1] * 4, mode=padding)
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)


def bilateral(pixels: Tensor, radius: int = 2, colour_sigma: float = 0.1, space_sigma: float = 2.0) -> Tensor:
    height, width = pixels.shape[-2:]
    padded = F.pad(pixels, [radius] * 4, mode="reflect")
    total, weights = pixels.clone(), torch.ones_like(pixels[:, :1])
    for y, x in itertools.product(range(2 * radius + 1), repeat=2):
        if 0 < (distance := (y - radius) ** 2 + (x - radius) ** 2) <= radius**2:
            neighbour = padded[..., y : y + height, x : x + width]
            difference = neighbour - pixels
            if pixels.shape[1] > 1:
                difference = difference.abs_().sum(1, keepdim=True)
            likeness = difference.square_().mul_(-0.5 / colour_sigma**2).exp_()
            nearness = math.exp(-0.5 * distance / space_sigma**2)
            total.addcmul_(likeness, neighbour, value=nearness)
            weights.add_(likeness, alpha=nearness)
    return total.div_(weights)
