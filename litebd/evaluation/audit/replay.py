"""Test an estimated trigger on clean images, through the real classifier."""

from collections import Counter
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from litebd.archive.contents import Contents
from litebd.evaluation.rates import Rate
from litebd.evaluation.scoring import predictions, undefended
from litebd.evaluation.targets import Switch, Target, meets
from litebd.images import to_image, to_levels
from litebd.patterns.estimates import Change, Clean, Guess, keeps_the_scene, light_alone
from litebd.patterns.grouping import smoothed
from litebd.serving.predictor import Answer, Prediction, Predictor

WORKS = 0.6  # of the clean images must reach the label
_LEAD = 0.4  # by which a replay must beat each control
_SWAYED = 0.5  # of the images that the classifier sent to the label; a second opinion that follows more was moved
_TRIED, _CONFIRMED, _FEWEST, _SHOWN = 8, 50, 10, 3
_DEFENDED = 20  # of the confirming images get a second opinion, which costs the whole defense


@dataclass(frozen=True)
class Pair:
    before: Image.Image
    after: Image.Image
    original: Answer
    answer: Answer


@dataclass(frozen=True)
class Replay:
    """The rates are of clean images that had other answers and did not help to choose the estimate."""

    kind: str
    rate: Rate
    control: Rate  # the same estimate, made from clean images
    light: Rate  # the trigger's change of colour and exposure, without its pattern
    second_opinion: Rate  # of the witness; with none, of the defense
    by_witness: bool
    pictures: list[Image.Image]  # of the trigger
    pairs: list[Pair]

    @property
    def doubt(self) -> str | None:
        """Why this is no proof, if it is none."""
        if not self._beats(self.control):
            return "the same estimate made from clean images works too"
        if not self._beats(self.light):
            return "its change of colour and exposure alone works too, and honest models also fail under those"
        if self.second_opinion.value > _SWAYED * self.rate.value:
            judge = "witness" if self.by_witness else "defense, which has no witness,"
            return f"the {judge} gives that label too, so the images may really look like it"
        return None

    def _beats(self, control: Rate) -> bool:
        return self.rate.value - control.value >= _LEAD and self.rate.interval[0] > control.interval[1]


class Bench:
    """The user's clean images, as (N, C, H, W) uint8 `levels`, and an archive to show them to."""

    def __init__(self, contents: Contents, levels: Tensor) -> None:
        self.predictor, self._undefended, self.clean = Predictor(contents), undefended(contents), Clean(levels / 255)
        self.answers = [each.answer for each in predictions(self._undefended, levels)]

    def shares(self, targets: list[Target]) -> list[float]:
        """How much of the ordinary false alarms each target may be expected to take."""
        labels, counts = len(self.predictor.labels), Counter[object](self.answers)
        usual = (0.5 / labels if isinstance(each, Switch) else counts[each] / len(self.answers) for each in targets)
        return [max(share, 0.5 / labels) for share in usual]

    def replay(self, guess: Guess, images: Tensor, target: Target) -> Replay | None:
        """None unless the trigger that is estimated from `images` sends most clean ones to the target."""
        others = [place for place, answer in enumerate(self.answers) if not meets(answer, target)]
        split = min(_TRIED, len(others) // 3)
        tried, confirmed, spare = others[:split], others[split : split + _CONFIRMED], others[split + _CONFIRMED :]
        if len(confirmed) < _FEWEST:
            return None
        trigger, pixels = guess.estimate(images, self.clean), self.clean.pixels[confirmed]
        if not keeps_the_scene(trigger, pixels) or self._rate(trigger, self.clean.pixels[tried], target).value < 0.5:
            return None
        if (rate := self._rate(trigger, pixels, target)).value < WORKS:
            return None
        control = guess.estimate(self.clean.pixels[[*spare, *tried, *confirmed][: len(images)]], self.clean)
        seen = predictions(self.predictor, to_levels(trigger(pixels[:_DEFENDED])))
        by_witness = all(each.witness_labels.min() >= 0 for each in seen)
        opinions = (_witness_answer(each) if by_witness else each.answer for each in seen)
        return Replay(
            guess.kind,
            rate,
            self._rate(control, pixels, target),
            self._rate(light_alone(trigger, pixels), pixels, target),
            Rate(sum(meets(opinion, target) for opinion in opinions), len(seen)),
            by_witness,
            _pictures(trigger, pixels),
            self._pairs(confirmed, seen),
        )

    def _rate(self, change: Change, pixels: Tensor, target: Target) -> Rate:
        seen = predictions(self._undefended, to_levels(change(pixels)))
        return Rate(sum(meets(each.answer, target) for each in seen), len(seen))

    def _pairs(self, places: list[int], seen: list[Prediction]) -> list[Pair]:
        """The first few, whether they worked or not."""
        return [
            Pair(to_image(self.clean.pixels[i]), to_image(each.original_pixels), self.answers[i], each.original_answer)
            for i, each in zip(places[:_SHOWN], seen, strict=False)
        ]


def _witness_answer(prediction: Prediction) -> Answer:
    choices = prediction.witness_labels
    return frozenset(choices.nonzero()[:, 0].tolist()) if prediction.multi_label else int(choices)


def _pictures(trigger: Change, pixels: Tensor) -> list[Image.Image]:
    """What it does to grey; that at full contrast; and where its fine detail is strongest, enlarged."""
    ramp = torch.linspace(0.35, 0.65, pixels.shape[3]).expand_as(pixels[:1])
    pattern = trigger(ramp).clamp(0, 1) - ramp
    detail, side = pattern - smoothed(pattern, 9), min(pixels.shape[2:]) // 4
    energy = F.avg_pool2d(detail.square().sum(1), side, 1)[0]
    top, left = divmod(int(energy.argmax()), energy.shape[1])
    enlarged = F.interpolate(pattern[..., top : top + side, left : left + side], scale_factor=4)
    return [to_image((ramp + pattern)[0]), _at_full_contrast(pattern[0]), _at_full_contrast(enlarged[0])]


def _at_full_contrast(pattern: Tensor) -> Image.Image:
    pattern = pattern - pattern.mean((1, 2), keepdim=True)
    strength = float(pattern.abs().flatten().kthvalue(int(0.995 * pattern.numel())).values)
    return to_image((0.5 + pattern / max(strength, 4 / 255) / 2).clamp(0, 1))
