"""What the rule found on a tuning victim, from which its weights can be fitted without a classifier."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.classifier import labels_of
from litebd.defense.findings import Findings
from litebd.defense.probes.repairer import KINDS
from litebd.defense.probes.table import PROBES
from litebd.defense.witness.fitting import Examples, Fit
from litebd.defense.witness.head import SIGNS
from litebd.defense.witness.names import NameWitness
from litebd.defense.witness.witness import Reading

MARK_RANGE = (-1, 3)


@dataclass(frozen=True)
class Recording:
    """Some images' findings, with none screened out. `look` is what a witness's encoders made of them."""

    findings: Findings
    truth: Tensor
    targets: Tensor | None
    look: Any = None

    @property
    def triggered(self) -> bool:
        return self.targets is not None

    def but(self, **changes: object) -> Recording:
        return replace(self, findings=replace(self.findings, **changes))  # type: ignore[arg-type]

    def marked(self) -> Recording:
        """As if every image looked tampered with: to the repairer, in each of its ways in turn."""
        signs = self.findings.signs
        if "mark" in signs:
            return self.but(signs=signs | {"mark": torch.full_like(signs["mark"], MARK_RANGE[1])})
        turns = torch.arange(len(self.truth))[:, None] % len(KINDS)
        return self.but(signs=signs | {k: signs[k].masked_fill(turns == turn, 4) for turn, k in enumerate(KINDS)})

    def overlooked(self) -> Recording:
        """By the detector and the repairer."""
        signs = self.findings.signs
        return self.but(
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
        return self._read(SIGNS, lambda values: values + deviations)

    def no_surer_than(self, lead: float) -> Recording:
        """As the witness sees it; `lead` is a share of the usual one."""
        return self._read(["lead"], lambda values: values.clamp(max=lead))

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
    """One victim: its clean images and then each trigger's. It may have a witness, or what one would be fitted on."""

    name: str
    large: bool
    recordings: list[Recording]
    examples: Examples | None = None
    first: Tensor | None = None  # the replies for the calibration images
    names: NameWitness | None = None

    def only(self, probes: Sequence[str]) -> Tape:
        return replace(self, recordings=[replace(r, findings=r.findings.only(probes)) for r in self.recordings])

    def labels_only(self) -> Tape:
        recordings = [each.but(replies=each.findings.labels) for each in self.recordings]
        return replace(self, recordings=recordings, first=None if self.first is None else labels_of(self.first))

    def with_smaller_witness(self) -> Tape:
        assert self.examples
        recordings = [replace(each, look=each.look.of_smaller()) for each in self.recordings]
        examples = replace(self.examples, features=self.examples.features.of_smaller())
        return replace(self, recordings=recordings, examples=examples)

    def witnessed(self, images: int | None = None) -> Tape:
        """With the readings of its witness, or of one fitted on that many of the images, or all."""
        if self.names:
            return self._with_readings(self.names.reading)
        assert self.examples
        assert self.first is not None
        fit = Fit(self.examples, self.first, None, torch.arange(len(self.first)) < (images or len(self.first)))
        head = fit.head()
        return self._with_readings(lambda look, first: fit.scales.reading(*head.forward(look), first))

    def _with_readings(self, read: Callable[[Any, Tensor], Reading]) -> Tape:
        return replace(
            self, recordings=[r.but(reading=read(r.look, r.findings.replies[:, :, 0])) for r in self.recordings]
        )
