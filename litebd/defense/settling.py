"""Turn a ruling into an answer: the classifier's own on the gentlest probe that gives it, or else the consensus."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.bands import band_masks, filtered
from litebd.defense.classifier import labels_of, refuse_nan
from litebd.defense.findings import Ruling
from litebd.defense.probed import Probed
from litebd.defense.probes.table import PROBES


@dataclass(frozen=True)
class Candidate:
    """A purified copy of each of R images, and what the classifier or its twin said of it."""

    pixels: Tensor
    scores: Tensor
    stage: int
    band: Callable[[], Tensor | int]


def gentlest_first(images: Probed) -> list[Candidate]:
    probes = {place: PROBES[images.findings.probes[place - 1]] for place in images.findings.purifiers}
    return [
        Candidate(images.images[place - 1], images.scores[:, place], probe.stage, partial(probe.band, images.views))
        for place, probe in sorted(probes.items(), key=lambda pair: pair[1].harshness)
    ]


def scanned(images: Probed) -> list[Candidate]:
    """Stage 1's output without each of a few wide bands in the lower half of the spectrum, the lowest first."""
    views, count = images.views, images.policy.scanned_bands
    with images.batch.stopwatch.timing("stage 2"):
        masks = band_masks(*views.pixels.shape[-2:], 2 * count, views.pixels.device)[:count].clone()
        masks[:, 0, 0] = True  # keep the brightness
        pixels = filtered(views.finished(views.restored)[:, None], masks[:, None])
        pixels = views.finished(pixels.flatten(0, 1)).view_as(pixels)
    scores, middles = images.batch.ask(images.rows, pixels), range(1, 2 * count, 2)
    bands = (middle * views.options.bands // (4 * count) for middle in middles)
    return [Candidate(pixels[:, i], scores[:, i], 2, partial(int, band)) for i, band in enumerate(bands)]


def settle(images: Probed, ruling: Ruling, candidates: list[Candidate]) -> None:
    """Record the evidence, and where it passes the threshold, the new answer."""
    batch, classifier, findings = images.batch, images.batch.classifier, images.findings
    refuse_nan(ruling.strength)
    batch.doubts[images.rows], batch.rivals[images.rows] = ruling.evidence, ruling.labels
    answers = ruling.answers(images.policy.threshold_for(findings.scored))
    if not (changed := (answers != ruling.first).any(1)).any():
        return

    # The first reply stands in front: it gives no changed answer, so place 0 means that no candidate does.
    scores = torch.stack([images.scores[:, 0], *(each.scores for each in candidates)], 1)
    replies = classifier.replies(scores)
    giving = labels_of(replies) == answers[..., None]
    places = giving.all(1).int().argmax(1)
    own = torch.zeros_like(changed)
    if len(rows := places.nonzero()[:, 0]):
        picked = list(zip(rows.tolist(), (candidates[place - 1] for place in places[rows].tolist()), strict=True))
        pixels = torch.stack([candidate.pixels[row] for row, candidate in picked])
        exact = batch.confirm(pixels, scores[rows, places[rows]])
        # In a near tie the classifier may not bear its twin out.
        own[rows] = (labels_of(classifier.replies(exact[:, None]))[..., 0] == answers[rows]).all(1)
        stages = rows.new_tensor([candidate.stage for _, candidate in picked])
        bands = torch.stack([(torch.zeros_like(places) + candidate.band())[row] for row, candidate in picked])
        batch.accept(images.rows[rows], pixels, exact, stages, bands)

    if len(rows := (changed & ~own).nonzero()[:, 0]):
        reply = answers
        if findings.scored:
            moved = (answers != ruling.first)[..., None]
            reply = torch.where(moved, _supported(ruling, replies, giving), findings.replies[:, :, 0])
        restored = images.views.finished(images.views[rows].restored)
        refuse_nan(restored)
        batch.accept(images.rows[rows], restored, classifier.scores(reply[rows]), stage=1, consensus=True)


def _supported(ruling: Ruling, replies: Tensor, giving: Tensor) -> Tensor:
    """(R, H, K) log-probabilities. With no support weighed, they are the mean of the replies that give the label."""
    if ruling.support is None:
        return replies.masked_fill(~giving[..., None], -1e4).logsumexp(2).log_softmax(2)
    if ruling.support.shape[2] == 2:  # with the first ruled out, the other would be sure
        return F.logsigmoid(torch.where(ruling.support > -1, 1, -1) * ruling.strength[..., None])
    return ruling.support
