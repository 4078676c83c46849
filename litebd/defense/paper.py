"""Algorithm 1 as printed: any change of label is taken as proof of a trigger."""

from collections.abc import Callable

import torch
from torch import Tensor

from litebd.defense.bands import band_masks, filtered
from litebd.defense.enhance import enhance
from litebd.defense.inquiry import Inquiry, as_saved
from litebd.defense.options import Options

BANDS_A_ROUND = 4


def decide(inquiry: Inquiry, options: Options, upscaler: Callable[[Tensor, Tensor], Tensor], draws: Tensor) -> None:
    with inquiry.stopwatch.timing("stage 1"):
        restored = as_saved(upscaler(inquiry.pixels, options.scales(draws)))
    _scan_bands(inquiry, options, restored, accept_flips(inquiry, restored))


def accept_flips(inquiry: Inquiry, restored: Tensor) -> Tensor:
    """Stage 1's decision. Returns the rows that keep their label."""
    scores = inquiry.ask_first(restored)[:, 1]
    flipped = inquiry.labels(scores) != inquiry.first_labels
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
        flips = inquiry.labels(inquiry.ask(undecided, candidates)) != inquiry.first_labels[undecided, None]
        found, first = flips.to(torch.uint8).max(1)
        found = found.bool()
        if len(rows := undecided[found]):
            enhanced = as_saved(enhance(candidates[found, first[found]], options.enhance))
            inquiry.accept(rows, enhanced, inquiry.ask(rows, enhanced[:, None])[:, 0], 2, bands[first[found]])
        undecided = undecided[~found]
