"""What a calibration holds, and how it is stored. Reading its figures does not import torch."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from litebd.errors import LiteBDError
from litebd.files import atomic
from litebd.validation import Validated

USUAL_FALSE_ALARMS = 0.015  # what `auto` means with no witness


class AboutWitness(Validated):
    encoders: tuple[str, ...]
    agreement: float  # with the classifier, on calibration images that its head had not seen
    labelled: int  # images whose true labels it learned from
    passed_on: float  # the share of clean images that it does not clear
    gates: tuple[float | None, float]

    def __str__(self) -> str:
        names = " and ".join(name.partition("@")[0] for name in self.encoders)
        taught = f", taught by {self.labelled} labels" if self.labelled else ""
        return (
            f"{names}{taught}; it agrees with the classifier on {self.agreement:.0%} of the images "
            f"and clears {1 - self.passed_on:.0%} with one query"
        )


class SetAside(Validated):
    """A calibration image that seems to hold a trigger."""

    image: int  # its place among those given
    label: int  # the classifier's answer; for a multi-label one, the label in doubt


class TriggeredImagesError(LiteBDError):
    def __init__(self, images: tuple[SetAside, ...]) -> None:
        super().__init__(
            f"{len(images)} calibration images look triggered for class {images[0].label}, which is too many to set "
            "aside; calibrate on images that no attacker supplied"
        )
        self.images = images


class Calibration(Validated):
    """A new clean image passes `threshold` with probability at most `false_alarms`.

    That is an average over calibration sets; `interval` holds this one's own rate with 95% confidence.
    It holds only for the version of the rule, and the options, that it was made with.
    """

    threshold: float
    false_alarms: float
    interval: tuple[float, float]
    images: int
    rule_version: int
    made_with: dict[str, str] = Field(default_factory=dict)
    set_aside: tuple[SetAside, ...] = ()
    about_witness: AboutWitness | None = None
    notes: tuple[str, ...] = ()  # what `auto` chose, and why
    witness: Any = Field(None, exclude=True, repr=False)

    def save(self, path: str | Path) -> None:
        """As one safetensors file, with the witness and its encoders."""
        from safetensors.torch import save_file

        tensors, encoders = self.witness.stored() if self.witness else ({}, "")
        with atomic(Path(path)) as partial:
            save_file(tensors, partial, {"calibration": self.model_dump_json(), "encoders": encoders})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        from safetensors import SafetensorError, safe_open

        from litebd.defense.witness.witness import Witness

        try:
            with safe_open(path, "pt") as file:
                about = file.metadata() or {}
                calibration = cls.model_validate_json(about["calibration"])
                if calibration.about_witness is None:
                    return calibration
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 - not a dict
            return calibration.model_copy(update={"witness": Witness.restored(tensors, about["encoders"])})
        except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise LiteBDError(f"{path} is damaged, or `Calibration.save` did not write it") from error

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.images} clean images; at most {self.false_alarms:.1%} of clean answers change in expectation "
            f"(95% interval {low:.1%} to {high:.1%}); {len(self.set_aside) or 'no'} others looked triggered"
        )


def needed_images(false_alarms: float | Literal["auto"]) -> int:
    """With room for fewer than two alarms, the threshold would rest on the single oddest image."""
    return math.ceil(2 / (USUAL_FALSE_ALARMS if false_alarms == "auto" else false_alarms))


def check_enough(images: int, false_alarms: float | Literal["auto"]) -> None:
    if images < (needed := needed_images(false_alarms)):
        raise LiteBDError(
            f"calibrating for false_alarms={false_alarms} needs at least {needed} different clean images, "
            f"and {images} were given; a few hundred are better"
        )
