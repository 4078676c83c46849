"""One victim with the images that every defense is scored on, and the defenses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from litebd.defense.defense import Defense
from litebd.defense.inquiry import Answers
from litebd.defense.oracle import Oracle
from litebd.defense.upscalers import Upscaler, load_upscaler
from litebd.lab import baselines
from litebd.lab.attacks import LARGE, TARGET
from litebd.lab.datasets import Split
from litebd.lab.memo import Memo
from litebd.lab.victims import VictimId, Workshop
from litebd.speedups import for_inference

CALIBRATION_IMAGES = 600
LABELS_ONLY_SHARE = 0.035
HALF = (0.5, 0.5)
CURVE = (0.005, 0.01, 0.03, 0.05)

Defender = Callable[[Tensor, Tensor], Answers]  # only the authors' procedure reads the second argument, the targets


@dataclass(frozen=True)
class Protocol:
    clean: int = 2000
    triggered: int = 500
    slow: int = 200
    realesrgan: str = "realesrgan"


class Arena:
    def __init__(self, workshop: Workshop, which: VictimId, protocol: Protocol) -> None:
        self.workshop, self.which, self.protocol = workshop, which, protocol
        self.victim, self.dataset = workshop.victim(which), workshop.dataset(which.dataset)
        self.classifier = Memo(
            for_inference(self.victim.network, self.dataset.report.pixels[:1].to(workshop.device) / 255)
        )
        self.oracle = Oracle(self.classifier, "logits")

    def clean(self) -> tuple[Split, Tensor]:
        """The report split with each image's target. It is shuffled, so any first part is a random sample."""
        split, attack = self.dataset.report, self.victim.attack
        return split, attack.targets(split.labels, self.dataset.classes) if attack else torch.full_like(
            split.labels, TARGET
        )

    @torch.no_grad()
    def triggered(self, trigger: str) -> tuple[Split, Tensor]:
        """Triggered copies of the images that are not of their target's class."""
        attack = LARGE.get(trigger, self.victim.attack)
        assert attack is not None
        split, targets = self.clean()
        rows = (targets != split.labels).nonzero()[: max(self.protocol.triggered, self.protocol.slow), 0]
        torch.manual_seed(0)
        pixels = attack.apply(split.pixels[rows].to(self.workshop.device) / 255)
        return Split((pixels * 255).round().byte().cpu(), split.labels[rows]), targets[rows]

    @cached_property
    def realesrgan(self) -> Upscaler:
        return _remembering(self.protocol.realesrgan)

    def defense(self, upscaler: Upscaler | None = None, seed: str = "report", **options: Any) -> Defense:
        defense = Defense(self.classifier, device=self.workshop.device, seed=seed, **options)
        defense.upscaler = upscaler or _remembering("compact")
        return defense

    def calibrated(self, **options: Any) -> Defense:
        """Calibrated on other images, under another seed."""
        calibration = self.defense(seed="calibration", **options).calibrate(
            self.dataset.calibration.pixels[:CALIBRATION_IMAGES]
        )
        return self.defense(calibration=calibration, **options)


@cache
def _remembering(name: str) -> Upscaler:
    upscaler = load_upscaler(name)
    upscaler.network = Memo(upscaler.network)
    return upscaler


def forget_compact_outputs() -> None:
    memo = _remembering("compact").network
    assert isinstance(memo, Memo)
    memo.known.clear()


class _Unchanged(torch.nn.Module):
    def forward(self, pixels: Tensor, _: Tensor) -> Tensor:
        return pixels


@dataclass(frozen=True)
class Entry:
    """`images` is the sample: the full one, the slow defenses' smaller one, that one's triggered half, or retries."""

    title: str
    make: Callable[[Arena], Defender]
    images: str = "full"


def _blind(make: Callable[[Arena], Callable[[Tensor], Answers]]) -> Callable[[Arena], Defender]:
    def defender(arena: Arena) -> Defender:
        defend = make(arena)
        return lambda pixels, _: defend(pixels)

    return defender


def _authors(arena: Arena) -> Defender:
    return partial(baselines.told_the_target, arena.oracle, arena.realesrgan)


def _stage_1(arena: Arena) -> Callable[[Tensor], Answers]:
    return partial(baselines.transformed, arena.oracle, lambda x: arena.realesrgan(x, x.new_full((len(x),), 0.5)))


DEFENSES = {
    "none": Entry("No defense", _blind(lambda arena: arena.defense(rule="none"))),
    "guarded": Entry("`guarded`, no clean images", _blind(Arena.defense)),
    "calibrated": Entry("`guarded`, calibrated", _blind(Arena.calibrated)),
    "labels-only": Entry(
        "`guarded`, labels only, calibrated",
        _blind(partial(Arena.calibrated, outputs="labels", false_alarms=LABELS_ONLY_SHARE)),
    ),
    "shrinkpad": Entry(
        "ShrinkPad", _blind(lambda arena: partial(baselines.transformed, arena.oracle, baselines.shrink_pad)), "slow"
    ),
    "guarded-realesrgan": Entry(
        "`guarded`, Real-ESRGAN", _blind(lambda arena: arena.defense(arena.realesrgan, scale=HALF)), "slow"
    ),
    "paper-realesrgan": Entry(
        "`paper`, Real-ESRGAN", _blind(lambda arena: arena.defense(arena.realesrgan, rule="paper", scale=HALF)), "slow"
    ),
    "authors": Entry("Authors' procedure, told the target (lab only)", _authors, "slow"),
    "paper": Entry("`paper`, compact", _blind(lambda arena: arena.defense(rule="paper")), "slow"),
    "stage-1": Entry("Stage 1 alone", _blind(_stage_1), "triggered"),
    "stage-2": Entry(
        "Stage 2 alone", _blind(lambda arena: arena.defense(Upscaler(_Unchanged(), 2**20), rule="paper")), "triggered"
    ),
    "retries": Entry("`guarded`, calibrated, best of ten tries", _blind(Arena.calibrated), "retries"),
    **{
        f"calibrated-{share}": Entry(
            f"`guarded`, `false_alarms: {share}`", _blind(partial(Arena.calibrated, false_alarms=share))
        )
        for share in CURVE
    },
}
