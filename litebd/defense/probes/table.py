"""Every probe, as one entry. Stored policies name these: add, and never alter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.bands import NO_BAND, band_masks, filtered
from litebd.defense.probes.edits import centre, is_large, stretched
from litebd.defense.probes.enhance import as_saved, enhance
from litebd.defense.probes.repairer import SIDE
from litebd.defense.probes.transplants import matched_discs, plain_discs
from litebd.defense.probes.views import Views


@dataclass(frozen=True)
class Probe:
    """`edit` gives (N, C, H, W) pixels, which are then edge-enhanced, rounded to 8 bits and asked about."""

    stage: Literal[1, 2]
    edit: Callable[[Views], Tensor]
    harshness: int = 0  # of the probes that give the new label, the least harsh is returned
    band: Callable[[Views], Tensor | int] = lambda _: NO_BAND  # what the response reports
    transplant: bool = False  # another picture that carries what was removed: never enhanced, and never returned

    def image(self, views: Views) -> Tensor:
        return as_saved(self.edit(views)) if self.transplant else views.finished(self.edit(views))


def _filtered(views: Views) -> Tensor:
    """On a large image a patch is wider than the upscaler can see, so the border goes too."""
    return centre(views.stripped) if is_large(views.pixels) else views.stripped


def _one_step(views: Views) -> Tensor:
    upscaler = views.networks.upscaler
    restored = upscaler(views.pixels, views.scales) if len(upscaler.steps) > 1 else views.restored
    return enhance(restored, views.options.enhance)


def _without_band(views: Views) -> Tensor:
    height, width = views.pixels.shape[-2:]
    stop = band_masks(height, width, views.options.bands, views.pixels.device)[views.band, None]
    return filtered(views.pixels, torch.where(views.has_peak.view(-1, 1, 1, 1), views.gains, stop)).clamp(0, 1)


def _coarse(views: Views) -> Tensor:
    """Stage 1 on a small copy, where the upscaler can see coarser patterns."""
    small = F.interpolate(views.source, SIDE, mode="bilinear", antialias=True)
    small = views.networks.upscaler(small, views.scales**0.5)
    restored: Tensor = F.interpolate(small, views.pixels.shape[-2:], mode="bicubic")
    return restored.clamp(0, 1)


def _transplant(edit: Callable[[Views], Tensor]) -> Probe:
    return Probe(2, edit, transplant=True)


PROBES = {
    "repaired": Probe(1, lambda v: v.repaired),
    "restored": Probe(1, lambda v: v.restored, harshness=1),
    "one step": Probe(1, _one_step, harshness=2),
    "mirrored": Probe(1, lambda v: v.restored.flip(-1), harshness=4),
    "coarse": Probe(1, _coarse, harshness=4),
    "band": Probe(2, _without_band, band=lambda v: v.band),
    "filtered": Probe(2, _filtered, harshness=3, band=lambda _: 0),
    "flattened": Probe(2, lambda v: stretched(v.flat).flip(-1).expand_as(v.pixels), harshness=5),
    "what repair removed": _transplant(lambda v: plain_discs(v.pixels) + v.pixels - v.repaired),
    "what filtering removed": _transplant(lambda v: matched_discs(v.stripped) + v.pixels - v.stripped),
    "what flattening removed": _transplant(lambda v: plain_discs(v.pixels) + v.pixels - v.flat),
    "what filtering removed, mirrored": _transplant(lambda v: v.stripped.flip(-1) + v.pixels - v.stripped),
    "what flattening removed, upside down": _transplant(lambda v: v.flat.flip(-2, -1) + v.pixels - v.flat),
    # Some classifiers give the first label to the discs alone, and a transplant then shows nothing.
    "discs": _transplant(lambda v: plain_discs(v.pixels).expand_as(v.pixels)),
}
