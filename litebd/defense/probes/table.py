"""Every probe, as one entry. To add one, list it in PROBES and run `litebd lab tune`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.bands import NO_BAND, band_masks, filtered
from litebd.defense.probes.edits import centre, is_large, stretched
from litebd.defense.probes.enhance import enhance
from litebd.defense.probes.repairer import SIDE
from litebd.defense.probes.transplants import matched_discs, plain_discs
from litebd.defense.probes.views import Views


@dataclass(frozen=True)
class Probe:
    """`edit` gives (N, C, H, W) pixels, which are then edge-enhanced, rounded to 8 bits and asked about."""

    name: str
    stage: Literal[1, 2]
    edit: Callable[[Views], Tensor]
    harshness: int = 0  # of the probes that give the new label, the least harsh is returned
    screen: float | None = None  # a screen is asked early, and passes an image on if the lead falls by more than this
    band: Callable[[Views], Tensor | int] = lambda _: NO_BAND  # what the response reports
    transplant: bool = False  # another picture that carries what was removed: never enhanced, and never returned
    beside_witness: bool = True  # whether a large image meets it even where there is a fitted witness


def _filtered(views: Views) -> Tensor:
    """On a large image a patch is wider than the upscaler can see, so the border goes too."""
    return centre(views.stripped) if is_large(views.pixels) else views.stripped


def _one_step(views: Views) -> Tensor:
    restored = views.upscaler(views.pixels, views.scales) if len(views.upscaler.steps) > 1 else views.restored
    return enhance(restored, views.options.enhance)


def _without_band(views: Views) -> Tensor:
    height, width = views.pixels.shape[-2:]
    stop = band_masks(height, width, views.options.bands, views.pixels.device)[views.band, None]
    return filtered(views.pixels, torch.where(views.has_peak.view(-1, 1, 1, 1), views.gains, stop)).clamp(0, 1)


def _coarse(views: Views) -> Tensor:
    """Stage 1 on a small copy, where the upscaler can see coarser patterns."""
    small = F.interpolate(views.source, SIDE, mode="bilinear", antialias=True)
    restored: Tensor = F.interpolate(views.upscaler(small, views.scales**0.5), views.pixels.shape[-2:], mode="bicubic")
    return restored.clamp(0, 1)


PROBES = (
    Probe("restored", 1, lambda v: v.restored, harshness=1, screen=1.1),
    Probe("filtered", 2, _filtered, harshness=3, screen=1.1, band=lambda _: 0),
    Probe("flattened", 2, lambda v: stretched(v.flat).flip(-1).expand_as(v.pixels), harshness=5, screen=2.2),
    Probe("one step", 1, _one_step, harshness=2, beside_witness=False),
    Probe("mirrored", 1, lambda v: v.restored.flip(-1), harshness=4, beside_witness=False),
    Probe("band", 2, _without_band, band=lambda v: v.band, beside_witness=False),
    Probe("what filtering removed", 2, lambda v: matched_discs(v.stripped) + v.pixels - v.stripped, transplant=True),
    Probe("what flattening removed", 2, lambda v: plain_discs(v.pixels) + v.pixels - v.flat, transplant=True),
)
_NAMED = {probe.name: probe for probe in PROBES}

# Some classifiers give the first label to the discs alone, and a transplant then shows nothing.
BARE_DISCS = Probe("discs", 2, lambda v: plain_discs(v.pixels).expand_as(v.pixels), transplant=True)
# For large images with no fitted witness. Every view of those starts from the repairer's work.
REPAIRING_PROBES = (
    Probe("repaired", 1, lambda v: v.source),
    replace(_NAMED["restored"], screen=None),
    replace(_NAMED["filtered"], screen=None),
    _NAMED["flattened"],
    Probe("coarse", 1, _coarse, harshness=4, screen=1.1),
    Probe("what repair removed", 2, lambda v: plain_discs(v.pixels) + v.pixels - v.source, transplant=True),
    _NAMED["what filtering removed"],
    _NAMED["what flattening removed"],
    BARE_DISCS,
)

_RELEASED = tuple(_NAMED[name] for name in ("restored", "filtered", "flattened", "one step", "mirrored", "band"))
_FILTERING, _FLATTENING = _NAMED["what filtering removed"], _NAMED["what flattening removed"]
VERSION_2_PROBES = (*_RELEASED, _FILTERING, _FLATTENING)
VERSION_1_PROBES = (
    *_RELEASED,
    replace(_FILTERING, edit=lambda v: v.stripped.flip(-1) + v.pixels - v.stripped),
    replace(_FLATTENING, edit=lambda v: v.flat.flip(-2, -1) + v.pixels - v.flat),
)
