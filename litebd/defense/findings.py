"""What the engine has observed of some images, and what it rules.

A classifier answers H questions about an image, each with K choices: one question for an ordinary classifier, and one
with two choices for each label of a multi-label one. Every result here starts with the axes (N, H).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from litebd.defense.classifier import labels_of
from litebd.defense.probes.table import PROBES
from litebd.defense.witness.witness import Reading


@dataclass(frozen=True)
class Findings:
    """`replies` are (N, H, 1 + probes, K) log-probabilities, or (N, H, 1 + probes) labels, the first query's first."""

    probes: tuple[str, ...]
    replies: Tensor
    signs: dict[str, Tensor] = field(default_factory=dict)  # what the pixels alone show, as (N, 1)
    reading: Reading | None = None  # the witness's

    def __getitem__(self, rows: Tensor) -> Findings:
        signs = {name: values[rows] for name, values in self.signs.items()}
        return replace(self, replies=self.replies[rows], signs=signs, reading=self.reading and self.reading[rows])

    def only(self, probes: Sequence[str]) -> Findings:
        """As if no other had been asked."""
        return replace(self, probes=tuple(probes), replies=self.replies[:, :, [0, *map(self.place, probes)]])

    @staticmethod
    def joined(parts: Sequence[Findings]) -> Findings:
        """Without their readings."""
        signs = {name: torch.cat([part.signs[name] for part in parts]) for name in parts[0].signs}
        return Findings(parts[0].probes, torch.cat([part.replies for part in parts]), signs)

    @property
    def opinion(self) -> Tensor:
        assert self.reading
        return self.reading.opinion

    @property
    def scored(self) -> bool:
        return self.replies.is_floating_point()

    @cached_property
    def labels(self) -> Tensor:
        return labels_of(self.replies)

    @property
    def first(self) -> Tensor:
        return self.labels[..., 0]

    def place(self, name: str) -> int:
        """Among the replies."""
        return ("first", *self.probes).index(name)

    @property
    def purifiers(self) -> list[int]:
        """The places of the probes that may be returned."""
        return [place for place, name in enumerate(self.probes, 1) if not PROBES[name].transplant]

    @cached_property
    def backed(self) -> Tensor:
        return backed(self.replies[:, :, self.purifiers], self.first) if self.purifiers else self.first


@dataclass(frozen=True)
class Ruling:
    strength: Tensor  # of the case against the first label
    first: Tensor
    labels: Tensor  # what would replace it; the first label itself where nothing could
    support: Tensor | None = None  # (N, H, K) log-probabilities for the labels that could

    def __getitem__(self, rows: Tensor) -> Ruling:
        support = None if self.support is None else self.support[rows]
        return Ruling(self.strength[rows], self.first[rows], self.labels[rows], support)

    @property
    def evidence(self) -> Tensor:
        """The strength where an answer can change, and otherwise 0."""
        return self.strength * (self.labels != self.first)

    def answers(self, threshold: float) -> Tensor:
        return torch.where(self.evidence > threshold, self.labels, self.first)


def without(labels: Tensor, scores: Tensor) -> Tensor:
    """(..., K) scores with each of `labels`, which broadcast against the other axes, ruled out."""
    return scores.scatter(-1, labels[..., None].expand(*scores.shape[:-1], 1), -torch.inf)


def score_of(labels: Tensor, scores: Tensor) -> Tensor:
    return scores.gather(-1, labels[..., None].expand(*scores.shape[:-1], 1))[..., 0]


def lead_of(labels: Tensor, scores: Tensor) -> Tensor:
    return score_of(labels, scores) - without(labels, scores).amax(-1)


def backed(replies: Tensor, first: Tensor) -> Tensor:
    """The new label with the most support among these replies; the first label, if none flips."""
    if replies.is_floating_point():
        labels = replies.argmax(3)
        # Support is counted as if the first label did not exist: a probe that left the trigger still ranks the rest.
        support = (replies.exp() + without(first[..., None], replies).softmax(3)).sum(2).gather(2, labels)
    else:
        labels = replies
        support = (labels[..., None] == labels[:, :, None]).sum(3).float()
    best = support.masked_fill(labels == first[..., None], -1).argmax(2, keepdim=True)
    return labels.gather(2, best)[..., 0]
