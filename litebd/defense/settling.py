"""Turn a ruling into an answer: the classifier's own on the gentlest probe that gives it, or else the consensus."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.bands import NO_BAND
from litebd.defense.evidence.judgement import Ruling
from litebd.defense.oracle import labels_of
from litebd.defense.probed import ProbedImages, finished
from litebd.defense.querier import Querier
from litebd.speedups.constants import constant


@dataclass(frozen=True)
class Candidates:
    """Purified images that the classifier was asked about, gentlest first. Each field starts with the axes (R, P)."""

    images: Tensor
    scores: Tensor
    stages: Tensor
    bands: Tensor


@dataclass(frozen=True)
class Proposal:
    """One of the candidates for each image, with no axis P."""

    candidate: Candidates
    answers: Tensor  # (R, H): what it must give
    stands: Tensor  # (R,): where the answer changes and the candidate gave it


def gentlest_first(probed: ProbedImages) -> Candidates:
    probes, rows = dict(enumerate(probed.findings.probes, 1)), probed.querier.everyone
    places = sorted((place for place in probes if not probes[place].transplant), key=lambda p: probes[p].harshness)
    return Candidates(
        torch.stack([probed.images[place - 1] for place in places], 1),
        probed.scores[:, constant(tuple(places), rows.device)],
        constant(tuple(probes[place].stage for place in places), rows.device).expand(len(rows), -1),
        torch.stack([probes[place].band(probed.views) + torch.zeros_like(rows) for place in places], 1),
    )


def settle(probed: ProbedImages, ruling: Ruling, threshold: float, candidates: Candidates) -> Proposal:
    """Accept the consensus wherever the answer changes, and propose the first candidate that gives it instead."""
    querier, answers = probed.querier, ruling.answers(threshold)
    querier.fail_on_nan(ruling.strength)
    querier.doubts, querier.rivals = ruling.evidence, ruling.labels
    querier.evidence, querier.doubted = ruling.evidence.amax(1), ruling.doubted
    changed, replies = answers != ruling.first, querier.oracle.replies(candidates.scores)
    giving = labels_of(replies) == answers[..., None]

    reply = answers
    if probed.findings.scored:
        reply = torch.where(changed[..., None], _supported(ruling, replies, giving), probed.findings.replies[:, :, 0])
    restored = finished(probed.views.restored, probed.views)
    querier.accept_where(changed.any(1), restored, querier.oracle.scores(reply), 1, NO_BAND, consensus=True)

    whole = giving.all(1)
    picked = querier.everyone, whole.int().argmax(1)
    first = Candidates(*(each[picked] for each in vars(candidates).values()))
    return Proposal(first, answers, changed.any(1) & whole.any(1))


def confirm(querier: Querier, proposal: Proposal) -> None:
    """In a near tie the classifier may not bear its twin out, and the consensus then stays."""
    candidate = proposal.candidate
    scores = querier.exact(candidate.images, candidate.scores)
    gives = (labels_of(querier.oracle.replies(scores[:, None]))[..., 0] == proposal.answers).all(1)
    querier.accept_where(gives, candidate.images, scores, candidate.stages, candidate.bands, consensus=False)


def _supported(ruling: Ruling, replies: Tensor, giving: Tensor) -> Tensor:
    """(R, H, K) log-probabilities. Without a witness they are the mean of the replies that give each answer."""
    if ruling.support is not None and ruling.support.shape[2] == 2:  # with the first ruled out, the other would be sure
        return F.logsigmoid(torch.where(ruling.support > -1, 1, -1) * ruling.strength[..., None])
    if ruling.support is not None:
        return ruling.support
    return replies.masked_fill(~giving[..., None], -1e4).logsumexp(2).log_softmax(2)
