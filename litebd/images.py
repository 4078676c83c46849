"""Bytes to pixels, and back."""

import io
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor
from torch.nn import functional as F

from litebd.errors import ImageError, LiteBDError

MAX_BYTES = 32 * 2**20
MAX_PIXELS = 64_000_000
MAX_SIDE = 65_535
_STRIP_ROWS = 512
# An allow-list: Pillow's other readers include one that runs Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM")
# HEIC and JPEG XL are listed so that a folder of them is reported, not skipped.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".jxl"),
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes) -> Image.Image:
    """The first frame, upright, as 8-bit RGB. Alpha is dropped, as classifiers' own libraries do."""
    if not data:
        raise ImageError("the image is empty")
    if len(data) > MAX_BYTES:
        raise ImageError(f"the image is over the limit of {MAX_BYTES:,} bytes", 413)
    too_large = ImageError(f"the image is over the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side", 413)
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height <= MAX_PIXELS and max(image.size) <= MAX_SIDE:
            image.load()
            return _to_rgb(_upright(image))
    except Image.DecompressionBombError:
        pass
    except UnidentifiedImageError:
        raise ImageError(f"not an image in a supported format ({', '.join(FORMATS)})", 415) from None
    except Exception as error:  # Pillow's decoders raise many types
        raise ImageError(f"the image is damaged or truncated: {error}") from error
    raise too_large


def _upright(image: Image.Image) -> Image.Image:
    # Not exif_transpose(): it writes all the tags back, and fails on any that a camera mistyped.
    with suppress(KeyError, SyntaxError, ValueError, TypeError, struct.error):
        return image.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white or black
        values = np.asarray(image)
        full_scale = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= full_scale):
            raise ValueError(f"its values are outside 0 to {full_scale}; save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(values * np.float32(255 / full_scale)).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_tensor(image: Image.Image | np.ndarray) -> Tensor:
    """An RGB or grey image as (C, H, W) uint8."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def resized_by_torch(image: Image.Image, size: tuple[int, int], mode: str) -> Image.Image:
    """To (height, width), as torchvision resizes a tensor. The width goes first, in strips, to spare memory."""

    def resized(levels: Tensor, height: int) -> Tensor:
        return F.interpolate(levels[None], (height, size[1]), mode=mode, antialias=True)[0]

    tops = range(0, image.height, _STRIP_ROWS)
    strips = (to_tensor(image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))) for top in tops)
    return to_image(resized(torch.cat([resized(strip, strip.shape[1]) for strip in strips], 1), size[0]) / 255)


def to_image(pixels: Tensor) -> Image.Image:
    """(C, H, W) pixels in 0-1 as an 8-bit image."""
    return Image.fromarray((pixels * 255).round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy())


def encode_png(image: Tensor | Image.Image) -> bytes:
    buffer = io.BytesIO()
    (to_image(image) if isinstance(image, Tensor) else image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images below the folders named, sorted and without hidden files."""
    found = []
    for path in paths:
        if not path.exists():
            raise LiteBDError(f"{path} does not exist")
        if not path.is_dir():
            found.append(path)
        elif images := _images_below(path):
            found += images
        else:
            raise LiteBDError(f"{path} holds no images")
    return found


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def _images_below(folder: Path) -> list[Path]:
    images = []
    for path in sorted(path for path in folder.iterdir() if not is_hidden(path)):
        if path.is_dir():
            images += _images_below(path)
        elif path.suffix.lower() in _SUFFIXES:
            images.append(path)
    return images
