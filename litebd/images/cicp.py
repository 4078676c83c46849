"""Colour spaces that a file names by ITU-T H.273's numbers, in place of a profile: `nclx` in HEIF, `cICP` in PNG."""

import struct
from functools import cache
from itertools import takewhile

from PIL import Image

from litebd.errors import ImageError
from litebd.images.png import chunks

# The red, green and blue of the wide gamuts as XYZ, adapted to D50 as ICC asks. The others are close to sRGB's.
_PRIMARIES = {
    9: ((0.67348, 0.27904, -0.00193), (0.16566, 0.67534, 0.02998), (0.12505, 0.04561, 0.79684)),  # BT.2020
    12: ((0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)),  # Display P3
}
_HIGH_RANGE = {16: "PQ", 18: "HLG"}  # transfer curves


def named_profile(image: Image.Image, data: bytes) -> bytes | None:
    """An ICC profile for the space that `image`, loaded from `data`, names."""
    primaries, transfer = _numbers(image, data)
    if transfer in _HIGH_RANGE:
        raise ImageError(
            f"the image is HDR ({_HIGH_RANGE[transfer]}), which viewers show variously; save it as SDR", 415
        )
    return _profile(primaries) if primaries in _PRIMARIES else None


def _numbers(image: Image.Image, data: bytes) -> tuple[int, ...]:
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    # Pillow does not pass on an AVIF's. The main picture's comes before a gain map's, and both before the pixels.
    if image.format == "AVIF" and (place := data.find(b"colrnclx", 0, data.find(b"mdat"))) > 0:
        return struct.unpack_from(">HH", data, place + 8)
    header = takewhile(lambda chunk: chunk[0] != b"IDAT", chunks(data))
    return next((tuple(chunk[8:10]) for kind, chunk in header if kind == b"cICP"), (1, 13))


@cache
def _profile(primaries: int) -> bytes:
    """sRGB's, with other primaries."""
    from PIL import ImageCms

    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, values in zip((b"rXYZ", b"gXYZ", b"bXYZ"), _PRIMARIES[primaries], strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 2**16) for value in values))
    return bytes(profile)
