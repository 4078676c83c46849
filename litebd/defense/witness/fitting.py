"""Fit a witness so that every calibration image, and every copy of one, is read by parts that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.classifier import labels_of
from litebd.defense.findings import score_of
from litebd.defense.witness.damage import Damage
from litebd.defense.witness.encoders import Encoder, Features, features_of, logits_of
from litebd.defense.witness.everyday import Everyday
from litebd.defense.witness.head import Head, with_trained
from litebd.defense.witness.opinion import Scales, targets_of
from litebd.defense.witness.ranking import Ranking
from litebd.defense.witness.witness import Reading
from litebd.images import to_levels
from litebd.progress import progress

FOLDS = 6  # even, so that they make up the two halves of the training
MOST_EXAMPLES = 2000  # images that the head learns from; a trained encoder learns from all
MOST_COPIES = 800  # of each kind
_BATCH = 50


@dataclass(frozen=True)
class Examples:
    """A row for each calibration image, then for copies of the first few with everyday changes, then with damage."""

    levels: Tensor  # uint8, on the CPU
    features: Features
    sources: Tensor  # each row's image
    images: int
    trained: Tensor | None = None  # each row's outputs from the trained encoder that did not see it

    @staticmethod
    def of(encoders: Sequence[Encoder], levels: Tensor, device: torch.device) -> Examples:
        """`levels` are (N, C, H, W) uint8 on the CPU, in no particular order."""
        rows, copied = torch.arange(len(levels), device=device), levels[:MOST_COPIES].split(_BATCH)
        copies = [to_levels(change(batch / 255)) for change in (Everyday(0), Damage(0)) for batch in copied]
        every = torch.cat([levels, *copies])
        batches = progress(every.split(_BATCH), "looking", "batch")
        features = Features.joined([features_of(encoders, batch.to(device) / 255) for batch in batches])
        return Examples(every, features, torch.cat([rows, rows[:MOST_COPIES].repeat(2)]), len(levels))

    @property
    def changed(self) -> slice:
        return slice(self.images, (self.images + len(self.sources)) // 2)

    @property
    def damaged(self) -> slice:
        return slice(self.changed.stop, len(self.sources))

    def read_by(self, encoders: Sequence[Encoder], unseen: Tensor) -> Examples:
        """`unseen` gives, for each image, the place of the trained encoder that did not see it."""
        groups = [(unseen[self.sources] == place).nonzero()[:, 0] for place in range(len(encoders))]
        outputs = [
            logits_of(encoder, self.levels[batch].to(rows.device) / 255)
            for encoder, rows in zip(encoders, groups, strict=True)
            for batch in rows.cpu().split(_BATCH)
        ]
        return replace(self, trained=torch.cat(outputs)[torch.cat(groups).argsort()])

    def of_smaller(self) -> Examples:
        return replace(self, features=self.features.of_smaller())


@dataclass(frozen=True)
class Answered:
    """What is known of each calibration image."""

    first: Tensor  # the classifier's (N, H, ...) reply
    truth: Tensor | None  # (N, H), with -1 where it is unknown
    scenes: Tensor  # numbered from 0; near-duplicates share one
    folds: Tensor  # and so share one of these

    @property
    def labels(self) -> Tensor:
        said = labels_of(self.first)
        return said if self.truth is None else torch.where(self.truth >= 0, self.truth, said)


class Fit:
    """Learns from the `kept` images. `known` are the last encoder's label vectors."""

    def __init__(self, examples: Examples, answered: Answered, kept: Tensor, known: Tensor | None = None) -> None:
        self.examples, self._targets = examples, targets_of(answered.first, answered.truth)
        self._vectors = _offered(known, self._targets, examples.features.summaries[-1])
        self._usable = kept[examples.sources] & (examples.sources < MOST_EXAMPLES)

        folds = answered.folds[examples.sources]
        groups = [(folds == fold).nonzero()[:, 0] for fold in range(FOLDS)]
        parts = (self._head(folds != fold)(examples.features[rows]) for fold, rows in enumerate(groups))
        predicted, signs = (torch.cat(each)[torch.cat(groups).argsort()] for each in zip(*parts, strict=True))
        self._predicted, self._signs = with_trained(predicted, signs, examples.trained)

        self._folds, self.ranking = folds, Ranking.fit(answered.first[kept])
        self._rankings = [Ranking.fit(answered.first[kept & (answered.folds != fold)]) for fold in range(FOLDS)]

        rows, labels = kept.nonzero()[:, 0], answered.labels[kept]
        predicted = self._predicted[rows].unflatten(1, self._targets.shape[1:3])
        self.scales = Scales.fit(predicted, self._signs[rows], answered.first[kept], labels)
        self.knows_the_labels = bool(self._vectors.any() and self.scales.mix[2] > 0.2)

        opinion = self.reading(rows, answered.first[kept]).opinion
        self.recognised = opinion.argmax(2) == labels  # (kept, H)
        self.agreement = float((opinion.argmax(2) == labels_of(answered.first[kept])).float().mean())
        self.loss = -float(score_of(labels, opinion).mean())
        blind = opinion.exp().mean(0, keepdim=True).log().expand_as(opinion)
        # The share of the doubt about an answer that the witness removes.
        self.skill = 1 + self.loss / float(score_of(labels, blind).mean().clamp(max=-0.05))

    def reading(self, rows: Tensor | slice, first: Tensor) -> Reading:
        """Of those rows of the examples, were the classifier to give them these replies."""
        ranked = torch.zeros(len(first), 1, device=first.device)
        for fold, ranking in enumerate(self._rankings):
            if ranking:
                ranked[self._folds[rows] == fold] = ranking(first[self._folds[rows] == fold])
        return self.scales.reading(self._predicted[rows], self._signs[rows], first, ranked)

    def head(self) -> Head:
        """The one that serves, which has seen them all."""
        return self._head(self._usable)

    def _head(self, rows: Tensor) -> Head:
        chosen, examples = (rows & self._usable).nonzero()[:, 0], self.examples
        targets = self._targets[examples.sources[chosen]].flatten(1, 2)
        copied, damaged = chosen >= examples.images, chosen >= examples.damaged.start
        return Head.fit(examples.features[chosen], copied, damaged, targets, self._vectors)


def _offered(known: Tensor | None, targets: Tensor, summaries: Tensor) -> Tensor:
    """The vectors, to a classifier with about as many labels. If those are others, the fit gives them no weight."""
    questions, choices = targets.shape[1:3]
    if known is None or questions > 1 or not 0.9 * len(known) <= choices <= len(known) + 1:
        return summaries.new_zeros(questions * choices, summaries.shape[1])
    return F.pad(known.to(summaries), (0, 0, 0, choices - len(known)))
