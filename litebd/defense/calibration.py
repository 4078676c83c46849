"""Set the guarded rule's threshold from clean images, by a split-conformal quantile."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from litebd.errors import LiteBDError
from litebd.validation import Validated


class Calibration(Validated):
    """A new clean image passes `threshold` with probability at most `false_alarms`.

    That is an average over calibration sets; `interval` holds this one's own rate with 95% confidence.
    The threshold holds only for the version of the rule that it was made with.
    """

    threshold: float
    false_alarms: float
    interval: tuple[float, float]
    images: int
    rule_version: int = 1  # the first release did not record it

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.setdefault("rule_version", 1)  # unpickling skips the defaults

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.images} clean images; at most {self.false_alarms:.1%} of clean answers change in expectation "
            f"(95% interval {low:.1%} to {high:.1%})"
        )


def check_enough(images: int, false_alarms: float) -> None:
    """With room for fewer than two alarms, the threshold would rest on the single oddest image."""
    if images < (needed := math.ceil(2 / false_alarms)):
        raise LiteBDError(
            f"calibrating for false_alarms={false_alarms:g} needs at least {needed} different clean images, "
            f"and {images} were given; a few hundred are better"
        )


def from_evidence(evidence: Sequence[float], false_alarms: float, rule_version: int) -> Calibration:
    count = len(evidence)
    check_enough(count, false_alarms)
    rank = math.floor((count + 1) * false_alarms)  # of the threshold, counted from the top
    threshold = sorted(evidence)[-rank]
    above = sum(value > threshold for value in evidence) + 1  # fewer than `rank` where hardly any clean image flips
    low, high = np.quantile(np.random.default_rng(0).beta(above, count + 1 - above, 100_000), [0.025, 0.975])
    interval = round(low, 4), round(high, 4)
    return Calibration(
        threshold=threshold, false_alarms=false_alarms, interval=interval, images=count, rule_version=rule_version
    )
