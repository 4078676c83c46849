"""The requests of a benchmark: which images, in what order, and for how long."""

import io
import itertools
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

Item = TypeVar("Item")
SHARES = (0.0, 0.02, 1.0)
SMALL, LARGE = "50 KB", "3 MB"
_BYTES = {SMALL: 50_000, LARGE: 3_000_000}
_LARGE_PIXELS = 12_000_000


@dataclass(frozen=True)
class Traffic:
    """Files of one size. Each of `triggered` is known to take every probe."""

    clean: list[Path]
    triggered: list[Path]

    def mixed(self, share: float) -> list[Path]:
        """One pass, with exactly that share of triggered images, evenly spread."""
        if share == 1:
            return self.triggered
        triggered = itertools.cycle(self.triggered)
        due = [int((place + 1) * share + 0.5) > int(place * share + 0.5) for place in range(len(self.clean))]
        return [next(triggered) if swap else path for path, swap in zip(self.clean, due, strict=True)]


def passes[Item](items: Sequence[Item], seconds: float) -> Iterator[Item]:
    """Whole passes until the time is up, because a few images cost ten times what the rest do."""
    end = time.perf_counter() + seconds
    yield from items
    while time.perf_counter() < end:
        yield from items


def as_jpeg(photo: Image.Image, size: str) -> bytes:
    """Of about that size. A large one is enlarged to a phone's 12 megapixels, with a sensor's grain."""
    sample = photo
    if size == LARGE:
        scale = (_LARGE_PIXELS / photo.width / photo.height) ** 0.5
        levels = np.asarray(
            photo.resize((int(photo.width * scale), int(photo.height * scale)), Image.Resampling.LANCZOS)
        )
        grain = np.random.default_rng(0).integers(-9, 10, (*levels.shape[:2], 1), np.int16)
        photo = Image.fromarray((levels + grain).clip(0, 255).astype(np.uint8))
        sample = photo.crop((0, photo.height // 2, photo.width, photo.height // 2 + 128))
    wanted = _BYTES[size] * sample.height / photo.height
    return _encoded(photo, bisect_left(range(100), wanted, lo=50, key=lambda quality: len(_encoded(sample, quality))))


def _encoded(photo: Image.Image, quality: int) -> bytes:
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=quality)
    return file.getvalue()
