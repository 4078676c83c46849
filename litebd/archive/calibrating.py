"""Calibrate an archive on a folder of clean images."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from litebd.archive.contents import Contents
from litebd.archive.manifest import Manifest
from litebd.errors import ImageError
from litebd.images import MAX_BYTES

_BATCH = 32


def calibrated(contents: Contents, paths: list[Path], note: Callable[[str], None]) -> Manifest:
    """The contents' manifest, with a calibration made from these images."""
    images = _distinct_images(contents, paths, note)
    batches = map(torch.stack, iter(lambda: list(islice(images, _BATCH)), []))
    calibration, manifest = contents.defense.calibrate(batches), contents.manifest
    return manifest.model_copy(update={"calibration": calibration, "calibrated_for": manifest.fingerprint()})


def _distinct_images(contents: Contents, paths: list[Path], note: Callable[[str], None]) -> Iterator[Tensor]:
    """Copies of an image would count as independent evidence."""
    seen = set()
    for path in tqdm(paths, desc="calibrating", unit="image", disable=None, leave=False):
        try:
            with path.open("rb") as file:
                image = contents.pixels(file.read(MAX_BYTES + 1))
        except (ImageError, OSError) as error:
            note(f"left out {str(path)!r}: {error}")
            continue
        if (digest := hashlib.sha256(image.numpy().tobytes()).digest()) not in seen:
            seen.add(digest)
            yield image
