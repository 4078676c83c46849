"""Find the images in folders, and say what else is there."""

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path

from litebd.errors import LiteBDError
from litebd.images.decoding import starts_as_image
from litebd.progress import note

# Such a file counts whatever it holds, so that a damaged one is reported. So does JPEG XL, which cannot be read.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif", ".jxl"),
}
# A camera's raw file is a TIFF whose first picture is only a thumbnail.
_RAW_SUFFIXES = {".3fr", ".arw", ".cr2", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".pef", ".sr2", ".srw"}
_EXAMPLES = 5


class Skip(StrEnum):
    OTHER = "not an image in a supported format"
    HIDDEN = "hidden"
    REPEATED = "a link to a folder that is already read, or that holds the link"


class Skipped:
    """How many were skipped for each reason, and a few of their names."""

    def __init__(self) -> None:
        self.counts: Counter[Skip] = Counter()
        self._examples: defaultdict[Skip, list[str]] = defaultdict(list)

    def add(self, path: Path, why: Skip) -> None:
        self.counts[why] += 1
        self._examples[why] = heapq.nsmallest(_EXAMPLES, [*self._examples[why], str(path)])

    def report(self) -> None:
        for why, count in self.counts.items():
            more = f" and {count - _EXAMPLES:,} more" if count > _EXAMPLES else ""
            note(f"skipped as {why}: {', '.join(map(repr, self._examples[why]))}{more}")


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images below the folders named, sorted. It reports other files, unless hidden."""
    found, skipped = [], Skipped()
    for path in paths:
        if not path.exists():
            raise LiteBDError(f"{path} does not exist")
        images = []
        for entry, why in walk(path):
            if why is None and entry.is_dir():
                raise LiteBDError(f"the folder {entry} cannot be read")
            if why is None:
                images.append(entry)
            elif why != Skip.HIDDEN:
                skipped.add(entry, why)
        if not images:
            raise LiteBDError(f"{path} holds no images")
        found += sorted(images)
    skipped.report()
    return found


def walk(root: Path) -> Iterator[tuple[Path, Skip | None]]:
    """All that is below `root`, in no order, with why it is not an image to read. No list of files is held.

    What cannot be opened counts as an image, so that reading it fails with the cause. Links are followed last, so a
    folder that can be reached in two ways goes by its own name.
    """
    pending, seen = [(False, root)], set()
    while pending:
        _, folder = heapq.heappop(pending)
        try:
            real = folder.resolve()
            if real in seen or (folder != root and root.resolve().is_relative_to(real)):
                yield folder, Skip.REPEATED
                continue
            entries = os.scandir(folder)
        except OSError, ValueError:
            yield folder, None
            continue
        seen.add(real)
        with entries:
            for entry in entries:
                if is_hidden(path := folder / entry.name):
                    yield path, Skip.HIDDEN
                elif path.is_dir():
                    heapq.heappush(pending, (entry.is_symlink(), path))
                else:
                    yield path, None if _is_image(path) else Skip.OTHER


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in _RAW_SUFFIXES or (not path.is_file() and path.exists()):  # a pipe would never end
        return False
    try:
        return path.suffix.lower() in _SUFFIXES or starts_as_image(path)
    except OSError:
        return True
