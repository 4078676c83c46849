"""Algorithm 1 as printed: any change of label is taken as proof of a trigger."""

import torch
from torch import Tensor

from litebd.defense.bands import band_masks, filtered
from litebd.defense.inquiry import Inquiry, as_saved
from litebd.defense.options import Options
from litebd.defense.probes.enhance import enhance
from litebd.defense.probes.views import Views

BANDS_A_ROUND = 4


def decide(inquiry: Inquiry, views: Views) -> None:
    with inquiry.stopwatch.timing("stage 1"):
        restored = as_saved(views.upscaler(views.pixels, views.scales))
    _scan_bands(inquiry, views.options, restored, accept_flips(inquiry, restored))


def accept_flips(inquiry: Inquiry, restored: Tensor) -> Tensor:
    """Stage 1's decision. Returns the rows that keep their label."""
    scores = inquiry.ask_first(restored)[:, 1]
    flipped = inquiry.changed(inquiry.everyone, scores[:, None])[:, 0]
    inquiry.accept(inquiry.everyone[flipped], restored[flipped], scores[flipped], stage=1)
    return inquiry.everyone[~flipped]


def _scan_bands(inquiry: Inquiry, options: Options, restored: Tensor, undecided: Tensor) -> None:
    """The highest band that flips wins, so the scan runs downwards and stops at the first."""
    masks = band_masks(*restored.shape[-2:], options.bands, restored.device)
    occupied = (~masks).flatten(1).any(1).nonzero()[:, 0]  # an empty band would repeat Stage 1's query
    for bands in occupied.flip(0).split(BANDS_A_ROUND):
        if not len(undecided):
            return
        with inquiry.stopwatch.timing("stage 2"):
            candidates = as_saved(filtered(restored[undecided, None], masks[bands, None]))
        flips = inquiry.changed(undecided, inquiry.ask(undecided, candidates))
        found, first = flips.to(torch.uint8).max(1)
        found = found.bool()
        if len(rows := undecided[found]):
            enhanced = as_saved(enhance(candidates[found, first[found]], options.enhance))
            inquiry.accept(rows, enhanced, inquiry.ask(rows, enhanced[:, None])[:, 0], 2, bands[first[found]])
        undecided = undecided[~found]
