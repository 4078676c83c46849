import contextlib
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from litebd.errors import ImageError
from litebd.images import MAX_BYTES, decode, encode_png, to_tensor
from tests.support import encoded, photo, scenes

UNDO = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.mark.parametrize(
    ("mode", "kind"),
    [(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGBA")]
    + [("RGB", kind) for kind in ("WEBP", "TIFF", "BMP", "PPM")]
    + [("CMYK", "TIFF"), ("P", "GIF")],
)
def test_lossless_files_equal_their_rgb_copy(mode, kind):
    image = photo().convert(mode)
    assert decode(encoded(image, kind, lossless=True)).tobytes() == image.convert("RGB").tobytes()


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "AVIF"), ("CMYK", "JPEG"), ("RGB", "JPEG")])
def test_lossy_files_are_close(mode, kind):
    difference = np.asarray(decode(encoded(photo().convert(mode), kind, quality=95)), float) - np.asarray(photo())
    assert abs(difference).mean() < 3


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    grey = photo().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert decode(encoded(deep, kind)).tobytes() == grey.convert("RGB").tobytes()


def test_floats_of_unknown_range_are_refused():
    with pytest.raises(ImageError, match="outside 0 to 1"):
        decode(encoded(photo().convert("F"), "TIFF"))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", UNDO)
def test_every_orientation_comes_out_upright(orientation, kind):
    exif = Image.Exif()
    exif[274] = orientation
    stored = encoded(photo().transpose(UNDO[orientation]), kind, exif=exif, lossless=True)
    assert decode(stored).tobytes() == photo().tobytes()


@pytest.mark.filterwarnings("ignore")
def test_a_mistyped_tag_does_not_stop_the_turn():
    entries = struct.pack(">HHI4s", 274, 3, 1, b"\0\6\0\0") + struct.pack(">HHI4s", 282, 2, 3, b"72\0\0")
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\2" + entries + bytes(4)
    assert decode(encoded(photo((90, 60)), "JPEG", exif=exif)).size == (60, 90)


def header_only_png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


def test_a_phones_64_megapixels_are_within_the_limit():
    with pytest.raises(ImageError, match="truncated"):
        decode(header_only_png(9248, 6936))


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"", 400, "empty"),
        (b"hello", 415, "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", 415, "not an image"),
        (encoded(photo())[:900], 400, "truncated"),
        (encoded(photo(), "JPEG")[:900], 400, "truncated"),
        (header_only_png(9000, 9000), 413, "pixels"),
        (header_only_png(90000, 90000), 413, "pixels"),
        (header_only_png(70000, 1), 413, "a side"),
        (bytes(MAX_BYTES + 1), 413, "bytes"),
    ],
    ids=range(9),
)
def test_refusals_name_the_cause(data, status, cause):
    with pytest.raises(ImageError, match=cause) as caught:
        decode(data)
    assert caught.value.status == status


@given(st.sampled_from(["PNG", "JPEG", "GIF", "TIFF", "WEBP", "BMP"]), st.integers(0, 300), st.binary(max_size=6))
@pytest.mark.filterwarnings("ignore")
def test_damaged_files_decode_or_are_refused(kind, position, junk):
    data = encoded(photo((30, 20)), kind)
    with contextlib.suppress(ImageError):
        assert decode(data[:position] + junk + data[position + len(junk) :]).mode == "RGB"


def test_png_round_trip():
    pixels = scenes(1)[0]
    assert (to_tensor(decode(encode_png(pixels))) / 255).equal(pixels)
