"""Run the rule on the calibration images, each as if it were new."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from tqdm import tqdm

from litebd.defense import guarded
from litebd.defense.calibration import poison
from litebd.defense.calibration.gates import choose_gates, with_wrong_answers
from litebd.defense.evidence.findings import Findings, without
from litebd.defense.evidence.judgement import Gates, judge, to_screens
from litebd.defense.oracle import labels_of
from litebd.defense.probed import ProbedImages
from litebd.defense.probes.edits import is_large
from litebd.defense.probes.views import Views
from litebd.defense.querier import Querier
from litebd.defense.versions import LATEST
from litebd.defense.witness.fitting import Fit

Begin = Callable[[Tensor], tuple[Querier, Views]]
_BATCH_PIXELS = 2**20


@dataclass(frozen=True)
class Hearing:
    """A row an image."""

    evidence: Tensor
    labels: Tensor  # that the evidence is against
    rivals: Tensor  # (N, H): the answers that would replace the first
    strong: float  # the rule's own threshold
    costs: Tensor | None = None  # the accuracy that changing the answer is expected to lose
    gates: Gates | None = None
    passed_on: float = 1.0

    def planted(self) -> Tensor:
        accused = poison.planted(self.evidence, self.labels, self.strong)
        multi_label = self.rivals.shape[1] > 1
        return accused if multi_label else poison.without_look_alikes(accused, self.labels, self.rivals[:, 0])


def batches(rows: Tensor, levels: Tensor, title: str) -> tqdm[Tensor]:
    size = min(128, max(4, _BATCH_PIXELS // levels[0, 0].numel()))
    return tqdm(rows.split(size) if len(rows) else (), desc=title, unit="batch", disable=None, leave=False)


def first_replies(begin: Begin, levels: Tensor) -> Tensor:
    """(N, H, ...)."""
    scores = []
    for rows in batches(torch.arange(len(levels), device="cpu"), levels, "asking"):
        querier, _ = begin(levels[rows])
        scores.append(querier.ask_first())
        querier.check()
    return querier.oracle.replies(torch.cat(scores))[:, :, 0]


def without_witness(begin: Begin, levels: Tensor) -> Hearing:
    found = []
    for rows in batches(torch.arange(len(levels), device="cpu"), levels, "probing"):
        querier, views = begin(levels[rows])
        rule, views = LATEST.without_witness(views)
        guarded.decide(querier, views, rule)
        querier.check()
        rivals = torch.where(querier.doubts > 0, querier.rivals, querier.doubted[:, None])
        found.append((querier.evidence, querier.doubted, rivals))
    evidence, labels, rivals = map(torch.cat, zip(*found, strict=True))
    strong = rule.judgement(querier.first.is_floating_point(), witness=False).threshold
    return Hearing(evidence, labels, rivals, strong)


class Witnessed:
    """Hears the images under one fit of the witness after another. No image is probed twice."""

    def __init__(self, begin: Begin, levels: Tensor, first: Tensor, truth: Tensor | None) -> None:
        self._begin, self._levels, self._first, self._truth = begin, levels, first, truth
        self._judgement = LATEST.judgement(first.is_floating_point(), witness=True)
        self._rows = torch.empty(0, dtype=torch.long, device=first.device)
        self._found: list[Findings] = []

    def at_first_sight(self, fit: Fit) -> Findings:
        return Findings((), self._first[:, :, None], {}, fit.reading)

    def suspicion(self, fit: Fit) -> Tensor:
        return self._judgement.suspicion(self.at_first_sight(fit))

    def hear(self, fit: Fit, kept: Tensor) -> Hearing:
        """The gates are set on the `kept` images."""
        judgement, seen, first = self._judgement, self.at_first_sight(fit), labels_of(self._first)
        sources, damaged = fit.damaged()
        planted = with_wrong_answers(first[kept], fit.reading[kept]), with_wrong_answers(first[sources], damaged)
        gates = choose_gates(judgement, seen[kept], planted, small=not is_large(self._levels))
        passed = to_screens(judgement, gates, seen)
        self._probe(passed.index_fill(0, self._rows, False).nonzero()[:, 0])

        evidence, costs = torch.zeros(2, len(first), device=first.device)
        labels, rivals = first[:, 0].clone(), first.clone()
        if len(rows := self._rows):
            findings = replace(Findings.joined(self._found), reading=fit.reading[rows])
            ruling = judge(judgement, gates, findings)
            evidence[rows], labels[rows] = ruling.evidence.amax(1), ruling.doubted
            assert judgement.support
            rivals[rows] = without(findings.first, judgement.support(findings)).argmax(2)  # even one that it rejects
            costs[rows] = judgement.cost_of(findings, ruling, None if self._truth is None else self._truth[rows])
        passed_on = float(passed[kept].float().mean())
        return Hearing(evidence, labels, rivals, judgement.threshold, costs, gates, passed_on)

    def _probe(self, rows: Tensor) -> None:
        self._rows = torch.cat([self._rows, rows])
        probes = LATEST.probes_for(self._levels, witness=True)
        for batch in batches(rows.cpu(), self._levels, "probing"):
            probed = ProbedImages.open(*self._begin(self._levels[batch]), probes)
            probed.querier.check()
            self._found.append(probed.findings)
