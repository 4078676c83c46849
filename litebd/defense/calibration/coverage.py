"""Decide what a set of images can support: which labels the witness may doubt, and whether to calibrate at all."""

import math

import torch
from torch import Tensor

from litebd.defense.calibration.calibration import needed_images
from litebd.defense.options import Options
from litebd.defense.witness.fitting import Answered, Examples, Fit
from litebd.defense.witness.opinion import one_hot
from litebd.errors import LiteBDError

_OF_A_FAIR_SHARE, _ENOUGH = 0.25, 8  # the different examples that a label needs: the lesser of the two, and at least 1
_UNRECOGNISED = 3  # of those may be ones that the witness gets wrong
_ONE_CLASS = 0.75  # of the images
_GREY = 2  # levels, by which the channels may differ
_EVERYDAY = 0.43  # an ImageNet encoder's mean top probability; it was under 0.38 on grey scans, faces and leaves
_SURE, _UNSURE_SHARE = 0.9, 0.35  # a probability, and the share of answers below it that is too many


def check_scenes(scenes: Tensor, options: Options) -> None:
    if (count := int(scenes.max()) + 1) < (needed := math.ceil(needed_images(options.false_alarms) / 2)):
        raise LiteBDError(
            f"the {len(scenes)} calibration images show only {count} different scenes, and {needed} are needed; "
            "frames of one clip, and copies of one picture, count once"
        )


def check_colour(examples: Examples, first: Tensor, known: Tensor | None) -> None:
    """Many classifiers take three channels and are right to be given grey, so it takes two more signs to refuse.

    `known` are the last encoder's label vectors.
    """
    levels = examples.levels[: len(first)]
    if known is None or levels.shape[1] == 1 or not first.is_floating_point():
        return
    grey = ((levels.amax(1) - levels.amin(1)).flatten(1).amax(1) <= _GREY).float().mean() > 0.95
    summaries = examples.features.summaries[-1][: len(first)]
    everyday = (summaries @ known.to(summaries).T).softmax(1).amax(1).mean() > _EVERYDAY
    if grey and everyday and (unsure := float((first.amax(2).exp() < _SURE).float().mean())) > _UNSURE_SHARE:
        raise LiteBDError(
            f"the calibration images are grey photos, the classifier takes colour, and it is unsure of {unsure:.0%} of "
            "them; calibrate on colour images, or if the traffic is grey too, set grey_traffic=true"
        )


def understood(fit: Fit, answered: Answered, kept: Tensor) -> Tensor:
    """(H, K): the labels with enough different examples.

    Those of a class that is missing are the classifier's own mistakes, which the witness does not recognise.
    """
    if fit.knows_the_labels:
        return torch.ones_like(fit.scales.understood)
    scenes, given = answered.scenes[kept], one_hot(answered.labels[kept], fit.scales.prior.shape[1])
    shares = (1 / scenes.bincount()[scenes])[:, None, None]
    examples, recognised = ((shares * each).sum(0).round() for each in (given, given & fit.recognised[..., None]))
    needed = (_OF_A_FAIR_SHARE * examples.mean()).floor().clamp(1, _ENOUGH)
    return (examples >= needed) & (recognised >= needed - _UNRECOGNISED)


def check_classes(labels: Tensor, heard: Tensor) -> None:
    """For (N, H) labels. The witness would take every other class for an attack, or see none."""
    if (
        labels.shape[1] == 1
        and heard.sum() < 2
        and (most := int(labels[:, 0].bincount().max())) > _ONE_CLASS * len(labels)
    ):
        raise LiteBDError(
            f"the calibration images are of one class: {most} of the {len(labels)} get the same label, and no other "
            "label has enough examples; add images of the other classes"
        )
