"""The default rule: the paper's two stages, but a change of label is accepted only on evidence."""

from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.defense.bands import band_masks, filtered
from litebd.defense.case import Case, Look, finished
from litebd.defense.evidence.findings import backed
from litebd.defense.evidence.judgement import Gates, Ruling, judge, to_probes, to_screens
from litebd.defense.inquiry import Inquiry
from litebd.defense.oracle import labels_of
from litebd.defense.probes.views import Views
from litebd.defense.versions import Rule

SCANNED_BANDS = 8


@dataclass(frozen=True)
class Candidates:
    """Purified images that the classifier was asked about, gentlest first. Each field starts with the axes (R, P)."""

    images: Tensor
    scores: Tensor
    stages: Tensor
    bands: Tensor


def decide(
    inquiry: Inquiry,
    views: Views,
    rule: Rule,
    threshold: float | None = None,
    witness: Look | None = None,
    gates: Gates | None = None,
) -> None:
    """Ask, screen, purify, judge. No query depends on `threshold`, so a calibration covers the whole rule."""
    case = Case.open(inquiry, views, () if gates and gates.screens is not None else rule.screens)
    judgement = rule.judgement(case.findings.scored, witness is not None)
    if witness:
        case = case.seen(witness, views.pixels)
        if not len((case := case.where(to_screens(judgement, gates, case.findings))).rows):
            return
    case = case.asked(rule.screens)
    if not len((case := case.where(to_probes(judgement, gates, case.findings))).rows):
        return
    case = case.asked(rule.probes)
    if witness:
        case = case.seen(witness, case.views.restored)

    ruling = judge(judgement, gates, case.findings)
    threshold = judgement.threshold if threshold is None else threshold
    _settle(case, ruling, threshold, _gentlest_first(case))
    stuck = ((ruling.strength > judgement.threshold) & (ruling.labels == ruling.first)).any(1)
    if not witness and stuck.any():
        _scan(case.where(stuck), ruling.strength[stuck], threshold)


def _gentlest_first(case: Case) -> Candidates:
    probes = case.findings.probes
    places = sorted(case.findings.purifiers, key=lambda place: probes[place - 1].harshness)
    bands = [probes[place - 1].band(case.views) + torch.zeros_like(case.rows) for place in places]
    return Candidates(
        torch.stack([case.images[place - 1] for place in places], 1),
        case.scores[:, places],
        case.rows.new_tensor([probes[place - 1].stage for place in places]).expand(len(case.rows), -1),
        torch.stack(bands, 1),
    )


def _settle(case: Case, ruling: Ruling, threshold: float, candidates: Candidates) -> None:
    """Return the first candidate that gives the supported answer, or else the consensus."""
    inquiry, answers = case.inquiry, ruling.answers(threshold)
    inquiry.doubts[case.rows], inquiry.rivals[case.rows] = ruling.evidence, ruling.labels
    inquiry.evidence[case.rows], inquiry.doubted[case.rows] = ruling.evidence.amax(1), ruling.doubted
    changed, replies = answers != ruling.first, inquiry.oracle.replies(candidates.scores)
    giving = labels_of(replies) == answers[..., None]
    whole, unsettled = giving.all(1), changed.any(1)

    rows = (unsettled & whole.any(1)).nonzero()[:, 0]
    picked = rows, whole[rows].int().argmax(1)
    images, scores, stages, bands = (each[picked] for each in vars(candidates).values())
    scores = inquiry.exact(images, scores)
    inquiry.accept(case.rows[rows], images, scores, stages, bands)
    # In a near tie the classifier may not bear its twin out.
    unsettled[rows] = (labels_of(inquiry.oracle.replies(scores[:, None]))[..., 0] != answers[rows]).any(1)

    if len(rows := unsettled.nonzero()[:, 0]):
        reply = answers
        if case.findings.scored:
            supported = _supported(ruling, replies, giving)
            reply = torch.where(changed[..., None], supported, case.findings.replies[:, :, 0])
        images = finished(case.views.restored[rows], case.views)
        inquiry.accept(case.rows[rows], images, inquiry.oracle.scores(reply[rows]), stage=1, consensus=True)


def _supported(ruling: Ruling, replies: Tensor, giving: Tensor) -> Tensor:
    """(R, H, K) log-probabilities. Without a witness they are the mean of the replies that give each answer."""
    if ruling.support is not None:
        return ruling.support
    return replies.masked_fill(~giving[..., None], -1e4).logsumexp(2).log_softmax(2)


def _scan(case: Case, strength: Tensor, threshold: float) -> None:
    """Strong evidence, but no probe flipped: fall back on the paper's scan, with a few wide bands."""
    inquiry, findings, views = case.inquiry, case.findings, case.views
    with inquiry.stopwatch.timing("stage 2"):
        masks = band_masks(*views.pixels.shape[-2:], 2 * SCANNED_BANDS, case.rows.device)[:SCANNED_BANDS].clone()
        masks[:, 0, 0] = True  # keep the brightness
        images = filtered(finished(views.restored, views)[:, None], masks[:, None])
        images = finished(images.flatten(0, 1), views).view_as(images)
    scores = inquiry.ask(case.rows, images)
    replies = torch.cat([inquiry.oracle.replies(scores), findings.replies[:, :, findings.purifiers]], 2)
    ruling = Ruling(strength, backed(replies, findings.first), None, findings.first)
    middles = (2 * torch.arange(SCANNED_BANDS, device=scores.device) + 1) * views.options.bands // (4 * SCANNED_BANDS)
    bands = middles.flip(0).expand(len(scores), -1)
    scanned = Candidates(images.flip(1), scores.flip(1), torch.full_like(bands, 2), bands)
    both = zip(vars(scanned).values(), vars(_gentlest_first(case)).values(), strict=True)
    _settle(case, ruling, threshold, Candidates(*(torch.cat(pair, 1) for pair in both)))
