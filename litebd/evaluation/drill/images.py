"""Share the user's images between planting and attacking."""

import random
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from litebd.archive.contents import Contents
from litebd.archive.inputs import read_input
from litebd.errors import ImageError, LiteBDError
from litebd.evaluation.scoring import Labelled
from litebd.images import image_digest
from litebd.serving.predictor import Answer

FEWEST, MOST, MOST_BYTES = 20, 800, 2**30


@dataclass(frozen=True)
class Held:
    path: Path
    truth: Answer | None
    levels: Tensor  # the classifier's (C, H, W) uint8 input


def share_out(contents: Contents, files: Iterable[Labelled]) -> tuple[list[Held], list[Held]]:
    """Half to plant with, and half to attack. No image is in both, and those that calibration used go to plant."""
    shuffled, held = list(files), dict[str, Held]()
    random.Random(0).shuffle(shuffled)
    for path, truth in shuffled:
        with suppress(ImageError, OSError):  # scoring the clean images reports these
            levels = read_input(contents, path)
            held.setdefault(image_digest(levels), Held(path, truth, levels))
            if len(held) >= min(MOST, MOST_BYTES // levels.numel()):
                break
    if len(held) < FEWEST:
        raise LiteBDError(
            f"a drill needs at least {FEWEST} different clean images, and {len(held)} could be read; "
            "a few hundred are better"
        )
    seen = set(contents.manifest.calibrated_on.split())
    ordered = [held[digest] for digest in sorted(held, key=lambda digest: digest not in seen)]
    return ordered[: len(held) // 2], ordered[len(held) // 2 :]
