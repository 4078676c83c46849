"""The default rule: the same two stages, but a change of label is accepted only on evidence.

Three probes screen every image. One whose answer they shake gets three more, and two tests of whether
what was removed carries the first label to another image.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.defense import evidence
from litebd.defense.bands import NO_BAND, band_masks, filtered, loudest_band, suspect_gains
from litebd.defense.enhance import enhance
from litebd.defense.inquiry import Inquiry, as_saved
from litebd.defense.options import Options
from litebd.defense.probes import centre, flattened, is_large, stretched, without_lowest_band
from litebd.defense.upscalers import Upscaler

PROBES = {"restored": 1, "filtered": 2, "flattened": 2, "one step": 1, "mirrored": 1, "band": 2}  # and their stages
QUERIES = ("first", *PROBES, "onto mirrored", "onto upside-down")
HARSHEST_FIRST = ("flattened", "mirrored", "filtered", "one step", "restored", "band")
SCANNED_BANDS = 8
MOST_QUERIES = len(QUERIES) + SCANNED_BANDS


@dataclass(frozen=True)
class Case:
    """The images that the screen did not clear. `scores` and `leads` have a column for each of QUERIES."""

    rows: Tensor
    candidates: Tensor
    bands: Tensor
    scores: Tensor
    leads: Tensor
    removed: Tensor


def decide(inquiry: Inquiry, options: Options, upscaler: Upscaler, draws: Tensor, threshold: float | None) -> None:
    """No query depends on `threshold`, so a calibration covers the whole rule."""
    if (case := examine(inquiry, options, upscaler, draws)) is None:
        return
    scores = case.scores[:, 1 : 1 + len(PROBES)]
    weights = evidence.shipped_weights(labels_only=scores.ndim == 2)
    threshold = weights.threshold if threshold is None else threshold
    backers = evidence.backers(inquiry.oracle.log_probabilities(scores), inquiry.first_labels[case.rows])
    strength = weights.weigh(evidence.features(case.leads, backers, case.removed))

    def settle(
        among: Tensor, candidates: Tensor, scores: Tensor, backers: Tensor, stages: Tensor, bands: Tensor
    ) -> None:
        """Of the candidates that give the agreed label, accept the last."""
        rows = case.rows[among]
        inquiry.evidence[rows] = strength[among] * backers.any(1)
        accepted = (inquiry.evidence[rows] > threshold).nonzero()[:, 0]
        picked = accepted, backers.cumsum(1).argmax(1)[accepted]
        inquiry.accept(rows[accepted], candidates[picked], scores[picked], stages[picked[1]], bands[picked])

    order = case.rows.new_tensor([list(PROBES).index(name) for name in HARSHEST_FIRST])
    stages = case.rows.new_tensor([PROBES[name] for name in HARSHEST_FIRST])
    candidates, ordered, agreeing, bands = (each[:, order] for each in (case.candidates, scores, backers, case.bands))
    settle(inquiry.everyone[: len(case.rows)], candidates, ordered, agreeing, stages, bands)

    # Strong evidence, but no probe flipped: fall back on the paper's scan, with a few wide bands.
    if len(stuck := (~backers.any(1) & (strength > weights.threshold)).nonzero()[:, 0]):
        rows = case.rows[stuck]
        with inquiry.timing("stage 2"):
            masks = band_masks(*inquiry.pixels.shape[-2:], 2 * SCANNED_BANDS, rows.device)[:SCANNED_BANDS].clone()
            masks[:, 0, 0] = True  # keep the brightness
            candidates = _finished(filtered(case.candidates[stuck, :1], masks[:, None]), options)
        with inquiry.timing("probe queries"):
            scanned = inquiry.ask(rows, candidates)
        replies = inquiry.oracle.log_probabilities(torch.cat([scanned, scores[stuck]], 1))
        backers = evidence.backers(replies, inquiry.first_labels[rows])[:, :SCANNED_BANDS]
        bands = (2 * torch.arange(SCANNED_BANDS, device=rows.device) + 1) * options.bands // (4 * SCANNED_BANDS)
        settle(stuck, candidates, scanned, backers, torch.full_like(bands, 2), bands.expand(len(rows), -1))


def examine(inquiry: Inquiry, options: Options, upscaler: Upscaler, draws: Tensor, screen: bool = True) -> Case | None:
    pixels = inquiry.pixels

    def leads(scores: Tensor, rows: Tensor) -> Tensor:
        return evidence.leads(inquiry.oracle.log_probabilities(scores), inquiry.first_labels[rows])

    with inquiry.timing("stage 1"):
        scales = options.scales(draws)
        restored = pixels
        for exponent in upscaler.steps:
            restored = upscaler(restored, scales**exponent)
    with inquiry.timing("stage 2"):
        gains, peak_band = suspect_gains(pixels, options.bands)
        stripped = without_lowest_band(filtered(restored, gains).clamp(0, 1))
        flat = flattened(restored)
        # On a large image a patch is wider than the upscaler can see, so the border goes too.
        cropped = centre(stripped) if is_large(pixels) else stripped
        screens = _finished(torch.stack([restored, cropped, stretched(flat).flip(-1).expand_as(pixels)], 1), options)
    with inquiry.timing("probe queries"):
        scores = torch.cat([inquiry.first[:, None], inquiry.ask(inquiry.everyone, screens)], 1)
        rows = inquiry.everyone[evidence.shaken(leads(scores, inquiry.everyone))] if screen else inquiry.everyone
    if not len(rows):
        return None

    pixels, restored, stripped, flat, peak_band = (each[rows] for each in (pixels, restored, stripped, flat, peak_band))
    with inquiry.timing("stage 1"):
        one_step = enhance(upscaler(pixels, scales[rows]) if len(upscaler.steps) > 1 else restored, options.enhance)
    with inquiry.timing("stage 2"):
        has_peak = peak_band != NO_BAND
        band = torch.where(has_peak, peak_band, loudest_band(pixels, options.bands))
        stop = band_masks(*pixels.shape[-2:], options.bands, pixels.device)[band, None]
        without_band = filtered(pixels, torch.where(has_peak.view(-1, 1, 1, 1), gains[rows], stop)).clamp(0, 1)
        further = _finished(torch.stack([one_step, restored.flip(-1), without_band], 1), options)
        transplants = as_saved(
            torch.stack([stripped.flip(-1) + pixels - stripped, flat.flip(-2, -1) + pixels - flat], 1)
        )
    with inquiry.timing("probe queries"):
        scores = torch.cat([scores[rows], inquiry.ask(rows, torch.cat([further, transplants], 1))], 1)

    bands = band.new_full((len(rows), len(PROBES)), NO_BAND)
    bands[:, list(PROBES).index("filtered")], bands[:, list(PROBES).index("band")] = 0, band
    candidates = torch.cat([screens[rows], further], 1)
    return Case(rows, candidates, bands, scores, leads(scores, rows), evidence.removed(pixels, restored))


def _finished(candidates: Tensor, options: Options) -> Tensor:
    return as_saved(enhance(candidates.flatten(0, 1), options.enhance)).reshape(candidates.shape)
