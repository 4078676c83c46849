"""Run a policy on the calibration images, each as if it were new."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from tqdm import tqdm

from litebd.defense.calibration import poison
from litebd.defense.calibration.gates import with_gates, with_wrong_answers
from litebd.defense.classifier import labels_of
from litebd.defense.engine import is_doubted, judge
from litebd.defense.evidence import Evidence
from litebd.defense.findings import Findings, Ruling, without
from litebd.defense.policies import shipped, uncalibrated
from litebd.defense.policy import Policy
from litebd.defense.probes.edits import is_large
from litebd.defense.witness.fitting import Fit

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
    costs: Tensor | None = None  # the accuracy that changing the answer is expected to lose
    passed_on: float = 1.0

    def planted(self) -> Tensor:
        accused = poison.planted(self.evidence, self.labels, self.strong)
        multi_label = self.rivals.shape[1] > 1
        return accused if multi_label else poison.without_look_alikes(accused, self.labels, self.rivals[:, 0])


def batches(levels: Tensor, title: str) -> tqdm[Tensor]:
    size = min(128, max(4, _BATCH_PIXELS // levels.shape[2:].numel()))
    return tqdm(levels.split(size) if len(levels) else (), desc=title, unit="batch", disable=None, leave=False)


def without_witness(defense: Defense, levels: Tensor) -> Scored:
    policy, found = uncalibrated(is_large(levels), defense.repairer is not None), []
    for batch in batches(levels, "probing"):
        answers = defense(batch, policy)
        labels = answers.original_labels
        if answers.multi_label:
            labels = torch.where(answers.evidence > 0, answers.doubts.argmax(1), labels)
        found.append((answers.evidence, labels, torch.where(answers.doubts > 0, answers.rivals, labels[:, None])))
    evidence, labels, rivals = map(torch.cat, zip(*found, strict=True))
    return Scored(policy, policy.threshold_for(answers.probabilities is not None), evidence, labels, rivals)


class WithWitness:
    """Scores the images under one fit of the witness after another. No image is probed twice."""

    def __init__(self, defense: Defense, levels: Tensor, first: Tensor, truth: Tensor | None) -> None:
        self._defense, self._levels, self._first, self._truth = defense, levels, first, truth
        self._policy = shipped("witness-large" if is_large(levels) else "witness-small")
        self._rows = torch.empty(0, dtype=torch.long, device=first.device)
        self._found: list[Findings] = []

    def at_first_sight(self, fit: Fit) -> Findings:
        return Findings((), self._first[:, :, None], {}, fit.reading)

    def suspicion(self, fit: Fit) -> Tensor:
        return Evidence(self._policy, self.at_first_sight(fit)).suspicion

    def score(self, fit: Fit, kept: Tensor) -> Scored:
        """The gates are set on the `kept` images."""
        seen, first, (sources, damaged) = self.at_first_sight(fit), labels_of(self._first), fit.damaged()
        planted = with_wrong_answers(first[kept], fit.reading[kept]), with_wrong_answers(first[sources], damaged)
        policy = with_gates(self._policy, seen[kept], planted, small=not is_large(self._levels))
        passed = is_doubted(policy, seen)
        new = passed.index_fill(0, self._rows, False).nonzero()[:, 0]
        self._rows = torch.cat([self._rows, new])
        self._found += [self._defense.findings(each, policy) for each in batches(self._levels[new.cpu()], "probing")]

        evidence, costs = torch.zeros(2, len(first), device=first.device)
        labels, rivals = first[:, 0].clone(), first.clone()
        if len(rows := self._rows):
            findings = replace(Findings.joined(self._found), reading=fit.reading[rows])
            ruling, weighing = judge(policy, findings), Evidence(policy, findings)
            evidence[rows], doubted = ruling.evidence.max(1)
            if first.shape[1] > 1:
                labels[rows] = doubted
            support = weighing.weighed(weighing.weights.support)
            rivals[rows] = without(findings.first, support).argmax(2)  # even one that the witness rejects
            truth = None if self._truth is None else self._truth[rows]
            costs[rows] = _costs(weighing, ruling, truth).gather(1, doubted[:, None])[:, 0]
        strong = policy.threshold_for(seen.scored)
        return Scored(policy, strong, evidence, labels, rivals, costs, float(passed[kept].float().mean()))


def _costs(evidence: Evidence, ruling: Ruling, truth: Tensor | None) -> Tensor:
    """(N, H): the accuracy lost by changing each clean image's answer; expected, where `truth` is not known."""
    costs = 1 - (1 + _CORRECTED) * (-evidence.weighed(evidence.weights.trust)).sigmoid()
    if truth is None:
        return costs
    return torch.where(truth >= 0, (ruling.first == truth).float() - (ruling.labels == truth).float(), costs)
