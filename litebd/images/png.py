"""Write PNGs that say what they are, and look at a PNG's chunks."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from PIL import Image, PngImagePlugin
from torch import Tensor

from litebd.images.tensors import to_image

# An `audit`, `sample` or `returned` image is the classifier's input, already resized and cropped.
Mark = Literal["audit", "sample", "returned", "sheet"]
SIGNATURE = b"\x89PNG\r\n\x1a\n"
_KEY = "litebd"
_MOST_CHUNKS = 100_000


def encode_png(image: Tensor | Image.Image, mark: Mark | None = None) -> bytes:
    buffer, text = io.BytesIO(), PngImagePlugin.PngInfo()
    if mark:
        text.add_text(_KEY, mark)
    (to_image(image) if isinstance(image, Tensor) else image).save(buffer, "PNG", compress_level=1, pnginfo=text)
    return buffer.getvalue()


def mark_of(path: Path) -> str | None:
    """What `encode_png` marked a file as. Anyone can forge a mark, so a server never reads one."""
    try:
        with path.open("rb") as file:
            start = file.read(128)
    except OSError:
        return None
    texts = (chunk[8:-4].partition(b"\0") for kind, chunk in chunks(start) if kind == b"tEXt")
    return next((value.decode("latin-1") for key, _, value in texts if key == _KEY.encode()), None)


def chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type, and the whole chunk. Other formats have none."""
    position = len(SIGNATURE) if data.startswith(SIGNATURE) else len(data)
    for _ in range(_MOST_CHUNKS):
        if position + 12 > len(data):
            return
        end = position + 12 + int.from_bytes(data[position : position + 4])
        yield data[position + 4 : position + 8], data[position:end]
        position = end
