"""The defenses that the lab scores, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from litebd.defense.answers import Answers
from litebd.defense.probes.upscalers import Upscaler
from litebd.lab.experiments import baselines
from litebd.lab.experiments.scenario import Scenario
from litebd.lab.experiments.transformations import TRANSFORMATIONS, Edit, one_by_one

CURVE = (0.005, 0.05)
SCALES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
UPSCALERS = {"realesrgan": "Real-ESRGAN", "swinir": "SwinIR"}

Defender = Callable[[Tensor, Tensor], Answers]  # only the authors' procedure reads the second argument, the targets


@dataclass(frozen=True)
class Entry:
    """`sample` is one of those that `Protocol.counts` knows. `upscaler` is set where it is one of UPSCALERS."""

    title: str
    make: Callable[[Scenario], Defender]
    sample: str = "full"
    upscaler: str | None = None


def _ours(calibrated: bool = False, **options: Any) -> Callable[[Scenario], Defender]:
    def make(scenario: Scenario) -> Defender:
        defense = scenario.calibrated(**options) if calibrated else scenario.defense(**options)
        return lambda pixels, _: defense(pixels)

    return make


def _always(edit: Callable[[Scenario, Tensor], Tensor]) -> Callable[[Scenario], Defender]:
    return lambda scenario: lambda pixels, _: baselines.transformed(scenario.black_box, partial(edit, scenario), pixels)


def _stage_1(upscaler: str, scale: float) -> Callable[[Scenario], Defender]:
    return _always(lambda scenario, pixels: scenario.upscaler(upscaler)(pixels, pixels.new_full((len(pixels),), scale)))


def _transformation(edit: Edit) -> Callable[[Scenario], Defender]:
    return _always(lambda _, pixels: one_by_one(edit, pixels))


def _at_half_scale(rule: str, upscaler: str, sample: str) -> Entry:
    return Entry(f"`{rule}`, {UPSCALERS[upscaler]}", _ours(upscaler=upscaler, rule=rule, scale=0.5), sample, upscaler)


def _authors(upscaler: str, sample: str) -> Entry:
    def make(scenario: Scenario) -> Defender:
        return partial(baselines.told_the_target, scenario.black_box, scenario.upscaler(upscaler))

    return Entry(f"Authors' procedure, {UPSCALERS[upscaler]}", make, sample, upscaler)


class _Unchanged(torch.nn.Module):
    def forward(self, pixels: Tensor, _: Tensor) -> Tensor:
        return pixels


DEFENSES = {
    "none": Entry("No defense", _ours(rule="none")),
    "guarded": Entry("`guarded`, no clean images", _ours()),
    "probes-alone": Entry("`guarded`, no clean images, `witness=none`", _ours(witness="none")),
    "calibrated": Entry("`guarded`, calibrated", _ours(calibrated=True)),
    "no-witness": Entry("`guarded`, calibrated, `witness=none`", _ours(calibrated=True, witness="none")),
    "labels-only": Entry(
        "`guarded`, labels only, `witness=none`", _ours(calibrated=True, witness="none", outputs="labels")
    ),
    "paper": Entry("`paper`, compact", _ours(rule="paper"), "slow"),
    "guarded-realesrgan": _at_half_scale("guarded", "realesrgan", "brief"),
    "paper-realesrgan": _at_half_scale("paper", "realesrgan", "slow"),
    "authors": _authors("realesrgan", "slow"),
    "guarded-swinir": _at_half_scale("guarded", "swinir", "brief"),
    "paper-swinir": _at_half_scale("paper", "swinir", "brief"),
    "authors-swinir": _authors("swinir", "brief"),
    "shrinkpad": Entry("ShrinkPad", _always(lambda _, pixels: baselines.shrink_pad(pixels)), "slow"),
    "zip": Entry("ZIP", _always(lambda scenario, pixels: scenario.diffused("zip", pixels)), "diffused"),
    "sampdetox": Entry(
        "SampDetox", _always(lambda scenario, pixels: scenario.diffused("sampdetox", pixels)), "diffused"
    ),
    "stage-1": Entry("Stage 1 alone", _stage_1("realesrgan", 0.5), "triggered", "realesrgan"),
    "stage-2": Entry("Stage 2 alone", _ours(upscaler=Upscaler("none", _Unchanged(), 2**20), rule="paper"), "triggered"),
    "retries": Entry("`guarded`, best of ten tries", _ours(calibrated=True, witness="none"), "retries"),
    **{
        f"calibrated-{share}": Entry(
            f"`guarded`, `false_alarms: {share}`", _ours(calibrated=True, witness="none", false_alarms=share)
        )
        for share in CURVE
    },
    **{name: Entry(title, _transformation(edit), "brief") for name, (title, edit) in TRANSFORMATIONS.items()},
    **{f"compact-{scale}": Entry(f"Our Stage 1 at {scale}", _stage_1("compact", scale), "brief") for scale in SCALES},
    **{f"guarded-{scale}": Entry(f"`guarded`, `scale: {scale}`", _ours(scale=scale), "brief") for scale in SCALES},
    "guarded-range": Entry("`guarded`, the default range", _ours(), "brief"),
}
