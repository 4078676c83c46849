"""What a calibration holds, and how it is stored. Reading its figures does not import torch."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from litebd.defense.policies import is_large_size
from litebd.defense.policies.released import released_calibration, released_policy
from litebd.defense.policy import Policy
from litebd.errors import LiteBDError
from litebd.files import atomic
from litebd.validation import Validated

USUAL_FALSE_ALARMS = 0.015  # what `auto` means with no witness


class AboutWitness(Validated):
    encoders: tuple[str, ...]
    agreement: float  # with the classifier, on calibration images that it had not seen
    labelled: int  # images whose true labels it learned from
    passed_on: float  # the share of clean images that it does not clear
    trained: bool = False  # whether a copy of the last encoder was fine-tuned
    unheard: tuple[int, ...] = ()  # the labels that have too few examples, and are judged without it

    def __str__(self) -> str:
        names = " and ".join(name.partition("@")[0] for name in self.encoders)
        names += ", fine-tuned" * self.trained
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
    It holds only for its policy, and the options that it was made with.
    """

    threshold: float
    false_alarms: float
    interval: tuple[float, float]
    images: int
    scenes: int | None = None  # near-duplicates count once
    label_counts: tuple[int, ...] = ()  # of the images, by the classifier's answer
    policy: Policy = Field(repr=False)  # resolved: it holds that threshold, and the gates
    # Only from a file of 0.3.0, which did not record its images' size.
    policy_if_large: Policy | None = Field(None, repr=False)
    made_with: dict[str, str] = Field(default_factory=dict)
    set_aside: tuple[SetAside, ...] = ()
    about_witness: AboutWitness | None = None
    notes: tuple[str, ...] = ()  # what `auto` chose, and why
    witness: Any = Field(None, exclude=True, repr=False)

    def policy_for(self, size: Sequence[int]) -> Policy:
        return self.policy_if_large if self.policy_if_large and is_large_size(size) else self.policy

    def check(self, options: Mapping[str, str]) -> None:
        """Raises unless it holds for a defense with these."""
        if self.about_witness and self.witness is None:
            raise LiteBDError("the calibration has lost its witness; store it with its `save` method")
        for name, value in self.made_with.items():
            if options.get(name) != value and (name, options.get(name)) != ("witness", "auto"):
                raise LiteBDError(
                    f"the calibration was made with {name}={value}, not {options.get(name)}; "
                    "use the same options, or calibrate again"
                )

    def save(self, path: str | Path) -> None:
        """As one safetensors file, with its policy, the witness and its encoders."""
        from litebd.defense.witness.kinds import save_witness

        with atomic(Path(path)) as partial:
            save_witness(self.witness, partial, {"calibration": self.model_dump_json()})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        from safetensors import SafetensorError, safe_open

        from litebd.defense.witness.kinds import load_witness

        try:
            with safe_open(path, "pt") as file:
                stored = json.loads((file.metadata() or {})["calibration"])
            if "rule_version" in stored:
                version, repairer = stored["rule_version"], stored["made_with"].get("repairer") != "none"
                small, large = (released_policy(version, each, repairer, None, stored) for each in (False, True))
                stored = released_calibration(stored, small) | {"policy_if_large": large}
            return cls.parse(stored | {"witness": load_witness(path) if stored["about_witness"] else None})
        except LiteBDError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise LiteBDError(f"{path} is damaged, or `Calibration.save` did not write it") from error

    def __str__(self) -> str:
        low, high = self.interval
        scenes = f" of {self.scenes} different scenes" if self.scenes and self.scenes < self.images else ""
        return (
            f"{self.images} clean images{scenes}; at most {self.false_alarms:.1%} of clean answers change "
            f"in expectation (95% interval {low:.1%} to {high:.1%}); "
            f"{len(self.set_aside) or 'no'} others looked triggered"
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
