"""A sheet of the audit log's newest images. What they share is shown only once a replay has tested it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from litebd.evaluation.audit.log import Entry, grouped, printable
from litebd.evaluation.sheet import TILE, tile
from litebd.files import atomic
from litebd.images import to_tensor

_ROWS, _COLUMNS = 8, 8
_GAP, _LINE = 12, 20
_MARK = "litebd audit"


def is_sheet(path: Path) -> bool:
    with suppress(OSError), Image.open(path, formats=["PNG"]) as image:
        return bool(image.info.get("Software") == _MARK)
    return False


def save_sheet(entries: list[Entry], path: Path) -> bool:
    """A row for each first label, largest first. False if no image could be read."""
    groups = grouped(entries, lambda entry: printable(entry.subject, 80))
    drawn = ((f"{title}: {len(own):,} request(s)", [*islice(_newest(own), _COLUMNS)]) for title, own in groups.items())
    if not (rows := [*islice((_row(title, images) for title, images in drawn if images), _ROWS)]):
        return False
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", _MARK)
    with atomic(path) as partial:
        Image.fromarray(np.concatenate(rows)).save(partial, "PNG", pnginfo=mark)
        partial.chmod(0o600)
    return True


def _newest(entries: list[Entry]) -> Iterator[Image.Image]:
    for entry in reversed(entries):
        with suppress(OSError, SyntaxError), Image.open(entry.image) as image:  # rotated away, or cut
            yield tile(to_tensor(image.convert("RGB")) / 255)


def _row(title: str, images: list[Image.Image]) -> np.ndarray:
    row = Image.new("RGB", (_COLUMNS * (TILE + 2) + 2 * _GAP, TILE + _LINE + 2 * _GAP), "white")
    ImageDraw.Draw(row).text((_GAP, _GAP), title, "black", ImageFont.load_default(13))
    for index, image in enumerate(images):
        row.paste(image, (_GAP + index * (TILE + 2), _GAP + _LINE))
    return np.asarray(row)
