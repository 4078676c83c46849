"""Bring what an earlier format stored in `model-config.yaml` up to today's. Each step says how that format behaved."""

from collections.abc import Callable
from typing import Any

from litebd.defense.policies import is_large_size
from litebd.defense.policies.released import released_calibration, released_policy

type Stored = dict[str, Any]


def _from_1(stored: Stored) -> None:
    stored["settings"]["detector"] = "none"


def _from_2(stored: Stored) -> None:
    stored["settings"] |= {"decoding": "raw", "witness": "none", "repairer": "none"}


def _from_3(stored: Stored) -> None:
    """It named a version of the rule, and the code chose what that meant for its model."""
    large, calibration = is_large_size(stored["classifier"]["preprocessing"]["size"]), stored.get("calibration")
    repairer = stored["settings"]["repairer"] != "none"
    stored["policy"] = released_policy(stored["rule_version"], large, repairer, stored.get("name_witness"), calibration)
    stored["calibration"] = calibration and released_calibration(calibration, stored["policy"])


MIGRATIONS: tuple[Callable[[Stored], None], ...] = (_from_1, _from_2, _from_3)
FORMAT = len(MIGRATIONS) + 1


def migrate(stored: Stored) -> None:
    """Its `format` stays the one that it was written in."""
    for step in MIGRATIONS[stored["format"] - 1 :]:
        step(stored)
