"""What the guarded rule has observed of some images, and what follows from it directly.

A classifier answers H questions about an image, each with K choices: one question for an ordinary classifier, and one
with two choices for each label of a multi-label one. Every result here starts with the axes (N, H).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from litebd.defense.probes.table import Probe
from litebd.defense.witness.reading import Reading
from litebd.speedups.constants import constant


@dataclass(frozen=True)
class Findings:
    """`replies` are (N, H, 1 + probes, K) log-probabilities, or (N, H, 1 + probes) labels, the first query's first."""

    probes: tuple[Probe, ...]
    replies: Tensor
    signs: dict[str, Tensor]  # what the pixels alone show, as (N, 1)
    reading: Reading | None = None  # the witness's

    def __getitem__(self, rows: Tensor) -> Findings:
        signs = {name: values[rows] for name, values in self.signs.items()}
        return replace(self, replies=self.replies[rows], signs=signs, reading=self.reading and self.reading[rows])

    def only(self, probes: Sequence[Probe]) -> Findings:
        """As if no other had been asked."""
        places = [0, *(self.place(probe.name) for probe in probes)]
        return replace(self, probes=tuple(probes), replies=self.replies[:, :, places])

    @staticmethod
    def joined(parts: Sequence[Findings]) -> Findings:
        """Of those that have no reading."""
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
        return self.replies.argmax(3) if self.scored else self.replies

    @property
    def first(self) -> Tensor:
        return self.labels[..., 0]

    @property
    def names(self) -> tuple[str, ...]:
        """Of the replies, in order."""
        return "first", *(probe.name for probe in self.probes)

    def place(self, name: str) -> int:
        return self.names.index(name)

    @property
    def screens(self) -> Tensor:
        """Their places among the replies."""
        return self._places(lambda probe: probe.screen is not None)

    @property
    def purifiers(self) -> Tensor:
        """The places of the probes that may be returned."""
        return self._places(lambda probe: not probe.transplant)

    def _places(self, wanted: Callable[[Probe], bool]) -> Tensor:
        return constant(
            tuple(place for place, probe in enumerate(self.probes, 1) if wanted(probe)), self.replies.device
        )

    @cached_property
    def spread(self) -> Tensor:
        """(N, 1, 1): of the screens' scores. It is the unit of a score, so a model's temperature does not matter."""
        return self.replies[:, :, self.screens].std(3).mean((1, 2), keepdim=True).clamp(min=0.5)

    @cached_property
    def leads(self) -> Tensor:
        """How far the first label is ahead of every other in each reply; with labels only, 1 or -1."""
        if not self.scored:
            return torch.where(self.replies == self.first[..., None], 1.0, -1.0)
        return lead_of(self.first[..., None], self.replies) / self.spread

    @cached_property
    def backed(self) -> Tensor:
        return backed(self.replies[:, :, self.purifiers], self.first)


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
