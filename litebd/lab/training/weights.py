"""Fit a policy's weights to recordings."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.evidence import Evidence
from litebd.defense.policy import BIAS, Policy, Sums
from litebd.lab.training.tapes import Recording

STEPS = 400
_DECAY = 2e-4


@dataclass(frozen=True)
class Lesson:
    recording: Recording
    weight: float
    passed: Tensor | bool = True  # the images that reach this part of the rule

    @property
    def rows(self) -> Tensor:
        """A triggered image counts only where its trigger works."""
        first, targets = self.recording.findings.first[:, 0], self.recording.targets
        return (first == (first if targets is None else targets)) & self.passed


def fit_evidence(
    policy: Policy, entries: Sequence[str], lessons: Iterable[Lesson], rows: int, rising: bool, unused: Collection[str]
) -> Sums:
    """Tell triggered images from clean ones. If `rising`, more of an entry is never less suspect."""
    lowest = [0 if rising else -torch.inf for _ in entries]
    wanted = [(lesson, torch.full_like(lesson.rows, lesson.recording.triggered)) for lesson in lessons]
    return _logistic(policy, entries, wanted, rows, unused, lowest)


def fit_trust(policy: Policy, entries: Sequence[str], lessons: Iterable[Lesson]) -> Sums:
    """Tell right answers from wrong ones."""
    wanted = [(each, each.recording.findings.first[:, 0] == each.recording.truth) for each in lessons]
    return _logistic(policy, entries, wanted, 1, (), [-torch.inf] * len(entries))


def _logistic(
    policy: Policy,
    entries: Sequence[str],
    lessons: list[tuple[Lesson, Tensor]],
    rows: int,
    unused: Collection[str],
    least: list[float],
) -> Sums:
    """Logistic regression on the best of `rows` linear scores, from the best of several starts."""
    x = torch.cat(
        [Evidence(policy, lesson.recording.findings).features(entries)[lesson.rows, 0] for lesson, _ in lessons]
    )
    y = torch.cat([wanted[lesson.rows] for lesson, wanted in lessons]).float()
    share = torch.cat([torch.full((int(each.rows.sum()),), each.weight / len(each.rows)) for each, _ in lessons])
    x, names, lowest = F.pad(x, (0, 1), value=1), [*entries, BIAS], torch.tensor([*least, -torch.inf])
    used = torch.tensor([name not in unused for name in names])

    tables = (0.3 * torch.randn(4, rows, len(names), generator=torch.Generator().manual_seed(0))).requires_grad_()
    optimizer = torch.optim.Adam([tables], 0.08)
    for _ in range(STEPS):
        scores = ((tables * used) @ x.T * 3).logsumexp(1) / 3
        errors = F.binary_cross_entropy_with_logits(scores, y.expand_as(scores), reduction="none")
        losses = errors @ share / share.sum() + _DECAY * tables[..., :-1].square().sum((1, 2))
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        tables.data.clamp_(min=lowest)
    return _sums(entries, (tables * used)[losses.argmin()])


def fit_support(policy: Policy, entries: Sequence[str], lessons: Iterable[Lesson], unused: Collection[str]) -> Sums:
    """Softmax regression onto the true label, for images whose first label is wrong."""
    groups = []
    for lesson in lessons:
        evidence, truth = Evidence(policy, lesson.recording.findings), lesson.recording.truth
        open_to = evidence.allowed[:, 0]
        rows = lesson.rows & open_to.gather(1, truth[:, None].clamp(max=open_to.shape[1] - 1))[:, 0]
        share = lesson.weight / len(rows)
        groups.append((evidence.features(entries)[rows, 0], open_to[rows], truth[rows], share))
    weights = torch.zeros(len(entries), requires_grad=True)
    optimizer = torch.optim.Adam([weights], 0.05)
    for _ in range(STEPS // 7 + 1):
        optimizer.zero_grad()
        for x, open_to, truth, share in groups:
            (share * F.cross_entropy((x @ weights).masked_fill(~open_to, -1e4), truth, reduction="sum")).backward()
        optimizer.step()
        weights.data.clamp_(min=0).mul_(torch.tensor([name not in unused for name in entries]))
    return _sums(entries, F.pad(weights, (0, 1))[None])


def _sums(entries: Sequence[str], table: Tensor) -> Sums:
    rows = ([round(value, 2) + 0.0 for value in row] for row in table.tolist())
    return tuple(dict(zip((*entries, BIAS), row, strict=True)) for row in rows)
