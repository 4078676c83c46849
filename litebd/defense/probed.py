"""The images of a batch that are still doubted, with all that has been found of them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from litebd.defense.answers import Batch
from litebd.defense.classifier import chunk_size, refuse_nan
from litebd.defense.evidence import PIXEL_SIGNS
from litebd.defense.findings import Findings
from litebd.defense.policy import Policy
from litebd.defense.probes.table import PROBES
from litebd.defense.probes.views import Views
from litebd.defense.witness.witness import Witness


@dataclass(frozen=True)
class Probed:
    policy: Policy
    batch: Batch
    rows: Tensor  # their places in the batch
    views: Views
    images: tuple[Tensor, ...]  # each probe's (R, C, H, W)
    scores: Tensor  # (R, 1 + probes, ...), as the classifier gave them
    findings: Findings

    @staticmethod
    def first(policy: Policy, batch: Batch, views: Views, witness: Witness | None, probes: Collection[str]) -> Probed:
        """Ask about every image, and in the same pass about these probes of it. Then the witness reads them."""
        images = _edited(batch, views, probes)
        scores = batch.ask_first(*images)
        findings = Findings(tuple(probes), batch.classifier.replies(scores))
        if witness is not None:
            findings = replace(findings, reading=batch.read(witness, findings.replies[:, :, 0]))
        signs = policy.sources(policy.weights(findings.scored).suspicion, [policy.marks if probes else ()])
        return Probed(policy, batch, batch.everyone, views, images, scores, findings)._with_signs(signs)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor) -> Probed:
        images = tuple(each[rows] for each in self.images)
        return Probed(
            self.policy, self.batch, self.rows[rows], self.views[rows], images, self.scores[rows], self.findings[rows]
        )

    def where(self, chosen: Tensor) -> Probed:
        rows = chosen.nonzero()[:, 0]
        return self if len(rows) == len(self) else self[rows]

    def in_parts(self) -> Iterator[Probed]:
        """Probing more images at once would be no quicker, and each takes much memory."""
        if len(self) > (most := chunk_size(self.views.pixels)):
            yield from (self[rows] for rows in torch.arange(len(self), device=self.rows.device).split(most))
        elif self:
            yield self

    def lacks(self, probes: Iterable[str]) -> list[str]:
        return [name for name in probes if name not in self.findings.probes]

    def asked(self, probes: Iterable[str]) -> Probed:
        """With the replies to these probes, from one pass."""
        if not (new := self.lacks(probes)):
            return self
        images = _edited(self.batch, self.views, new)
        scores = torch.cat([self.scores, self.batch.ask(self.rows, torch.stack(images, 1))], 1)
        replies = self.batch.classifier.replies(scores)
        findings = replace(self.findings, probes=(*self.findings.probes, *new), replies=replies)
        return replace(self, images=self.images + images, scores=scores, findings=findings)._with_signs(
            self.policy.marks
        )

    def with_every_sign(self) -> Probed:
        weights = self.policy.weights(self.findings.scored)
        return self._with_signs(self.policy.sources(weights.alone, weights.evidence, weights.trust))

    def _with_signs(self, names: Collection[str]) -> Probed:
        if not (new := [name for name in PIXEL_SIGNS if name in names and name not in self.findings.signs]):
            return self
        with self.batch.stopwatch.timing("stage 1"):
            signs = {name: PIXEL_SIGNS[name](self.views)[:, None] for name in new}
        refuse_nan(*signs.values())
        return replace(self, findings=replace(self.findings, signs=self.findings.signs | signs))


def _edited(batch: Batch, views: Views, probes: Iterable[str]) -> tuple[Tensor, ...]:
    images = []
    for probe in (PROBES[name] for name in probes):
        with batch.stopwatch.timing(f"stage {probe.stage}"):
            images.append(probe.image(views))
    return tuple(images)
