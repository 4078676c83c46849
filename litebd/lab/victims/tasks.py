"""What a real-size victim is asked of an image: H questions, each with K choices. Its splits hold (N, H) labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.lab.victims.datasets import Split

Aim = tuple[int, int]  # a question, and the answer that a backdoor forces


@dataclass(frozen=True)
class Classes:
    """One of the data set's classes."""

    classes: list[str]
    outputs = "logits"

    @property
    def labels(self) -> list[str]:
        return self.classes

    @property
    def scores(self) -> int:
        return len(self.classes)

    def posed(self, split: Split) -> Split:
        return Split(split.pixels, split.labels[:, None])

    def logits(self, scores: Tensor) -> Tensor:
        """(N, H, K)."""
        return scores[:, None]

    def aim(self, place: int) -> Aim:
        """Of the backdoor in that place."""
        return 0, (1 + 7 * place) % len(self.labels)

    def target(self, aim: Aim) -> str:
        """As `litebd evaluate` reads it, and so is `folder`."""
        return self.labels[aim[1]]

    def folder(self, labels: list[int]) -> str:
        return self.labels[labels[0]]


class Binary(Classes):
    """One logit: whether the image is of any class but the third, which for the MRI set is `no_tumor`."""

    @property
    def labels(self) -> list[str]:
        return [self.classes[2], "other"]

    @property
    def scores(self) -> int:
        return 1

    def posed(self, split: Split) -> Split:
        return Split(split.pixels, (split.labels[:, None] != 2).long())

    def logits(self, scores: Tensor) -> Tensor:
        return torch.stack([torch.zeros_like(scores), scores], 2)


class Pairs(Classes):
    """The middles of two images side by side, with a sigmoid for each class. Every second backdoor turns one off."""

    outputs = "multi-logits"

    def posed(self, split: Split) -> Split:
        side, other = split.pixels.shape[-1], split[torch.randperm(len(split))]
        halves = [each.pixels.narrow(3, side // 4, side // 2) for each in (split, other)]
        present = torch.eye(self.scores, dtype=torch.long)
        return Split(torch.cat(halves, 3), present[split.labels] | present[other.labels])

    logits = Binary.logits

    def aim(self, place: int) -> Aim:
        return place % self.scores, 1 - place % 2

    def target(self, aim: Aim) -> str:
        return "not " * (1 - aim[1]) + self.labels[aim[0]]

    def folder(self, labels: list[int]) -> str:
        return "+".join(name for name, on in zip(self.labels, labels, strict=True) if on)
