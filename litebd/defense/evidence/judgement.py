"""Turn findings into a decision. Serving, calibration, tuning and ablation all call `judge`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.evidence.findings import Findings
from litebd.defense.evidence.table import Evidence, gathered, shaken
from litebd.defense.evidence.witnessed import allowed, disputed
from litebd.errors import LiteBDError
from litebd.speedups.constants import constant

BIAS = "bias"
_CORRECTED = 0.8  # of the wrong answers that are changed, the share that become right


@dataclass(frozen=True)
class Sums:
    """Each row is one way in which a trigger shows: a weight for each entry, by name, and a bias."""

    entries: Evidence
    rows: list[dict[str, float]]

    def __post_init__(self) -> None:
        for row in self.rows:
            if odd := set(row) ^ {*self.entries, BIAS}:
                raise LiteBDError(f"the rule's entries and its weights differ in {sorted(odd)}; run `litebd lab tune`")

    def __call__(self, findings: Findings) -> Tensor:
        """The best row's sum."""
        values = gathered(self.entries, findings)
        weights = tuple(tuple(row[name] for name in (*self.entries, BIAS)) for row in self.rows)
        table = constant(weights, values.device, values.dtype)
        return (values[..., None, :] * table[:, :-1]).sum(-1).add(table[:, -1]).amax(-1)


@dataclass(frozen=True)
class Judgement:
    """`screen` needs a witness, and `trust` a fitted one. With no `support`, only a probe can name a new label."""

    evidence: Sums
    threshold: float  # evidence that is strong on any classifier; it serves where there is no calibration
    screen: Sums | None = None
    support: Sums | None = None
    trust: Sums | None = None  # the log-odds that the first label of a suspect but clean image is right

    @classmethod
    def of(cls, entries: Mapping[str, Evidence], weights: Mapping[str, Any]) -> Self:
        return cls(threshold=weights["threshold"], **{part: Sums(entries[part], weights[part]) for part in entries})

    def weights(self) -> dict[str, Any]:
        """For `of`."""
        parts = {name: part.rows for name, part in vars(self).items() if isinstance(part, Sums)}
        return parts | {"threshold": self.threshold}

    def suspicion(self, findings: Findings) -> Tensor:
        """(N,), from the first query and the witness."""
        assert self.screen
        return self.screen(findings).amax(1)

    def cost_of(self, findings: Findings, ruling: Ruling, truth: Tensor | None) -> Tensor:
        """(N,): the accuracy lost by changing each clean image's answer; expected, where `truth` is not known."""
        assert self.trust
        costs = 1 - (1 + _CORRECTED) * (-self.trust(findings)).sigmoid()
        if truth is not None:
            costs = torch.where(truth >= 0, (ruling.first == truth).float() - (ruling.labels == truth).float(), costs)
        return costs.gather(1, ruling.evidence.argmax(1, keepdim=True))[:, 0]


@dataclass(frozen=True)
class Gates:
    """Levels of suspicion. Above `screens` an image meets the screens, and above `probes` every probe."""

    screens: float | None  # None passes them all
    probes: float


@dataclass(frozen=True)
class Ruling:
    """For each image and question."""

    strength: Tensor  # of the case against the first label
    labels: Tensor  # what would replace it; the first label itself where nothing could
    support: Tensor | None  # (N, H, K) log-probabilities for the labels that could
    first: Tensor

    @property
    def evidence(self) -> Tensor:
        """The strength where an answer can change, and otherwise 0."""
        return self.strength * (self.labels != self.first)

    @property
    def doubted(self) -> Tensor:
        """(N,): the label that the evidence is against."""
        return self.first[:, 0] if self.first.shape[1] == 1 else self.evidence.argmax(1)

    def answers(self, threshold: float) -> Tensor:
        return torch.where(self.evidence > threshold, self.labels, self.first)


def to_screens(judgement: Judgement, gates: Gates | None, findings: Findings) -> Tensor:
    """(N,): the images that the witness does not clear."""
    if gates is None or gates.screens is None:
        return torch.ones_like(findings.first[:, 0], dtype=torch.bool)
    return judgement.suspicion(findings) > gates.screens


def to_probes(judgement: Judgement, gates: Gates | None, findings: Findings) -> Tensor:
    """(N,): the images that the screens do not clear either."""
    return shaken(findings) | (judgement.suspicion(findings) > gates.probes) if gates else shaken(findings)


def judge(judgement: Judgement, gates: Gates | None, findings: Findings) -> Ruling:
    """For findings with every probe. An image that a gate would have cleared has no case against it."""
    passed = to_screens(judgement, gates, findings) & to_probes(judgement, gates, findings)
    strength, first = F.softplus(judgement.evidence(findings)) * passed[:, None], findings.first
    if judgement.support is None:
        return Ruling(strength, findings.backed, None, first)
    open_to = allowed(findings)
    support = judgement.support(findings).masked_fill(~open_to, -1e4).log_softmax(2)
    # An odd image casts doubt on all its questions, so only the most doubtful changes unless the witness disagrees.
    evidence = strength * open_to.any(2)
    changing = open_to.any(2) & ((evidence == evidence.amax(1, keepdim=True)) | disputed(findings))
    return Ruling(strength, torch.where(changing, support.argmax(2), first), support, first)
