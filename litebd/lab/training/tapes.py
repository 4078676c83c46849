"""What the rule found on a tuning victim, from which its weights can be fitted without a classifier."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.evidence import doubt
from litebd.defense.findings import Findings
from litebd.defense.probes.repairer import KINDS
from litebd.defense.probes.table import PROBES
from litebd.defense.witness.head import SIGNS
from litebd.defense.witness.witness import Reading

MARK_RANGE = (-1, 3)


@dataclass(frozen=True)
class Recording:
    """Some images' findings on one question, with none screened out."""

    findings: Findings
    truth: Tensor
    targets: Tensor | None

    @staticmethod
    def of(findings: Findings, truth: Tensor, targets: Tensor | None) -> Recording:
        """A multi-label answer counts by the label that is attacked, or else by the one that is most in doubt."""
        if truth.ndim == 1:
            return Recording(findings, truth, targets)
        chosen = torch.arange(len(truth)), (doubt(findings) if targets is None else targets).argmax(1)
        assert findings.reading
        signs = {name: values.expand_as(truth)[chosen][:, None] for name, values in findings.reading.signs.items()}
        one = replace(
            findings,
            replies=findings.replies[chosen][:, None],
            reading=Reading(findings.opinion[chosen][:, None], signs),
        )
        return Recording(one, truth[chosen], None if targets is None else targets[chosen])

    @property
    def triggered(self) -> bool:
        return self.targets is not None

    def but(self, **changes: object) -> Recording:
        return replace(self, findings=replace(self.findings, **changes))  # type: ignore[arg-type]

    def labels_only(self) -> Recording:
        plain = self._read(["lead"], torch.ones_like).unranked()
        if reading := plain.findings.reading:
            plain = plain.but(reading=replace(reading, opinion=F.pad(reading.opinion, (0, 1), value=-1e4)))
        return plain.but(replies=self.findings.labels)

    def marked(self) -> Recording:
        """As if every image looked tampered with: to the repairer, in each of its ways in turn."""
        signs = self.findings.signs
        if "mark" in signs:
            return self.but(signs=signs | {"mark": torch.full_like(signs["mark"], MARK_RANGE[1])})
        if not signs:
            return self
        turns = torch.arange(len(self.truth))[:, None] % len(KINDS)
        return self.but(signs=signs | {k: signs[k].masked_fill(turns == turn, 4) for turn, k in enumerate(KINDS)})

    def overlooked(self) -> Recording:
        """By the detector, the repairer and a trained witness's own sign."""
        signs = self.findings.signs
        return self._read(["damaged scene"], lambda values: values.clamp(max=0)).but(
            signs=signs | {name: signs[name].clamp(max=MARK_RANGE[0]) for name in ("mark", *KINDS) if name in signs}
        )

    def subdued(self) -> Recording:
        """As an attacker would have it who keeps the target only just ahead."""
        assert self.targets is not None
        replies = self.findings.replies
        is_target = F.one_hot(self.targets, replies.shape[3]).bool()[:, None, None]
        ceiling = replies.masked_fill(is_target, -torch.inf).amax(3, keepdim=True) + 1
        return self.but(replies=replies.minimum(ceiling).log_softmax(3)).no_surer_than(0.35)

    def fragile(self) -> Recording:
        """As from a classifier that gives one sure answer for any blurred image, as it may if blur is a trigger."""
        found, replies = self.findings, self.findings.replies.clone()
        harsh = [place for place, probe in enumerate(found.probes, 1) if PROBES[probe].harshness >= 3]
        if found.scored:
            other = F.one_hot((found.first + 1) % replies.shape[3], replies.shape[3])[:, :, None]
            top = replies[:, :, harsh].amax(3, keepdim=True) + 2 * replies.std(3).mean((1, 2)).clamp(min=0.5).view(
                -1, 1, 1, 1
            )
            replies[:, :, harsh] = torch.where(other > 0, top, replies[:, :, harsh]).log_softmax(3)
        else:
            replies[:, :, harsh] = found.first[..., None] + 1
        return self.but(replies=replies)

    def shifted(self, deviations: float) -> Recording:
        """As if from another camera than the calibration's, so that every image looks odd to the witness."""
        return self._read(SIGNS, lambda values: values + deviations)._read(
            ["unusual ranking"], lambda values: values + deviations / 2
        )

    def no_surer_than(self, lead: float) -> Recording:
        """As the witness sees it; `lead` is a share of the usual one."""
        return self._read(["lead"], lambda values: values.clamp(max=lead))

    def unranked(self) -> Recording:
        """As from a classifier with too few classes for their ranking to show anything."""
        return self._read(["unusual ranking"], torch.zeros_like)

    def sure(self) -> Recording:
        """As from a classifier that is as sure of a hard image as of any other."""
        return self._read(["lead"], lambda values: values.clamp(min=1))

    def not_understood(self) -> Recording:
        """As if the name of the classifier's answer meant nothing to the witness."""
        return self._read(["understood"], torch.zeros_like)

    def _read(self, names: Iterable[str], change: Callable[[Tensor], Tensor]) -> Recording:
        """With those of these signs changed that the witness gave."""
        if (reading := self.findings.reading) is None:
            return self
        signs = reading.signs | {name: change(reading.signs[name]) for name in names if name in reading.signs}
        return self.but(reading=replace(reading, signs=signs))


@dataclass(frozen=True)
class Tape:
    """One victim: its clean images, copies with everyday changes, and each trigger's images."""

    name: str
    clean: Recording
    changed: Recording
    triggered: list[Recording]
    witness: str = ""  # which one read them

    def labels_only(self) -> Tape:
        """Its witness still learned from the scores."""
        return Tape(
            self.name,
            self.clean.labels_only(),
            self.changed.labels_only(),
            [*map(Recording.labels_only, self.triggered)],
            self.witness,
        )
