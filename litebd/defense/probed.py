"""The images of a batch that are still under suspicion, and the questions put about them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from litebd.defense.evidence.findings import Findings
from litebd.defense.evidence.table import signs_of
from litebd.defense.probes.enhance import enhance
from litebd.defense.probes.table import Probe
from litebd.defense.probes.views import Views
from litebd.defense.querier import Querier, as_saved
from litebd.defense.witness.reading import Reading

Look = Callable[[Tensor, Tensor], Reading]  # the witness: from pixels and the first replies


@dataclass(frozen=True)
class ProbedImages:
    """`scores` are (R, 1 + probes, ...) as the classifier gave them, and `images` holds each probe's (R, C, H, W)."""

    querier: Querier
    views: Views
    images: tuple[Tensor, ...]
    scores: Tensor
    findings: Findings

    @staticmethod
    def open(querier: Querier, views: Views, probes: Sequence[Probe] = ()) -> ProbedImages:
        """Ask about every image, and in the same pass about these probes of it."""
        images = _edited(querier, views, probes)
        scores = querier.ask_first(*images)
        findings = Findings(tuple(probes), querier.oracle.replies(scores), {})
        probed = ProbedImages(querier, views, images, scores, findings)
        return probed._with_signs() if probes else probed

    def asked(self, probes: Sequence[Probe]) -> ProbedImages:
        """With the replies to those of the probes that it lacks."""
        if not (probes := [probe for probe in probes if probe not in self.findings.probes]):
            return self
        images = _edited(self.querier, self.views, probes)
        scores = torch.cat([self.scores, self.querier.ask(self.querier.everyone, torch.stack(images, 1))], 1)
        findings = replace(
            self.findings, probes=(*self.findings.probes, *probes), replies=self.querier.oracle.replies(scores)
        )
        return replace(self, images=(*self.images, *images), scores=scores, findings=findings)._with_signs()

    def seen(self, look: Look) -> ProbedImages:
        with self.querier.stopwatch.timing("witness"):
            reading = look(self.views.pixels, self.findings.replies[:, :, 0])
        for values in (reading.opinion, *reading.signs.values()):
            self.querier.fail_on_nan(values)
        return replace(self, findings=replace(self.findings, reading=reading))

    def _with_signs(self) -> ProbedImages:
        if self.findings.signs:
            return self
        with self.querier.stopwatch.timing("stage 1"):
            signs = signs_of(self.views)
        for values in signs.values():
            self.querier.fail_on_nan(values)
        return replace(self, findings=replace(self.findings, signs=signs))


def finished(pixels: Tensor, views: Views) -> Tensor:
    return as_saved(enhance(pixels, views.options.enhance))


def _edited(querier: Querier, views: Views, probes: Sequence[Probe]) -> tuple[Tensor, ...]:
    images = []
    for probe in probes:
        with querier.stopwatch.timing(f"stage {probe.stage}"):
            images.append(as_saved(probe.edit(views)) if probe.transplant else finished(probe.edit(views), views))
    return tuple(images)
