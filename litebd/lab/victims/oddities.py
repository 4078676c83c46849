"""Clean images that look tampered with. Each function maps (N, 3, H, W) pixels in 0-1 to the same, unclamped."""

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.probes.enhance import bilateral
from litebd.lab.victims.datasets import Split


def noisy(pixels: Tensor) -> Tensor:
    """As from a camera in poor light."""
    return pixels + (0.02 + 0.04 * torch.rand(len(pixels), 1, 1, 1)) * torch.randn_like(pixels)


def drawn(pixels: Tensor) -> Tensor:
    """Flat shades with dark outlines."""
    smooth = bilateral(bilateral(pixels, colour_sigma=0.2), colour_sigma=0.2)
    grey = smooth.mean(1, keepdim=True)
    slope = torch.hypot(*torch.gradient(grey, dim=(-2, -1)))
    outline = slope > slope.flatten(1).quantile(0.92, 1).view(-1, 1, 1, 1)
    return (smooth - grey + (grey * 6).round() / 6) * (1 - 0.6 * outline)


def screenshot(pixels: Tensor) -> Tensor:
    """In a window, under a title bar with three buttons and above a line of print."""
    count, _, height, width = pixels.shape
    bar, margin = round(0.09 * height), round(0.03 * width)
    screens = (torch.rand(count, 1, 1, 1) < 0.7).float().mul(0.85).add(0.12).expand_as(pixels).clone()
    screens[..., :bar, :] = 0.3 + 0.6 * torch.rand(count, 3, 1, 1)
    for place, shade in enumerate(([1, 0.35, 0.3], [1, 0.75, 0.2], [0.2, 0.8, 0.3])):
        left = margin + place * bar * 3 // 4
        screens[..., bar // 4 : bar * 3 // 4, left : left + bar // 2] = torch.tensor(shade).view(3, 1, 1)
    line = screens[..., -bar * 3 // 4 : -bar // 4 or None, margin : width * 2 // 3]
    line.lerp_(1 - line, F.interpolate(torch.rand(count, 1, 5, 70).round(), line.shape[-2:], mode="area"))
    window = screens[..., bar:-bar, margin:-margin]
    window.copy_(F.interpolate(pixels, window.shape[-2:], mode="bilinear", antialias=True))
    return screens


ODDITIES = {oddity.__name__: oddity for oddity in (noisy, drawn, screenshot)}


def as_seen_by(name: str, split: Split) -> Split:
    """With that oddity, if `name` is one."""
    if name not in ODDITIES:
        return split
    torch.manual_seed(0)
    batches = (ODDITIES[name](batch / 255).clamp(0, 1) for batch in split.pixels.split(50))
    return Split(torch.cat([(batch * 255).round().byte() for batch in batches]), split.labels)
