"""A sheet of the audit log's images, and of what they have in common. Content averages out and a trigger does not."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from litebd.evaluation.audit_log import Entry, grouped, printable
from litebd.files import atomic

GROUPS = 8
_TILE, _GAP, _LINE = 168, 12, 20
_EXAMPLES = (2, 8)  # rows and columns, at half the size
_FEWEST, _IMAGES = 3, 500
_PIXELS = 2**23
_MARK = "litebd audit"


def is_sheet(path: Path) -> bool:
    with suppress(OSError), Image.open(path, formats=["PNG"]) as image:
        return bool(image.info.get("Software") == _MARK)
    return False


def save_sheet(entries: list[Entry], path: Path) -> bool:
    """A row for each first label and stage, largest first. False if no image could be read."""
    rows: list[np.ndarray] = []
    for title, members in grouped(
        entries, lambda entry: f"{printable(entry.subject, 80)}, Stage {entry.stage}"
    ).items():
        if len(rows) == GROUPS:
            break
        if images := _distinct(members):
            rows.append(
                _row(f"{title}: {len(members):,} request(s); drawn from {len(images)} different image(s)", images)
            )
    if not rows:
        return False
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", _MARK)
    with atomic(path) as partial:
        Image.fromarray(np.concatenate(rows)).save(partial, "PNG", pnginfo=mark)
        partial.chmod(0o600)
    return True


def in_common(images: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Three (H, W, 3) uint8 pictures, by caption."""
    stack = np.stack(images)
    mean = stack.mean(0, np.float32)
    # The value that most images share, where they do. Elsewhere it fades to a colour that marks no agreement.
    middle = np.partition(stack, len(stack) // 2, 0)[len(stack) // 2].astype(np.int16)
    share = sum((np.abs(image - middle) <= 8).all(-1, keepdims=True) for image in images) / len(images)
    weight = np.clip((share - 0.6) / 0.3, 0, 1)
    agreed = weight * middle + (1 - weight) * np.array([120, 160, 210])
    padded = np.pad(mean, ((2, 2), (2, 2), (0, 0)), "reflect")
    detail = mean - np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (0, 1)).mean((-2, -1))
    detail = 128 + 127 * detail / max(float(np.quantile(np.abs(detail), 0.98)), 1)
    pictures = {"their mean": mean, "shared pixels (blue: none)": agreed, "the mean's fine detail": detail}
    return {caption: picture.clip(0, 255).astype(np.uint8) for caption, picture in pictures.items()}


def _distinct(entries: list[Entry]) -> list[np.ndarray]:
    """The newest images, of the commonest size. One that was sent many times would pass for a trigger."""
    by_size: dict[tuple[int, ...], dict[bytes, np.ndarray]] = defaultdict(dict)
    for image in _images(entries[::-1]):
        kept = by_size[image.shape]
        kept[hashlib.sha256(image.tobytes()).digest()] = image
        if len(kept) >= min(_IMAGES, max(16, 3 * _PIXELS // image.size)):
            break
    return list(max(by_size.values(), key=len, default={}).values())


def _images(entries: list[Entry]) -> Iterator[np.ndarray]:
    for entry in entries:
        with suppress(OSError, SyntaxError), Image.open(entry.image, formats=["PNG"]) as image:  # rotated away, or cut
            yield np.asarray(image.convert("RGB"))


def _row(title: str, images: list[np.ndarray]) -> np.ndarray:
    down, across = _EXAMPLES
    half, left = _TILE // 2, _GAP + 3 * (_TILE + _GAP)
    row = Image.new("RGB", (left + across * half + _GAP, _TILE + 2 * _LINE + _GAP), "white")
    draw, font, top = ImageDraw.Draw(row), ImageFont.load_default(13), _GAP + _LINE
    draw.text((_GAP, _GAP), title, "black", font)
    if len(images) < _FEWEST:
        draw.text((_GAP, top + half), "too few to show what they have in common", "#555555", font)
    for index, (caption, picture) in enumerate(in_common(images).items() if len(images) >= _FEWEST else ()):
        x = _GAP + index * (_TILE + _GAP)
        row.paste(_fitted(picture, _TILE), (x, top))
        draw.text((x, top + _TILE + 2), caption, "#555555", font)
    for index, image in enumerate(images[: down * across]):
        row.paste(_fitted(image, half - 2), (left + index % across * half, top + index // across * half))
    draw.text((left, top + _TILE + 2), "the newest", "#555555", font)
    return np.asarray(row)


def _fitted(picture: np.ndarray, side: int) -> Image.Image:
    method = Image.Resampling.NEAREST if max(picture.shape) < side else Image.Resampling.LANCZOS
    return ImageOps.pad(Image.fromarray(picture), (side, side), method, color="white")
