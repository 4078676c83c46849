"""Turn a ruling into an answer: the classifier's own on the gentlest probe that gives it, or else the consensus."""

from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.defense.bands import NO_BAND
from litebd.defense.case import Case, finished
from litebd.defense.evidence.judgement import Ruling
from litebd.defense.inquiry import Inquiry
from litebd.defense.oracle import labels_of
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


def gentlest_first(case: Case) -> Candidates:
    probes, rows = dict(enumerate(case.findings.probes, 1)), case.inquiry.everyone
    places = sorted((place for place in probes if not probes[place].transplant), key=lambda p: probes[p].harshness)
    return Candidates(
        torch.stack([case.images[place - 1] for place in places], 1),
        case.scores[:, constant(tuple(places), rows.device)],
        constant(tuple(probes[place].stage for place in places), rows.device).expand(len(rows), -1),
        torch.stack([probes[place].band(case.views) + torch.zeros_like(rows) for place in places], 1),
    )


def settle(case: Case, ruling: Ruling, threshold: float, candidates: Candidates) -> Proposal:
    """Accept the consensus wherever the answer changes, and propose the first candidate that gives it instead."""
    inquiry, answers = case.inquiry, ruling.answers(threshold)
    inquiry.doubts, inquiry.rivals = ruling.evidence, ruling.labels
    inquiry.evidence, inquiry.doubted = ruling.evidence.amax(1), ruling.doubted
    changed, replies = answers != ruling.first, inquiry.oracle.replies(candidates.scores)
    giving = labels_of(replies) == answers[..., None]

    reply = answers
    if case.findings.scored:
        reply = torch.where(changed[..., None], _supported(ruling, replies, giving), case.findings.replies[:, :, 0])
    restored = finished(case.views.restored, case.views)
    inquiry.accept_where(changed.any(1), restored, inquiry.oracle.scores(reply), 1, NO_BAND, consensus=True)

    whole = giving.all(1)
    picked = inquiry.everyone, whole.int().argmax(1)
    first = Candidates(*(each[picked] for each in vars(candidates).values()))
    return Proposal(first, answers, changed.any(1) & whole.any(1))


def confirm(inquiry: Inquiry, proposal: Proposal) -> None:
    """In a near tie the classifier may not bear its twin out, and the consensus then stays."""
    candidate = proposal.candidate
    scores = inquiry.exact(candidate.images, candidate.scores)
    gives = (labels_of(inquiry.oracle.replies(scores[:, None]))[..., 0] == proposal.answers).all(1)
    inquiry.accept_where(gives, candidate.images, scores, candidate.stages, candidate.bands, consensus=False)


def _supported(ruling: Ruling, replies: Tensor, giving: Tensor) -> Tensor:
    """(R, H, K) log-probabilities. Without a witness they are the mean of the replies that give each answer."""
    if ruling.support is not None:
        return ruling.support
    return replies.masked_fill(~giving[..., None], -1e4).logsumexp(2).log_softmax(2)
