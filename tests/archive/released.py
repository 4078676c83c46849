"""What earlier releases stored, and what they answered. `stored/make.py` made it with those releases.

`stored/files.tar.xz` has each archive unpacked, less the networks that they share, which are in `stored/weights`.
"""

import json
import tarfile
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import torch
import yaml

from litebd.images import decode, to_tensor

STORED = Path(__file__).with_name("stored")
ANSWERS = json.loads((STORED / "answers.json").read_bytes())
CALIBRATIONS = [name for name in ANSWERS if name.startswith("calibration")]
ARCHIVES = [name for name in ANSWERS if name not in CALIBRATIONS]
_TOLERANCES = {"evidence": 0.05, "probabilities": 0.005, "brightness": 0.001}


@cache
def _unpacked():
    folder = tempfile.TemporaryDirectory(prefix="litebd-stored-")
    with tarfile.open(STORED / "files.tar.xz") as files:
        files.extractall(folder.name)
    return folder


def stored(name):
    """Such as `audit`, `images/large`, `names.safetensors` or `calibration-witness.safetensors`. Do not change it."""
    return Path(_unpacked().name, name)


def stored_archive(name, folder):
    """Write `NAME.mar` with every member as its release wrote it."""
    unpacked = stored(f"archives/{name}")
    checksums = yaml.safe_load((unpacked / "model-config.yaml").read_bytes())["litebd"]["checksums"]
    members = {member: STORED / "weights" / checksum[:16] for member, checksum in checksums.items()}
    members |= {path.relative_to(unpacked).as_posix(): path for path in unpacked.rglob("*") if path.is_file()}
    with zipfile.ZipFile(folder / f"{name}.mar", "w") as archive:
        for member, path in members.items():
            archive.writestr(member, path.read_bytes())
    return folder / f"{name}.mar"


def stored_images(name):
    """The uint8 images that `ANSWERS[name]` is for: clean, triggered, noisy and ambiguous ones."""
    kind = ANSWERS[name]["images"]
    images = (decode(path.read_bytes()) for path in sorted(stored(f"images/{kind}").iterdir()))
    return torch.stack([to_tensor(image.convert("L") if kind == "small" else image) for image in images])


def assert_answers_as_released(defense, name):
    """They were recorded without bfloat16, so use the `full_precision` fixture."""
    answers = defense(stored_images(name))
    for field in sorted(ANSWERS[name].keys() - {"images"}):
        found = answers.pixels.mean((1, 2, 3)) if field == "brightness" else getattr(answers, field)
        expected, tolerance = torch.tensor(ANSWERS[name][field]).to(found), _TOLERANCES.get(field, 0)
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0, msg=lambda text, f=field: f"{f}: {text}")
