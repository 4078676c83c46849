"""The shipped policies, one JSON file each. `litebd lab tune` rewrites them, which moves no stored archive."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from litebd.defense.policy import Policy

FOLDER = Path(__file__).parent
LARGEST_SMALL_SIDE = 64  # above this, a patch is wider than the upscaler can see


def is_large_size(size: Sequence[int]) -> bool:
    return min(size) > LARGEST_SMALL_SIDE


@cache
def shipped(name: str, folder: Path = FOLDER) -> Policy:
    """A file with `like` holds only what differs from that other one."""
    fields = json.loads((folder / f"{name}.json").read_bytes()) | {"name": name}
    return shipped(fields.pop("like"), folder).but(**fields) if "like" in fields else Policy.parse(fields)


def uncalibrated(large: bool, repairer: bool, names: str | None = None) -> Policy:
    """`names` is the origin of the encoder, where there is a witness from the labels' names."""
    if not (large and repairer):
        return shipped("probes")
    if names is None:
        return shipped("repairer")
    # Words may mean too little to tell the labels apart, so there only a lead clears, and not a lack of doubt.
    return shipped("names-imagenet" if names.startswith("timm/mobilenetv3_large_100.") else "names")


def digest() -> str:
    """Of them all, for caches of results."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.json")))).hexdigest()[:16]
