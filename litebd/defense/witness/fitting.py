"""Fit the witness's head so that every calibration image can be read by a head that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.classifier import labels_of
from litebd.defense.findings import score_of
from litebd.defense.witness.damage import Damage
from litebd.defense.witness.encoders import Encoder, Features, features_of
from litebd.defense.witness.head import Head
from litebd.defense.witness.opinion import Scales, targets_of
from litebd.defense.witness.witness import Reading

FOLDS = 10
MOST_EXAMPLES = 2000
_DAMAGED_COPIES = 800
_BATCH = 50


@dataclass(frozen=True)
class Examples:
    """The features of the calibration images, and then of damaged copies. `sources` gives each row's image."""

    features: Features
    sources: Tensor
    images: int

    @staticmethod
    def of(encoders: Sequence[Encoder], levels: Tensor, device: torch.device) -> Examples:
        """`levels` are (N, C, H, W) uint8 on the CPU, in no particular order."""
        damage, rows = Damage(seed=0), torch.arange(len(levels), device="cpu")
        copied = rows[:MOST_EXAMPLES].repeat(2)[:_DAMAGED_COPIES]
        parts = [features_of(encoders, levels[batch].to(device) / 255) for batch in rows.split(_BATCH)]
        parts += [features_of(encoders, damage(levels[batch] / 255).to(device)) for batch in copied.split(_BATCH)]
        return Examples(Features.joined(parts), torch.cat([rows, copied]).to(device), len(levels))


class Fit:
    """Learns from the `kept` images. `first` is the classifier's (N, H, ...) reply to each, and `truth` (N, H) or None.

    A true label of -1 is unknown. `known` are the last encoder's label vectors.
    """

    def __init__(
        self, examples: Examples, first: Tensor, truth: Tensor | None, kept: Tensor, known: Tensor | None = None
    ) -> None:
        self._examples, self._first = examples, first
        self._targets = targets_of(first, truth)
        self._vectors = _offered(known, self._targets, examples.features.summaries[-1])
        self._usable = kept[examples.sources] & (examples.sources < MOST_EXAMPLES)
        self._folds = [self._head(examples.sources % FOLDS != fold) for fold in range(FOLDS)]

        rows = torch.arange(examples.images, device=kept.device)
        predicted, signs = self._raw(examples.features[rows], rows)
        said = labels_of(first)
        labels = said if truth is None else torch.where(truth >= 0, truth, said)
        self.scales = Scales.fit(
            predicted.unflatten(1, self._targets.shape[1:3])[kept], signs[kept], first[kept], labels[kept]
        )
        self.reading = self.scales.reading(predicted, signs, first)

        opinion = self.reading.opinion[kept]
        self.agreement = float((opinion.argmax(2) == said[kept]).float().mean())
        # The share of the doubt about an answer that the witness removes.
        blind = opinion.exp().mean(0, keepdim=True).log().expand_as(opinion)
        unexplained = score_of(labels[kept], opinion).mean() / score_of(labels[kept], blind).mean().clamp(max=-0.05)
        self.skill = 1 - float(unexplained)

    def damaged(self) -> tuple[Tensor, Reading]:
        """The damaged copies' images, and their readings."""
        rows = self._usable.nonzero()[:, 0]
        rows = rows[rows >= self._examples.images]
        sources = self._examples.sources[rows]
        return sources, self.scales.reading(*self._raw(self._examples.features[rows], sources), self._first[sources])

    def head(self) -> Head:
        """The one that serves, which has seen them all."""
        return self._head(self._usable)

    def _head(self, rows: Tensor) -> Head:
        chosen, examples = (rows & self._usable).nonzero()[:, 0], self._examples
        targets = self._targets[examples.sources[chosen]].flatten(1, 2)
        return Head.fit(examples.features[chosen], chosen >= examples.images, targets, self._vectors)

    def _raw(self, features: Features, sources: Tensor) -> tuple[Tensor, Tensor]:
        groups = [(sources % FOLDS == fold).nonzero()[:, 0] for fold in range(FOLDS)]
        predicted, signs = zip(
            *(head(features[rows]) for head, rows in zip(self._folds, groups, strict=True)), strict=True
        )
        order = torch.cat(groups).argsort()
        return torch.cat(predicted)[order], torch.cat(signs)[order]


def _offered(known: Tensor | None, targets: Tensor, summaries: Tensor) -> Tensor:
    """The vectors, to a classifier with about as many labels. If those are others, the fit gives them no weight."""
    questions, choices = targets.shape[1:3]
    if known is None or questions > 1 or not 0.9 * len(known) <= choices <= len(known) + 1:
        return summaries.new_zeros(questions * choices, summaries.shape[1])
    return F.pad(known.to(summaries), (0, 0, 0, choices - len(known)))
