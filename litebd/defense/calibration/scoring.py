"""Run a policy on the calibration images, each as if it were new."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from litebd.defense.calibration import poison
from litebd.defense.calibration.gates import with_gates
from litebd.defense.classifier import labels_of
from litebd.defense.engine import is_doubted, judge
from litebd.defense.evidence import Evidence, doubt
from litebd.defense.findings import Findings, Ruling, without
from litebd.defense.policies import shipped, uncalibrated
from litebd.defense.policy import Policy
from litebd.defense.probes.edits import is_large
from litebd.defense.witness.fitting import Fit
from litebd.progress import progress

if TYPE_CHECKING:
    from litebd.defense.defense import Defense

_BATCH_PIXELS = 2**20
_CORRECTED = 0.8  # of the wrong answers that are changed, the share that become right


@dataclass(frozen=True)
class Scored:
    """A row an image."""

    policy: Policy  # with its gates
    strong: float  # its weights' own threshold
    evidence: Tensor
    labels: Tensor  # that the evidence is against
    rivals: Tensor  # (N, H): the answers that would replace the first
    costs: Tensor  # the accuracy that changing the answer is expected to lose
    passed_on: float = 1.0

    def planted(self) -> Tensor:
        accused = poison.planted(self.evidence, self.labels, self.strong)
        multi_label = self.rivals.shape[1] > 1
        return accused if multi_label else poison.without_look_alikes(accused, self.labels, self.rivals[:, 0])


def batches(levels: Tensor, title: str) -> Iterator[Tensor]:
    size = min(128, max(4, _BATCH_PIXELS // levels.shape[2:].numel()))
    return progress(levels.split(size) if len(levels) else (), title, "batch")


def replies_to(defense: Defense, levels: Tensor) -> Tensor:
    return torch.cat([*map(defense.first_replies, batches(levels, "asking"))])


def without_witness(defense: Defense, levels: Tensor) -> Scored:
    policy, found = uncalibrated(is_large(levels), defense.repairer is not None), []
    for batch in batches(levels, "probing"):
        answers = defense(batch, policy)
        labels = answers.original_labels
        if answers.multi_label:
            labels = torch.where(answers.evidence > 0, answers.doubts.argmax(1), labels)
        found.append((answers.evidence, labels, torch.where(answers.doubts > 0, answers.rivals, labels[:, None])))
    evidence, labels, rivals = map(torch.cat, zip(*found, strict=True))
    return Scored(
        policy,
        policy.threshold_for(answers.probabilities is not None),
        evidence,
        labels,
        rivals,
        torch.ones_like(evidence),
    )


class WithWitness:
    """Scores some of a fit's examples under one fit after another. No image is probed twice.

    `rows` are their places among the examples, `first` their replies, and `truth` any true labels.
    """

    def __init__(self, defense: Defense, rows: Tensor, first: Tensor, truth: Tensor | None) -> None:
        self._defense, self._rows, self._first, self._truth = defense, rows, first, truth
        self._probed = rows[:0]
        self._found: list[Findings] = []

    def suspicion(self, fit: Fit) -> Tensor:
        """Oddness alone raises it, because the witness may have learned a trigger, and then has no doubt."""
        evidence = Evidence(shipped("trimming", Path(__file__).parent), self._at_first_sight(fit))
        return evidence.weighed(evidence.weights.evidence).amax(1)

    def doubt(self, fit: Fit) -> Tensor:
        return doubt(self._at_first_sight(fit)).amax(1)

    def score(self, fit: Fit, kept: Tensor) -> Scored:
        """The gates are set on the `kept` images."""
        return self.score_by(with_gates(policy_for(fit), self._at_first_sight(fit)[kept]), fit)

    def score_by(self, policy: Policy, fit: Fit) -> Scored:
        seen, first = self._at_first_sight(fit), labels_of(self._first)
        passed = is_doubted(policy, seen)
        new = passed.index_fill(0, self._probed, False).nonzero()[:, 0]
        self._probed = torch.cat([self._probed, new])
        levels = fit.examples.levels[self._rows[new].cpu()]
        self._found += [self._defense.findings(each, policy) for each in batches(levels, "probing")]

        evidence, costs = torch.zeros(2, len(first), device=first.device)
        labels, rivals = first[:, 0].clone(), first.clone()
        if len(rows := self._probed):
            findings = replace(Findings.joined(self._found), reading=seen[rows].reading)
            ruling, weighing = judge(policy, findings), Evidence(policy, findings)
            evidence[rows], doubted = ruling.evidence.max(1)
            if first.shape[1] > 1:
                labels[rows] = doubted
            support = weighing.weighed(weighing.weights.support)
            rivals[rows] = without(findings.first, support).argmax(2)  # even one that the witness rejects
            truth = None if self._truth is None else self._truth[rows]
            costs[rows] = _costs(weighing, ruling, truth).gather(1, doubted[:, None])[:, 0]
        strong = policy.threshold_for(seen.scored)
        return Scored(policy, strong, evidence, labels, rivals, costs, float(passed.float().mean()))

    def _at_first_sight(self, fit: Fit) -> Findings:
        return Findings((), self._first[:, :, None], {}, fit.reading(self._rows, self._first))


def policy_for(fit: Fit) -> Policy:
    return shipped("witness-large" if is_large(fit.examples.levels) else "witness-small")


def _costs(evidence: Evidence, ruling: Ruling, truth: Tensor | None) -> Tensor:
    """(N, H): the accuracy lost by changing each clean image's answer.

    Where `truth` is not known, a change is a whole loss unless the classifier was unsure, and it is never a gain.
    """
    costs = torch.ones_like(ruling.strength)
    if evidence.weights.trust:
        costs = (costs - (1 + _CORRECTED) * (-evidence.weighed(evidence.weights.trust)).sigmoid()).clamp(min=0)
    if truth is None:
        return costs
    return torch.where(truth >= 0, (ruling.first == truth).float() - (ruling.labels == truth).float(), costs)
