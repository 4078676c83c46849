"""A bounded random sample of traffic, for the next calibration.

Each request draws a rank, and the highest ranks stay. The files' names hold all the state, so workers share the
folder, a restart goes on where it was, and any image may be deleted at any time.
"""

import hashlib
import math
import os
import random
import re
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from litebd.images import encode_png, image_digest, to_levels
from litebd.serving.predictor import Prediction
from litebd.serving.private import PrivateFolder, save

MOST_IMAGES = 2000
_HALF_LIFE = 7 * 86400  # seconds; a request is half as likely to be kept as one a week newer
_LEAST_SHARE = 0.2  # of the sample is open to any client, however few the others are
_RIVALS = 0.025  # of the sample must be other clients' before a client is held to their number
_SUSPECT = 0.25  # a client with more of its images purified than this gains no room from the others
_REMEMBERED = 10  # seconds for which a worker trusts its last look at the folder
_NAME = re.compile(r"(\w{8})-(purified|unchanged)-(\d+)-(\w{12})\.png")


class _Held(NamedTuple):
    rank: int
    client: str
    verdict: str
    digest: str

    @property
    def name(self) -> str:
        return f"{self.client}-{self.verdict}-{self.rank}-{self.digest}.png"


class Sample:
    """Holds what the classifier first saw, as PNGs of `shape`, which is (C, H, W)."""

    def __init__(self, folder: Path, megabytes: float, shape: tuple[int, int, int]) -> None:
        self.folder = PrivateFolder(folder, "the sample", ".litebd-lock")
        largest = 1.01 * math.prod(shape) + shape[1] + 200  # a PNG that does not compress at all
        self.capacity = min(MOST_IMAGES, int(megabytes * 1e6 / largest) - 1)
        self._bars: dict[str, int] = {}  # by client: a rank that was lately too low
        self._forget_at = 0.0

    def offer(self, prediction: Prediction, client: str | None) -> None:
        """Never raises for a full or unwritable disk."""
        now, sender = time.time(), hashlib.sha256((client or "").encode(errors="replace")).hexdigest()[:8]
        if now > self._forget_at:
            self._bars, self._forget_at = {}, now + _REMEMBERED
        rank = round(1e6 * (now / _HALF_LIFE - math.log2(random.expovariate() + 1e-300)))
        if rank <= self._bars.get(sender, 0):
            return
        pixels = prediction.original_pixels
        digest = image_digest(to_levels(pixels))
        new = _Held(rank, sender, "purified" if prediction.stage else "unchanged", digest)
        with self.folder.tolerating(), self.folder.locked():
            held = self._held()
            if any(each.digest == digest for each in held):
                return
            surplus = _surplus([*held, new], self.capacity)
            if new not in surplus:
                save(self.folder.path / new.name, encode_png(pixels, "sample"))
            for each in surplus:
                (self.folder.path / each.name).unlink(missing_ok=True)
                self._bars[each.client] = each.rank

    def count(self) -> int:
        try:
            return len(self._held())
        except OSError:
            return 0

    def _held(self) -> list[_Held]:
        names = filter(None, map(_NAME.fullmatch, os.listdir(self.folder.path)))  # noqa: PTH208 - a third of the time
        return [_Held(int(name[3]), name[1], name[2], name[4]) for name in names]


def _surplus(held: list[_Held], capacity: int) -> list[_Held]:
    """The lowest ranks of a client that has more than all the others together, and then the lowest of all."""
    by_client = defaultdict(list)
    for each in (held := sorted(held)):
        by_client[each.client].append(each)
    *others, largest = sorted(by_client.values(), key=len)
    rivals = sum(len(own) for own in others if sum(each.verdict == "purified" for each in own) <= _SUSPECT * len(own))
    allowed = max(rivals, int(_LEAST_SHARE * capacity)) if rivals > _RIVALS * capacity else capacity
    surplus = set(largest[: max(0, len(largest) - allowed)])
    rest = [each for each in held if each not in surplus]
    return sorted([*surplus, *rest[: max(0, len(rest) - capacity)]])
