"""Bring images of more than 8 bits a sample down to 8."""

import io
import re
from itertools import takewhile
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin

from litebd.errors import ImageError
from litebd.images.png import chunks

_FULL = 2**16 - 1
_DOUBTFUL = 2**14  # cameras and scanners put up to 14 bits in a 16-bit file, unscaled
_MAX_SAMPLE_VALUE = 281


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def scaled(values: np.ndarray, full_scale: int) -> np.ndarray:
    """Pillow's own conversion would clip these to white or black."""
    if not (values.min() >= 0 and values.max() <= full_scale):
        raise ImageError(f"the image has values outside 0 to {full_scale}; save it with 8 or 16 bits")
    levels = np.multiply(values, np.float32(255 / full_scale), dtype=np.float32)
    rounded: np.ndarray = np.rint(levels, out=levels).astype(np.uint8)
    return rounded


def eight_bits(image: Image.Image, data: bytes, bit_depth: int | None) -> Image.Image:
    """`image` was loaded from `data`. The depth that the file states comes before `bit_depth`."""
    if is_deep_grey(image):
        return _grey(image, data, bit_depth)
    if image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF"):
        return _colour(image, data, bit_depth)
    return image


def _grey(image: Image.Image, data: bytes, bit_depth: int | None) -> Image.Image:
    values = np.asarray(image)
    levels = scaled(values, 1 if image.mode == "F" else _full_scale(values, image, data, bit_depth))
    if getattr(image, "tag_v2", {}).get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:  # white is zero
        levels = 255 - levels
    result = Image.fromarray(levels)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(values != image.info["transparency"]))
    return result


def _colour(image: Image.Image, data: bytes, bit_depth: int | None) -> Image.Image:
    """Pillow keeps each sample's high byte, which is enough only where the file uses its whole range."""
    if image.format == "PNG" and data[24] != 16:
        return image
    again: Any = Image.open(io.BytesIO(data), formats=[str(image.format)])
    layout = again.tile[0].args if isinstance(again.tile[0].args, str) else again.tile[0].args[0]
    if not (match := re.fullmatch(r"(\w+);16([BLN])", layout)):
        return image
    high = np.asarray(image)[..., :3]
    if bit_depth in (None, 16) and high.max() >= _DOUBTFUL // 256:
        return image
    # The opposite byte order gives the low bytes. Grey with alpha has none, but its four bytes can be read as they are.
    other, low = (f"{match[1]};16{'L' if match[2] == 'B' else 'B'}", [0, 1, 2]) if match[1] != "LA" else ("RGBA", [1])
    again.tile = [t._replace(args=other if isinstance(t.args, str) else (other, *t.args[1:])) for t in again.tile]
    values = high.astype(np.uint16) << 8
    values |= np.asarray(again)[..., low]
    full_scale = _full_scale(values, image, data, bit_depth)
    bands = [Image.fromarray(scaled(values[..., band], full_scale)) for band in range(3)]
    return Image.merge(image.mode, bands + ([image.getchannel("A")] if image.mode == "RGBA" else []))


def _full_scale(values: np.ndarray, image: Image.Image, data: bytes, bit_depth: int | None) -> int:
    brightest = int(values.max())
    if stated := _stated_scale(image, data):
        return stated if brightest <= stated else _FULL  # PNG asks for samples to be stretched; not all writers do
    if bit_depth and brightest >= 2**bit_depth:
        raise ImageError(f"the image has values up to {brightest}, more than the setting bit_depth={bit_depth} allows")
    if not bit_depth and brightest < _DOUBTFUL and (values % 257).any():  # 8-bit levels, stretched, leave no doubt
        raise ImageError(
            f"the image has 16 bits a sample but no value over {brightest}, and does not say how many it uses; "
            "state that with the archive's bit_depth setting, or save it with 8 bits"
        )
    return int(2**bit_depth - 1) if bit_depth else _FULL


def _stated_scale(image: Image.Image, data: bytes) -> int | None:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if (bits := image.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0]) < 16:
            return int(2**bits - 1)
        return int(np.max(image.tag_v2.get(_MAX_SAMPLE_VALUE, 0))) or None
    if image.format == "PPM":  # Pillow has stretched it, unless its header claims the whole range
        return None if re.search(rb"\s65535\s", data[:1024]) else _FULL
    header = takewhile(lambda chunk: chunk[0] != b"IDAT", chunks(data))
    return next((2 ** min(chunk[8], 16) - 1 for kind, chunk in header if kind == b"sBIT"), None)
