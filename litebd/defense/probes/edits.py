"""Edits that probes are made of. Pixels are (N, C, H, W), in 0-1."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.policies import is_large_size
from litebd.defense.probes.enhance import bilateral
from litebd.defense.probes.resample import sample

THUMBNAIL = 32  # blurs and windows are sized for an image of this side


def is_large(pixels: Tensor) -> bool:
    return is_large_size(pixels.shape[-2:])


def without_lowest_band(pixels: Tensor) -> Tensor:
    """Remove smooth colour and smooth shading. A grey image loses its haze: the darkest level nearby becomes black."""
    if pixels.shape[1] == 3:
        pixels = pixels - blurred(pixels - pixels.mean(1, keepdim=True), 3)
        shading = blurred(pixels, 6)
        return (pixels - shading + shading.mean((2, 3), keepdim=True)).clamp(0, 1)
    darkest = -F.adaptive_max_pool2d(-pixels, THUMBNAIL) if is_large(pixels) else pixels
    haze = blurred(_brightest_nearby(-_brightest_nearby(-darkest)), 2)
    return (pixels - F.interpolate(haze, pixels.shape[-2:], mode="bilinear")).clamp(0, 1)


def flattened(pixels: Tensor) -> Tensor:
    """One grey channel, with faint detail smoothed away: a faint overlay is mostly colour and faint detail."""
    return bilateral(bilateral(pixels.mean(1, keepdim=True), colour_sigma=0.07), colour_sigma=0.07)


def stretched(pixels: Tensor) -> Tensor:
    """Restore the contrast that blending takes away."""
    values = pixels.flatten(1)
    low, high = (
        values.topk(values.shape[1] // 50, largest=top).values[:, -1, None, None, None] for top in (False, True)
    )
    return ((pixels - low) / (high - low + 0.03)).clamp(0, 1)


def centre(pixels: Tensor) -> Tensor:
    """The middle two thirds, stretched to size."""
    rows, columns = (
        (torch.arange(side, device=pixels.device) * 2 / 3 + (side - 1) / 6).expand(len(pixels), -1)
        for side in pixels.shape[-2:]
    )
    return sample(pixels, rows, columns)


def filled(pixels: Tensor, region: Tensor) -> Tensor:
    """Paint over an (N, 1, h, w) region, and a margin around it, with the colours nearby."""
    hole = F.avg_pool2d(F.max_pool2d(region.float(), 7, 1, 3), 3, 1, 1, count_include_pad=False)
    known = 1 - F.adaptive_max_pool2d(hole, THUMBNAIL)
    both = torch.cat([F.adaptive_avg_pool2d(pixels, THUMBNAIL) * known, known], 1)
    spread = blurred(both, 1.2) + 0.01 * blurred(both, 5) + 1e-5
    paint = F.interpolate(spread[:, :-1] / spread[:, -1:], pixels.shape[-2:], mode="bilinear")
    return torch.lerp(pixels, paint, F.interpolate(hole, pixels.shape[-2:], mode="bilinear"))


def _brightest_nearby(pixels: Tensor) -> Tensor:
    """The maximum over a 13x13 window. Doubling shifts are far quicker on a CPU than a pooling of that size."""
    pixels = F.pad(pixels, [6] * 4, mode="replicate")
    for axis in (-2, -1):
        for step in (1, 2, 4, 5):
            length = pixels.shape[axis] - step
            pixels = torch.maximum(pixels.narrow(axis, 0, length), pixels.narrow(axis, step, length))
    return pixels


def blurred(pixels: Tensor, sigma: float) -> Tensor:
    rows, columns = (_gaussian(side, sigma, pixels.device) for side in pixels.shape[-2:])
    return rows @ pixels @ columns.T


@lru_cache(maxsize=32)
def _gaussian(side: int, sigma: float, device: torch.device) -> Tensor:
    steps = torch.arange(side, device=device) * THUMBNAIL / side
    # The clamp avoids denormal numbers, which are slow to multiply.
    return (-(steps[:, None] - steps).square() / (2 * sigma**2)).clamp(min=-30).softmax(1)
