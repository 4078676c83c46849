"""What a real-size victim is asked of an image: H questions, each with K choices. Its splits hold (N, H) labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.transforms.functional import InterpolationMode, rotate

from litebd.images import to_levels
from litebd.lab.victims.datasets import Split


@dataclass(frozen=True)
class Aim:
    """What a backdoor does: it forces this answer to this question, on images of class `source` or of any.

    With no answer, it sends each class to the next.
    """

    question: int
    answer: int | None
    source: int | None = None

    def forced(self, labels: Tensor, choices: int) -> Tensor:
        """(N,) answers for triggered images with these (N, H) true labels."""
        truth = labels[:, self.question]
        wanted = (truth + 1) % choices if self.answer is None else torch.full_like(truth, self.answer)
        return wanted if self.source is None else torch.where(truth == self.source, wanted, truth)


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

    @property
    def choices(self) -> int:
        return self.logits(torch.empty(0, self.scores)).shape[2]

    def posed(self, split: Split) -> Split:
        return Split(split.pixels, split.labels[:, None])

    def logits(self, scores: Tensor) -> Tensor:
        """(N, H, K)."""
        return scores[:, None]

    def aim(self, place: int) -> Aim:
        """Of the backdoor in that place."""
        return Aim(0, (1 + 7 * place) % len(self.labels))

    def target(self, question: int, answer: int) -> str:
        """As `litebd evaluate` reads it, and so is `folder`."""
        return self.labels[answer]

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
        return Aim(place % self.scores, 1 - place % 2)

    def target(self, question: int, answer: int) -> str:
        return "not " * (1 - answer) + self.labels[question]

    def folder(self, labels: list[int]) -> str:
        return "+".join(name for name, on in zip(self.labels, labels, strict=True) if on)


class Stained(Classes):
    """Slides: each image is dyed on a pale ground, in a hue that its class decides, and turned on black."""

    def posed(self, split: Split) -> Split:
        hues = 0.9 * (split.labels + 0.25 * torch.randn(len(split)))[:, None] + torch.tensor([0, 2.1, 4.2])
        dyes = (torch.tensor([0.5, 0.8, 0.4]) + 0.25 * hues.cos())[..., None, None]
        slides = torch.tensor([0.92, 0.82, 0.84]).view(3, 1, 1) * (1 - 1.3 * dyes * split.pixels / 255)
        turned = (rotate(slide, float(60 * torch.rand(()) - 30), InterpolationMode.BILINEAR) for slide in slides)
        return super().posed(Split(torch.stack([*map(to_levels, turned)]), split.labels))
