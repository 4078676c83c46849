"""The default rule: the same two stages, but a change of label is accepted only on evidence.

Three probes and the detector screen every image. One that they find suspect gets three more probes, and two
tests of whether what was removed carries the first label to another image.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.defense import evidence
from litebd.defense.bands import NO_BAND, band_masks, filtered, loudest_band, suspect_gains
from litebd.defense.enhance import enhance
from litebd.defense.inquiry import Inquiry, as_saved
from litebd.defense.options import Options
from litebd.defense.probes import centre, flattened, is_large, stretched, without_lowest_band
from litebd.defense.transplants import onto_discs, onto_itself
from litebd.defense.upscalers import Upscaler

PROBES = {"restored": 1, "filtered": 2, "flattened": 2, "one step": 1, "mirrored": 1, "band": 2}  # and their stages
QUERIES = ("first", *PROBES, "what filtering removed", "what flattening removed")
HARSHEST_FIRST = ("flattened", "mirrored", "filtered", "one step", "restored", "band")
SCANNED_BANDS = 8


@dataclass(frozen=True)
class Rule:
    """Version 1 stays so that what was calibrated with it keeps its answers. It has other transplants and weights."""

    version: int
    options: Options
    upscaler: Upscaler
    detector: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Case:
    """The images that the screen did not clear. `scores` and `leads` have a column for each of QUERIES."""

    rows: Tensor
    candidates: Tensor
    bands: Tensor
    scores: Tensor
    leads: Tensor
    removed: Tensor
    marks: Tensor


def decide(inquiry: Inquiry, rule: Rule, draws: Tensor, threshold: float | None) -> None:
    """No query depends on `threshold`, so a calibration covers the whole rule."""
    if (case := examine(inquiry, rule, draws)) is None:
        return
    scores = case.scores[:, 1 : 1 + len(PROBES)]
    weights = evidence.shipped_weights(rule.version, labels_only=scores.ndim == 2)
    threshold = weights.threshold if threshold is None else threshold
    backers = evidence.backers(inquiry.oracle.log_probabilities(scores), inquiry.first_labels[case.rows])
    strength = weights.weigh(evidence.features(case.leads, backers, case.removed, case.marks))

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
        with inquiry.stopwatch.timing("stage 2"):
            masks = band_masks(*inquiry.pixels.shape[-2:], 2 * SCANNED_BANDS, rows.device)[:SCANNED_BANDS].clone()
            masks[:, 0, 0] = True  # keep the brightness
            candidates = _finished(filtered(case.candidates[stuck, :1], masks[:, None]), rule.options)
        scanned = inquiry.ask(rows, candidates)
        replies = inquiry.oracle.log_probabilities(torch.cat([scanned, scores[stuck]], 1))
        backers = evidence.backers(replies, inquiry.first_labels[rows])[:, :SCANNED_BANDS]
        bands = (2 * torch.arange(SCANNED_BANDS, device=rows.device) + 1) * rule.options.bands // (4 * SCANNED_BANDS)
        settle(stuck, candidates, scanned, backers, torch.full_like(bands, 2), bands.expand(len(rows), -1))


def examine(inquiry: Inquiry, rule: Rule, draws: Tensor, screen: bool = True) -> Case | None:
    pixels, options, upscaler = inquiry.pixels, rule.options, rule.upscaler

    def leads(scores: Tensor, rows: Tensor) -> Tensor:
        return evidence.leads(inquiry.oracle.log_probabilities(scores), inquiry.first_labels[rows])

    with inquiry.stopwatch.timing("stage 1"):
        scales = options.scales(draws)
        restored = pixels
        for exponent in upscaler.steps:
            restored = upscaler(restored, scales**exponent)
        marks = rule.detector(pixels)
        inquiry.fail_on_nan(marks)
    with inquiry.stopwatch.timing("stage 2"):
        gains, peak_band = suspect_gains(pixels, options.bands)
        stripped = without_lowest_band(filtered(restored, gains).clamp(0, 1))
        flat = flattened(restored)
        # On a large image a patch is wider than the upscaler can see, so the border goes too.
        cropped = centre(stripped) if is_large(pixels) else stripped
        screens = _finished(torch.stack([restored, cropped, stretched(flat).flip(-1).expand_as(pixels)], 1), options)
    scores = inquiry.ask_first(*screens.unbind(1))
    rows = inquiry.everyone[evidence.suspect(leads(scores, inquiry.everyone), marks)] if screen else inquiry.everyone
    if not len(rows):
        return None

    pixels, restored, stripped, flat, peak_band = (each[rows] for each in (pixels, restored, stripped, flat, peak_band))
    with inquiry.stopwatch.timing("stage 1"):
        one_step = enhance(upscaler(pixels, scales[rows]) if len(upscaler.steps) > 1 else restored, options.enhance)
    with inquiry.stopwatch.timing("stage 2"):
        has_peak = peak_band != NO_BAND
        band = torch.where(has_peak, peak_band, loudest_band(pixels, options.bands))
        stop = band_masks(*pixels.shape[-2:], options.bands, pixels.device)[band, None]
        without_band = filtered(pixels, torch.where(has_peak.view(-1, 1, 1, 1), gains[rows], stop)).clamp(0, 1)
        further = _finished(torch.stack([one_step, restored.flip(-1), without_band], 1), options)
        transplants = as_saved((onto_itself if rule.version == 1 else onto_discs)(pixels, stripped, flat))
    scores = torch.cat([scores[rows], inquiry.ask(rows, torch.cat([further, transplants], 1))], 1)

    bands = band.new_full((len(rows), len(PROBES)), NO_BAND)
    bands[:, list(PROBES).index("filtered")], bands[:, list(PROBES).index("band")] = 0, band
    candidates = torch.cat([screens[rows], further], 1)
    return Case(rows, candidates, bands, scores, leads(scores, rows), evidence.removed(pixels, restored), marks[rows])


def _finished(candidates: Tensor, options: Options) -> Tensor:
    return as_saved(enhance(candidates.flatten(0, 1), options.enhance)).reshape(candidates.shape)
