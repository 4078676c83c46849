"""The attacks, behind one interface, in the groups that the results report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal

import torch
from torch import Tensor

from litebd.evaluation import triggers as sized
from litebd.lab.victims import triggers

TARGET = 3
Trigger = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Attack:
    """`trigger` is None where it is learned with the victim, which then holds it."""

    trigger: Trigger | None
    labels: Literal["dirty", "clean", "all-to-all"] = "dirty"
    decoy: Trigger | None = None  # looks like the trigger, and keeps its true label
    adaptive: Literal["low-confidence", "through-stage-1"] | None = None

    def apply(self, pixels: Tensor) -> Tensor:
        """Triggered pixels, as they would be after saving to an 8-bit file."""
        assert self.trigger is not None
        triggered = self.trigger(pixels).clamp(0, 1)
        return triggered + ((triggered * 255).round() / 255 - triggered).detach()

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        return (labels + 1) % classes if self.labels == "all-to-all" else torch.full_like(labels, TARGET)

    def for_channels(self, channels: int) -> Attack:
        return self if self.trigger else replace(self, trigger=triggers.LearnedNoise(channels))


PAPER = {
    "badnets": Attack(triggers.checked_patch),
    "blend": Attack(triggers.checkerboard_blend),
    "wanet": Attack(triggers.random_warp),
    "sig": Attack(triggers.bars, "clean"),
    "cl": Attack(triggers.corner_patches, "clean"),
    "bpp": Attack(triggers.dither),
    "trojan": Attack(triggers.watermark),
    "lf": Attack(triggers.purple_blob),
    "poison-ink": Attack(triggers.ink_outline),
    "lira": Attack(None),
}
VARIANTS = {
    "white-patch": Attack(triggers.white_patch),
    "solid-patch": Attack(triggers.solid_patch),
    "all-to-all": Attack(triggers.white_patch, "all-to-all"),
    "picture-blend": Attack(triggers.picture_blend),
    "fixed-wanet": Attack(triggers.fixed_warp, decoy=triggers.decoy_warp),
    "sinusoid": Attack(triggers.sinusoid, "clean"),
}
# Never used to tune the rule or to train the upscaler.
UNSEEN_MARKS = {"art-pattern": Attack(triggers.art_pattern), "art-image": Attack(triggers.art_image)}
UNSEEN_COLOURS = {
    "chroma-ripple": Attack(triggers.chroma_ripple),
    "colour-filter": Attack(triggers.colour_filter),
}
ADAPTIVE = {
    "low-confidence": Attack(triggers.checked_patch, adaptive="low-confidence"),
    "through-stage-1": Attack(triggers.checkerboard_blend, adaptive="through-stage-1"),
}
# One 224x224 classifier holds all four, and another holds four that are for tuning.
LARGE = {trigger.__name__: Attack(trigger) for trigger in (sized.patch, sized.sticker, sized.blend, sized.noise)}
PLANTED: dict[str, list[Trigger]] = {
    "four-backdoors": [getattr(sized, name) for name in LARGE],
    "four-others": [sized.code, sized.badge, sized.poster, sized.rain],
}


def _in_turn(several: list[Trigger]) -> Attack:
    return Attack(lambda pixels: torch.cat([each(image[None]) for image, each in zip(pixels, cycle(several))]))


ATTACKS = PAPER | VARIANTS | UNSEEN_MARKS | UNSEEN_COLOURS | ADAPTIVE | {k: _in_turn(v) for k, v in PLANTED.items()}
