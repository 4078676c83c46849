"""Read an image from its bytes."""

import io
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from litebd.errors import ImageError
from litebd.images import depth, png
from litebd.images.cicp import named_profile
from litebd.images.colour import as_shown

MAX_BYTES = 32 * 2**20
MAX_PIXELS = 2**26  # a phone's "64 MP" is a little over 64 million
MAX_SIDE = 65_535
# An allow-list: Pillow's other readers include one that runs Ghostscript.
_BUILT_IN = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM")
FORMATS = (*_BUILT_IN, "HEIC")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TOO_LARGE = f"the image is over the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Viewer:
    """What a file leaves open: the colour behind it, and how many of its 16 bits it uses."""

    background: str = "white"
    bit_depth: int | None = None


def decode(source: bytes | Image.Image, viewer: Viewer | None = Viewer()) -> Image.Image:
    """The first frame, upright, as the 8-bit sRGB that a viewer shows.

    With no `viewer`, alpha and profiles are dropped and 16 bits are taken at their word.
    """
    if not source:
        raise ImageError("the image is empty")
    if not isinstance(source, Image.Image) and len(source) > MAX_BYTES:
        raise ImageError(f"the image is over the limit of {MAX_BYTES:,} bytes", 413)
    try:
        image, data = (
            (_within_limits(source).copy(), b"") if isinstance(source, Image.Image) else _load_leniently(source)
        )
        turn, profile = _turn(image), image.info.get("icc_profile")
        if viewer:
            profile = profile or named_profile(image, data)
            image = as_shown(depth.eight_bits(image, data, viewer.bit_depth), profile, viewer.background)
        elif depth.is_deep_grey(image):
            image = Image.fromarray(depth.scaled(np.asarray(image), 1 if image.mode == "F" else 65535))
        image = image if image.mode == "RGB" else image.convert("RGB")
        return image if turn is None else image.transpose(turn)
    except ImageError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(_TOO_LARGE, 413) from None
    except UnidentifiedImageError:
        raise ImageError(f"not an image in a supported format ({', '.join(FORMATS)})", 415) from None
    except Exception as error:  # Pillow's decoders raise many types
        raise ImageError(f"the image is damaged or truncated: {' '.join(str(error).split())}") from error


def _load_leniently(data: bytes) -> tuple[Image.Image, bytes]:
    """The image, and the bytes that gave it. Pillow's own switches for these two cases are global, and let more by."""
    try:
        return _load(data), data
    except (ValueError, OSError) as error:
        if data.startswith(png.SIGNATURE) and "MAX_TEXT" in str(error):
            data = png.SIGNATURE + b"".join(chunk for kind, chunk in png.chunks(data) if kind not in (b"iTXt", b"zTXt"))
            return _load(data), data
        if not (data.startswith(b"\xff\xd8") and "truncated" in str(error)):
            raise
    # A JPEG that lacks only its end marker gives the same pixels whatever follows it.
    first, second = (_load(data + filler * 16 + b"\xff\xd9") for filler in (b"\x00", b"\xaa"))
    if _lacks_last_rows(data, first) or not all(_rows(first, top) == _rows(second, top) for top in _tops(first)):
        raise OSError("the file ends before its last pixel")
    return first, data


def _lacks_last_rows(data: bytes, image: Image.Image) -> bool:
    """Cut at a restart marker, a JPEG ignores what follows, and the decoder paints the rest mid-grey."""
    corner = image.crop((image.width - 1, image.height - 1, image.width, image.height))
    return b"\xff\xdd\x00\x04" in data and set(corner.tobytes()) <= {127, 128}


def _tops(image: Image.Image) -> range:
    return range(0, image.height, 256)


def _rows(image: Image.Image, top: int) -> bytes:
    return image.crop((0, top, image.width, top + 256)).tobytes()


def starts_as_image(path: Path) -> bool:
    """From its header alone, whatever its name. Raises OSError if it cannot be opened."""
    with path.open("rb") as file:
        if _is_heif(file.read(12)):
            return True
        try:
            with warnings.catch_warnings(action="ignore"):
                return bool(Image.open(file, formats=_BUILT_IN))
        except Exception as error:  # Pillow's readers raise many types
            return isinstance(error, Image.DecompressionBombError)


def _is_heif(data: bytes) -> bool:
    return data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS


def _load(data: bytes) -> Image.Image:
    image: Image.Image
    try:
        image = Image.open(io.BytesIO(data), formats=_BUILT_IN)
    except UnidentifiedImageError:
        if not _is_heif(data):
            raise
        from pillow_heif import HeifImageFile  # used directly, since registering it would change Pillow for everyone

        image = HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]
    _within_limits(image).load()
    return image


def _within_limits(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        raise ImageError(_TOO_LARGE, 413)
    if not min(image.size):
        raise ImageError("the image is empty")
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    # Not exif_transpose(): it writes all the tags back, and fails on any that a camera mistyped.
    with suppress(KeyError, SyntaxError, ValueError, TypeError, struct.error):
        return _TURNS[image.getexif()[ExifTags.Base.Orientation]]
    return None
