"""Algorithm 1 as printed: any change of label is taken as proof of a trigger."""

import torch
from torch import Tensor

from litebd.defense.answers import Batch
from litebd.defense.bands import band_masks, filtered
from litebd.defense.options import Options
from litebd.defense.probes.enhance import as_saved, enhance
from litebd.defense.probes.views import Views

BANDS_A_ROUND = 4


def decide(batch: Batch, views: Views) -> None:
    with batch.stopwatch.timing("stage 1"):
        restored = as_saved(views.networks.upscaler(views.pixels, views.scales))
    _scan_bands(batch, views.options, restored, accept_flips(batch, restored))


def accept_flips(batch: Batch, restored: Tensor) -> Tensor:
    """Stage 1's decision. Returns the rows that keep their label."""
    scores = batch.ask_first(restored)[:, 1]
    flipped = batch.changed(batch.everyone, scores[:, None])[:, 0]
    batch.accept(batch.everyone[flipped], restored[flipped], scores[flipped], stage=1)
    return batch.everyone[~flipped]


def _scan_bands(batch: Batch, options: Options, restored: Tensor, undecided: Tensor) -> None:
    """The highest band that flips wins, so the scan runs downwards and stops at the first."""
    masks = band_masks(*restored.shape[-2:], options.bands, restored.device)
    occupied = (~masks).flatten(1).any(1).nonzero()[:, 0]  # an empty band would repeat Stage 1's query
    for bands in occupied.flip(0).split(BANDS_A_ROUND):
        if not len(undecided):
            return
        with batch.stopwatch.timing("stage 2"):
            candidates = as_saved(filtered(restored[undecided, None], masks[bands, None]))
        flips = batch.changed(undecided, batch.ask(undecided, candidates))
        found, first = flips.to(torch.uint8).max(1)
        found = found.bool()
        if len(rows := undecided[found]):
            enhanced = as_saved(enhance(candidates[found, first[found]], options.enhance))
            batch.accept(rows, enhanced, batch.ask(rows, enhanced[:, None])[:, 0], 2, bands[first[found]])
        undecided = undecided[~found]
