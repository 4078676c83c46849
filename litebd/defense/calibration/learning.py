"""Make a calibration's witness: fit it on frozen features, train an encoder, and keep the parts that help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from litebd.defense.calibration import coverage
from litebd.defense.calibration.scenes import folds_of, scenes_of
from litebd.defense.calibration.scoring import replies_to
from litebd.defense.classifier import labels_of
from litebd.defense.findings import lead_of
from litebd.defense.witness.encoders import Encoder
from litebd.defense.witness.fitting import Answered, Examples, Fit
from litebd.defense.witness.opinion import chances_of
from litebd.defense.witness.regression import RegressionWitness
from litebd.defense.witness.training import Lesson, fine_tuned

if TYPE_CHECKING:
    from litebd.defense.defense import Defense

_FEWEST_TO_TRAIN, _FEWEST_A_LABEL = 100, 3
_LEAST_GAIN = 0.1, 0.01  # of the held-out log-loss, and in nats: what the larger frozen encoder must take off
_USUAL_LEAD = 5  # in nats: scores are rescaled to this, so that they also show which classes are near
_SMOOTHING = 0.01
_TRIED, _SURVIVING = 40, 0.8  # images, and the share of their answers that a view must keep


@dataclass(frozen=True)
class Learner:
    """The last of the `encoders` is the one that is trained."""

    encoders: Sequence[Encoder]
    examples: Examples
    answered: Answered
    trained: Encoder | None = None

    @staticmethod
    def of(encoders: Sequence[Encoder], levels: Tensor, first: Tensor, truth: Tensor | None = None) -> Learner:
        examples = Examples.of(encoders, levels, first.device)
        scenes = scenes_of(levels, examples.features.summaries[-1][: len(levels)]).to(first.device)
        return Learner(encoders, examples, Answered(first, truth, scenes, folds_of(scenes, labels_of(first)[:, 0])))

    def fit(self, kept: Tensor) -> Fit:
        return Fit(self.examples, self.answered, kept, self.encoders[-1].label_vectors)

    def witness(self, fit: Fit) -> RegressionWitness:
        return RegressionWitness(self.encoders, fit.head(), fit.scales, self.trained, fit.ranking)

    def taught(self, defense: Defense, fit: Fit, kept: Tensor) -> Learner:
        """With a trained encoder, unless the images are too few, or the frozen one knows these labels already."""
        first, labels = self.answered.first, self.answered.labels[kept]
        if fit.knows_the_labels or len(labels) < max(_FEWEST_TO_TRAIN, _FEWEST_A_LABEL * len(labels.unique())):
            return self
        lead = lead_of(labels_of(first), first).median().clamp(min=1e-3) if first.is_floating_point() else _USUAL_LEAD
        chances = chances_of(first, self.answered.truth, lead / _USUAL_LEAD)
        levels, half = self.examples.levels[: len(first)], self.answered.folds % 2
        tried, square = levels[:_TRIED], levels.shape[2] == levels.shape[3]

        def survives(views: Tensor) -> bool:
            same = labels_of(replies_to(defense, views)) == labels_of(first[:_TRIED])
            return bool(same.all(1).float().mean() >= _SURVIVING)

        mirrored, turned = survives(tried.flip(3)), square and survives(tried.rot90(1, (2, 3)))
        lesson = Lesson(levels, chances * (1 - _SMOOTHING) + _SMOOTHING / chances.shape[2], mirrored, turned)
        parts, whole = fine_tuned(
            self.encoders[-1], lesson, [(kept & (half == each)).nonzero()[:, 0] for each in (0, 1)]
        )
        return replace(self, examples=self.examples.read_by(parts, 1 - half), trained=whole)

    def settled(self, kept: Tensor, may_shrink: bool) -> tuple[Learner, Fit]:
        """With its last encoder alone where that is nearly as good, and its final fit."""
        learner, fit = self, self.fit(kept)
        if may_shrink and len(self.encoders) > 1:
            smaller = replace(self, encoders=self.encoders[-1:], examples=self.examples.of_smaller())
            if (other := smaller.fit(kept)).loss - fit.loss < max(_LEAST_GAIN[0] * other.loss, _LEAST_GAIN[1]):
                learner, fit = smaller, other
        fit.scales.understood.copy_(coverage.understood(fit, self.answered, kept))
        return learner, fit


def everyone(answered: Answered) -> Tensor:
    return torch.ones_like(answered.scenes, dtype=torch.bool)
