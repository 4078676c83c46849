"""Show an image's colours as a viewer does: through its profile, and over a background."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image

_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_LARGEST_KEPT = 2**22  # bytes of a profile whose transform is cached


def as_shown(image: Image.Image, profile: bytes | None, background: str) -> Image.Image:
    """An 8-bit image in any mode, as opaque sRGB."""
    grey, alpha = Image.getmodebase(image.mode) == "L", None
    if image.has_transparency_data:
        image = _in_mode(image, "LA" if grey else "RGBA")
        alpha = image.getchannel("A")
    if isinstance(profile, bytes):
        mode = "L" if grey else "CMYK" if image.mode == "CMYK" else "RGB"
        if transform := (_transform if len(profile) <= _LARGEST_KEPT else _transform.__wrapped__)(profile, mode):
            image = transform.apply(_in_mode(image, mode))
    if alpha is None:
        return _in_mode(image, "RGB")
    shown = Image.new("RGB", image.size, background)
    shown.paste(image, mask=alpha)
    return shown


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> Any:
    """None for a profile that changes nothing, or that viewers ignore: a broken one, or one for other channels."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if _MODES.get(source.profile.xcolor_space) != mode:
            return None
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ValueError, ImageCms.PyCMSError:
        return None
    steps = np.arange(0, 256, 15, dtype=np.uint8)
    chart = Image.fromarray(np.stack(np.meshgrid(steps, steps, steps), -1).reshape(len(steps), -1, 3)).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if abs(change).max() > 1 else None
