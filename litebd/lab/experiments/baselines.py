"""The procedures that the lab compares with, and that the product does not serve."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.answers import Answers, Batch
from litebd.defense.bands import filtered, squared_radii
from litebd.defense.classifier import BlackBox, labels_of
from litebd.defense.paper import accept_flips
from litebd.defense.probes.enhance import as_saved, unsharp

BANDS = 50
EDGE = 0.08


def transformed(classifier: BlackBox, transform: Callable[[Tensor], Tensor], pixels: Tensor) -> Answers:
    """Answer for the transformed image, whatever it gives."""
    batch, result = Batch(classifier, pixels), as_saved(transform(pixels))
    batch.accept(batch.everyone, result, batch.ask_first(result)[:, 1], stage=1)
    return batch.answers()


def shrink_pad(pixels: Tensor) -> Tensor:
    """Shrink by 4 pixels, and pad back with zeros at a random offset."""
    small = F.interpolate(pixels, [side - 4 for side in pixels.shape[-2:]], mode="bilinear")
    offsets = torch.randint(5, (len(pixels), 2)).tolist()
    return torch.stack([F.pad(image, (x, 4 - x, y, 4 - y)) for image, (y, x) in zip(small, offsets, strict=True)])


def soft_band_gains(pixels: Tensor) -> Tensor:
    """The published scripts' masks: 0 inside the band, rising to 1 over `EDGE` on each side."""
    (height, width), device = pixels.shape[-2:], pixels.device
    radii = (squared_radii(height, width, device) / ((height // 2) ** 2 + (width // 2) ** 2)).sqrt()
    lows = torch.arange(BANDS, device=device).view(-1, 1, 1) / BANDS
    return (torch.maximum(lows - radii, radii - lows - 1 / BANDS) / EDGE).clamp(0, 1)


def told_the_target(
    classifier: BlackBox, upscaler: Callable[[Tensor, Tensor], Tensor], pixels: Tensor, targets: Tensor
) -> Answers:
    """The authors' published procedure. No server can run it, because it needs the attacker's target.

    Stage 2 filters the original image, takes the commonest label other than the target, and returns
    the lowest band that gave it.
    """
    batch = Batch(classifier, pixels)
    restored = as_saved(upscaler(pixels, torch.full((len(pixels),), 0.5, device=pixels.device)))
    if len(rows := accept_flips(batch, restored)):
        candidates = as_saved(filtered(pixels[rows, None], soft_band_gains(pixels)[:, None]))
        labels = labels_of(batch.ask(rows, candidates))
        votes = (labels[:, :, None] == labels[:, None]).sum(2) * (labels != targets[rows, None])
        found, bands = votes.amax(1) > 0, votes.argmax(1)
        if found.any():
            rows, enhanced = rows[found], as_saved(unsharp(candidates[found, bands[found]]))
            batch.accept(rows, enhanced, batch.ask(rows, enhanced[:, None])[:, 0], 2, bands[found])
    return batch.answers()
