"""Every feature that a policy may weigh, by name. Each gives (N, H) or (N, 1) values, or (N, H, K) to support a label.

A policy may also name any sign that its witness's `Reading` holds. Stored policies rely on these: add, and never alter.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.findings import Findings, lead_of, score_of, without
from litebd.defense.policy import BIAS, Policy, Sums
from litebd.defense.probes.repairer import KINDS
from litebd.defense.probes.views import Views
from litebd.errors import LiteBDError
from litebd.speedups.constants import constant

_LEAST_SPREAD = 0.5
_ABSTAINING = 2.0  # the doubt about a label whose name is not understood, which is too much to clear it


class Evidence:
    """Some findings, as a policy weighs them."""

    def __init__(self, policy: Policy, findings: Findings) -> None:
        self.policy, self.findings, self.weights = policy, findings, policy.weights(findings.scored)

    def weighed(self, sums: Sums) -> Tensor:
        names = [*dict.fromkeys(name for row in sums for name in row if name != BIAS)]
        values = self.features(names)
        rows = tuple(tuple(row.get(name, 0) for name in (*names, BIAS)) for row in sums)
        table = constant(rows, values.device, values.dtype)
        return (values[..., None, :] * table[:, :-1]).sum(-1).add(table[:, -1]).amax(-1)

    def features(self, names: Iterable[str]) -> Tensor:
        """Clamped, and side by side on a last axis."""
        return torch.stack(torch.broadcast_tensors(*map(self._clamped, names)), -1)

    def _clamped(self, name: str) -> Tensor:
        clamp = self.policy.clamp(name)
        values = self.raw(clamp.of or name)
        if (clamp.low, clamp.high) != (None, None):
            values = values.clamp(clamp.low, clamp.high)
        return values if (clamp.zero, clamp.unit) == (0, 1) else (values - clamp.zero) / clamp.unit

    def raw(self, name: str) -> Tensor:
        findings, (family, _, probe) = self.findings, name.partition(": ")
        if name in FEATURES:
            return FEATURES[name](self)
        if family in FOR_EACH_PROBE and probe in ("first", *findings.probes):
            return FOR_EACH_PROBE[family](self, probe)
        if name in (signs := findings.signs | (findings.reading.signs if findings.reading else {})):
            return signs[name]
        raise LiteBDError(f"the policy {self.policy.name} weighs {name!r}, which nothing here gives; upgrade litebd")

    @cached_property
    def suspicion(self) -> Tensor:
        """(N,), from the first query and the witness."""
        return self.weighed(self.weights.suspicion).amax(1)

    @cached_property
    def spread(self) -> Tensor:
        """(N, 1, 1). It is the unit of a score, so a model's temperature does not matter."""
        replies = torch.stack([self.findings.replies[:, :, self.findings.place(n)] for n in self.policy.spread_of], 2)
        return replies.std(3).mean((1, 2), keepdim=True).clamp(min=_LEAST_SPREAD)

    @cached_property
    def leads(self) -> Tensor:
        """How far the first label is ahead of every other in each reply; with labels only, 1 or -1."""
        first, replies = self.findings.first[..., None], self.findings.replies
        return lead_of(first, replies) / self.spread if self.findings.scored else torch.where(replies == first, 1.0, -1)

    def lead(self, probe: str) -> Tensor:
        return self.leads[..., self.findings.place(probe)]

    @cached_property
    def allowed(self) -> Tensor:
        """(N, H, K): the labels that an image may be moved to."""
        findings = self.findings
        if findings.reading is None:
            return without(findings.first, torch.zeros_like(findings.replies[:, :, 0])) == 0
        chances = (findings.opinion - findings.opinion.amax(2, keepdim=True)).exp()
        if not findings.scored:
            chances[..., -1] = -1
        return without(_known(findings.first, chances), chances) >= self.policy.least_chance


def _known(labels: Tensor, opinion: Tensor) -> Tensor:
    """With labels only, the witness's last choice stands for every label that it does not know."""
    return labels.clamp(max=opinion.shape[2] - 1)


def doubt(findings: Findings) -> Tensor:
    """The witness's log-odds for its best other label against the first."""
    return -lead_of(_known(findings.first, findings.opinion), findings.opinion)


def _surprise(findings: Findings) -> Tensor:
    """How much less likely the witness finds the first label than a guess would. A witness with no skill gives 0."""
    opinion = findings.opinion
    return -(score_of(_known(findings.first, opinion), opinion).exp() * opinion.shape[2]).log() / 2


def _share_giving(findings: Findings, labels: Tensor) -> Tensor:
    return (findings.labels[..., findings.purifiers] == labels[..., None]).float().mean(2)


def _seconded(findings: Findings) -> Tensor:
    """The share of the probes that give the witness's best other label."""
    return _share_giving(findings, without(_known(findings.first, findings.opinion), findings.opinion).argmax(2))


def _vote(evidence: Evidence, probe: str) -> Tensor:
    """How much one reply speaks for each label but the first."""
    findings = evidence.findings
    reply = findings.replies[:, :, findings.place(probe)]
    if not findings.scored:
        return F.one_hot(_known(reply, findings.opinion), findings.opinion.shape[2]).float()
    rest = without(findings.first, reply)
    return (rest - rest.amax(2, keepdim=True)) / evidence.spread


def _removed(views: Views) -> Tensor:
    """The log of how much Stage 1 took away, relative to the image's own fine detail."""
    pixels = views.pixels
    detail = pixels.diff(dim=-1).square().mean((1, 2, 3)) + pixels.diff(dim=-2).square().mean((1, 2, 3))
    return (((pixels - views.restored).square().mean((1, 2, 3)) + 1e-5) / (detail + 1e-4)).log() / 2


def _colour(views: Views) -> Tensor:
    """How far the channels differ in a thumbnail's more colourful quarter. Noise and stickers hardly count."""
    cells = F.adaptive_avg_pool2d(views.pixels, 16)
    return (cells.amax(1) - cells.amin(1)).flatten(1).quantile(0.75, 1)


def _repaired(kind: str) -> Callable[[Views], Tensor]:
    return lambda views: views.repair.kinds[:, KINDS.index(kind)]


_ODD_OR_DAMAGED = ("damaged texture", "damaged pixels", "odd texture", "odd pixels")
_STRANGE_OR_DAMAGED = ("damaged texture", "damaged pixels", "strange texture", "strange pixels")

FEATURES: dict[str, Callable[[Evidence], Tensor]] = {
    "lowest lead": lambda e: e.leads[..., e.findings.purifiers].amin(2),
    "agreement": lambda e: _share_giving(e.findings, e.findings.backed) * (e.findings.backed != e.findings.first),
    # Of two choices, the bare discs give the first label half the time, and a transplant then shows nothing.
    "discs, of two choices": lambda e: e.lead("discs") * (e.findings.scored and e.findings.replies.shape[3] == 2),
    "probes alone": lambda e: e.weighed(e.weights.alone),
    "witness": lambda e: e.findings.opinion,
    "doubt": lambda e: doubt(e.findings),
    "surprise": lambda e: _surprise(e.findings),
    "margin": lambda e: e.lead("first") * e.spread[..., 0],  # in nats
    "seconded": lambda e: _seconded(e.findings),
    "oddest": lambda e: torch.stack([*map(e.raw, _ODD_OR_DAMAGED)]).amax(0),
    "strangest": lambda e: torch.stack([*map(e.raw, _STRANGE_OR_DAMAGED)]).amax(0),
    "doubt by name": lambda e: torch.where(e.raw("understood") > 0, doubt(e.findings), _ABSTAINING),
    "surprise by name": lambda e: _surprise(e.findings) * e.raw("understood"),
}
# Such as "lead: restored". The first query counts as the probe "first".
FOR_EACH_PROBE: dict[str, Callable[[Evidence, str], Tensor]] = {"lead": Evidence.lead, "vote": _vote}
# What the pixels alone show, as (N,). One is computed only where a policy names it.
PIXEL_SIGNS: dict[str, Callable[[Views], Tensor]] = {
    "removed": _removed,
    "colour": _colour,
    "mark": lambda views: views.networks.detector(views.pixels),
    **{kind: _repaired(kind) for kind in KINDS},
}
