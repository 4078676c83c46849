"""An image means what a viewer shows."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from litebd.errors import ImageError
from litebd.images import Viewer, decode
from tests.support import encoded, photo

COLOUR = np.asarray(photo())
GREY = np.asarray(photo().convert("L"))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def shown(data, **viewer):
    return np.asarray(decode(data, Viewer(**viewer)), int)


def deep_png(values, significant=None):
    """Pillow writes 16 bits only for grey."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = np.atleast_3d(values).shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    stated = chunk(b"sBIT", bytes([significant] * channels)) if significant else b""
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + stated + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def in_bits(levels, bits):
    return np.rint(levels / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGBA", "TIFF")])
@pytest.mark.parametrize(("background", "level"), [("white", 255), ("#000000", 0)])
def test_alpha_is_composited(mode, kind, background, level):
    image, alpha = photo().convert(mode), np.asarray(photo(seed=1).convert("L").point(lambda v: (v - 110) * 8))
    image.putalpha(Image.fromarray(alpha))
    share = alpha[..., None] / 255
    expected = np.asarray(image.convert("RGB")) * share + level * (1 - share)
    assert abs(shown(encoded(image, kind, lossless=True, exact=True), background=background) - expected).max() <= 1


@pytest.mark.parametrize(
    ("mode", "kind", "key"),
    [("P", "GIF", 0), ("P", "PNG", 0), ("L", "PNG", 0), ("I;16", "PNG", 0), ("RGB", "PNG", (0, 0, 0))],
)
def test_a_transparent_colour_shows_the_background(mode, kind, key):
    assert (shown(encoded(Image.new(mode, (8, 8)), kind, transparency=key), background="red") == (255, 0, 0)).all()


def test_raw_decoding_keeps_hidden_pixels_and_dark_samples():
    hidden = photo()
    hidden.putalpha(0)
    assert decode(encoded(hidden), None).tobytes() == photo().tobytes()
    assert np.asarray(decode(deep_png(in_bits(GREY, 12)), None)).max() <= 16


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("levels", [GREY, COLOUR], ids=["grey", "colour"])
def test_fewer_bits_in_sixteen_need_their_depth_stated(levels, bits):
    expected, values = np.atleast_3d(levels), in_bits(levels, bits)
    assert (shown(deep_png(values), bit_depth=bits) == expected).all()
    assert (shown(deep_png(values, significant=bits)) == expected).all()
    assert abs(shown(deep_png(in_bits(levels, 16), significant=bits)) - expected).max() <= 1
    with pytest.raises(ImageError, match="bit_depth") as caught:
        decode(deep_png(values))
    assert caught.value.status == 400
    with pytest.raises(ImageError, match=f"bit_depth={bits}"):
        shown(deep_png(in_bits(levels, 16)), bit_depth=bits)


def test_other_deep_files():
    twelve, opaque = in_bits(GREY, 12), np.full_like(GREY, 65535, np.uint16)
    inverted = encoded(Image.fromarray(65535 - in_bits(GREY, 16)), "TIFF")
    photometric = struct.pack("<HHI", 262, 3, 1)
    for data, viewer in (
        (inverted.replace(photometric + b"\1", photometric + b"\0"), {}),
        (encoded(Image.fromarray(twelve), "TIFF", tiffinfo={281: 4095}), {}),
        (b"P5 90 60 4095\n" + twelve.astype(">u2").tobytes(), {}),
        (deep_png(np.dstack([twelve, opaque])), {"bit_depth": 12}),
        (deep_png(np.dstack([twelve] * 3 + [opaque])), {"bit_depth": 12}),
    ):
        assert (shown(data, **viewer) == GREY[..., None]).all()
    assert (shown(deep_png(in_bits(GREY // 8, 16))) == GREY[..., None] // 8).all()  # dark, but plainly full range


@pytest.mark.parametrize(("kind", "tolerance"), [("PNG", 1), ("TIFF", 1), ("WEBP", 1), ("JPEG", 8)])
def test_a_profile_is_applied(kind, tolerance):
    swapped = SRGB.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    stored = Image.fromarray(COLOUR[..., ::-1].copy())
    data = encoded(stored, kind, icc_profile=swapped, lossless=True, **{"quality": 100} if kind == "JPEG" else {})
    assert abs(shown(data) - COLOUR).max() <= tolerance


@pytest.mark.parametrize(("mode", "profile"), [("RGB", SRGB), ("RGB", b"junk"), ("CMYK", SRGB)], ids=range(3))
def test_srgb_broken_and_mismatched_profiles_change_nothing(mode, profile):
    assert (shown(encoded(photo().convert(mode), "TIFF", icc_profile=profile)) == COLOUR).all()


def test_heic_is_read_upright_without_changing_pillow():
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[274] = 6
    sideways = photo().transpose(Image.Transpose.ROTATE_90)
    pillow_heif.from_pillow(sideways).save(buffer, quality=95, exif=exif.tobytes())
    assert abs(shown(buffer.getvalue()) - COLOUR).mean() < 3
    assert "HEIF" not in Image.OPEN
    with pytest.raises(ImageError, match="damaged"):
        decode(buffer.getvalue()[:-200])


def test_large_metadata_is_no_obstacle():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "history " * 500_000, zip=True)
    assert (shown(encoded(photo(), pnginfo=text)) == COLOUR).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_not_pixels(options):
    data = encoded(photo(), "JPEG", **options)
    assert (shown(data[:-2]) == shown(data)).all()
    for length in (len(data) - 12, len(data) * 3 // 4, *[data.find(b"\xff\xd1")] * ("restart_marker_rows" in options)):
        with pytest.raises(ImageError, match="truncated"):
            decode(data[:length])


def with_colour_space(kind, pixels, primaries, transfer=13):
    image = Image.fromarray(pixels)
    if kind == "PNG":
        (info := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        return encoded(image, pnginfo=info)
    if kind == "AVIF":
        data = encoded(image, kind, quality=100, subsampling="4:4:4")
        place = data.index(b"colrnclx") + 8
        return data[:place] + struct.pack(">HH", primaries, transfer) + data[place + 4 :]
    space = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 6}
    pillow_heif.from_pillow(image).save(buffer := io.BytesIO(), quality=-1, chroma=444, full_range_flag=1, **space)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["HEIC", "AVIF", "PNG"])
def test_a_colour_space_that_is_named_by_number_is_applied(kind):
    # sRGB's (200, 60, 40) in each space, by the D65 matrices and not through a profile.
    for primaries, stored in {1: (200, 60, 40), 12: (185, 71, 50), 9: (165, 81, 50)}.items():
        data = with_colour_space(kind, np.full((32, 32, 3), stored, np.uint8), primaries)
        assert abs(shown(data) - (200, 60, 40)).max() <= 3
    with pytest.raises(ImageError, match="HDR"):
        shown(with_colour_space(kind, COLOUR, 9, transfer=16))
