"""The three versions of the rule that releases up to 0.3.0 stored by number. Nothing in this folder may change."""

from pathlib import Path
from typing import Any

from litebd.defense.policies import shipped
from litebd.defense.policy import Policy
from litebd.errors import LiteBDError

_IMAGENET = "timm/mobilenetv3_large_100.ra_in1k@96f46a1c52932f27492dff66c72378eb99b443a7"


def released_policy(
    version: int, large: bool, repairer: bool, names: str | None = None, calibration: dict[str, Any] | None = None
) -> Policy:
    """`names` and `calibration` are as those releases stored them."""
    if version not in (1, 2, 3):
        raise LiteBDError(f"no release had a version {version} of the rule")
    fitted = {"threshold": calibration["threshold"]} if calibration else {}
    if version < 3:
        name = ""
    elif calibration and (about := calibration.get("about_witness")):
        name = "-witness-large" if large else "-witness-small"
        fitted["clear_below"], fitted["probe_above"] = about["gates"]
    elif not (large and repairer):
        name = "-probes"
    elif names and not calibration:
        name = "-names-imagenet" if names == _IMAGENET else "-names"
    else:
        name = "-repairer"
    return shipped(f"version-{version}{name}", Path(__file__).parent).but(**fitted)


def released_calibration(stored: dict[str, Any], policy: Policy) -> dict[str, Any]:
    """Today's fields for such a calibration, whose version, weights and gates are now in its policy."""
    fields = _without(stored, "rule_version") | {"made_with": _without(stored.get("made_with", {}), "weights")}
    about = stored.get("about_witness")
    return fields | {"policy": policy, "about_witness": about and _without(about, "gates")}


def _without(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != name}
