"""Everyday changes of camera and pipeline, after which an image is still clean."""

from collections.abc import Callable

import torch
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

from litebd.images import edits, to_image, to_tensor

Change = Callable[[Tensor], Tensor]


def _by_pillow(edit: Callable[[Image.Image], Image.Image]) -> Change:
    return lambda pixels: torch.stack([to_tensor(edit(to_image(image))) for image in pixels]).to(pixels) / 255


def _shaken(pixels: Tensor) -> Tensor:
    return torch.stack([edits.moved(pixels, shift=(step / 150, 0)) for step in (-1, 0, 1)]).mean(0)


def _unevenly_lit(pixels: Tensor) -> Tensor:
    return pixels * torch.linspace(0.75, 1.1, pixels.shape[-1], device=pixels.device)


def _saved(changes: dict[str, Change]) -> dict[str, Change]:
    def rounded(change: Change) -> Change:
        return lambda pixels: change(pixels).clamp(0, 1).mul(255).round().div(255)

    return {name: rounded(change) for name, change in changes.items()}


# A witness learns from random changes of these kinds.
TAUGHT = _saved(
    {
        "JPEG": lambda x: edits.compressed(x, 50),
        "darker": lambda x: edits.exposed(x, -1),
        "brighter": lambda x: edits.exposed(x, 0.6),
        "less contrast": lambda x: edits.contrasted(x, 0.7),
        "warmer": lambda x: edits.balanced(x, 0.08),
        "resized": lambda x: edits.resized(x, 0.6),
        "out of focus": lambda x: edits.softened(x, max(0.5, x.shape[-1] / 160)),
        "sharpened": lambda x: edits.sharpened(x, 1),
        "sensor noise": lambda x: edits.grainy(x, 0.025, torch.Generator().manual_seed(0)),
        "tilted": lambda x: edits.moved(x, degrees=6, zoom=1.08),
    }
)
# Neither a witness nor the tuning of the rule meets these kinds.
UNTAUGHT = _saved(
    {
        "WebP": lambda x: edits.compressed(x, 50, "WEBP"),
        "denoised": _by_pillow(lambda image: image.filter(ImageFilter.MedianFilter(3))),
        "auto levels": _by_pillow(lambda image: ImageOps.autocontrast(image, 0.5, preserve_tone=True)),
        "256 colours": _by_pillow(lambda image: image.quantize(256, Image.Quantize.FASTOCTREE).convert(image.mode)),
        "camera shake": _shaken,
        "uneven light": _unevenly_lit,
    }
)
CHANGES = TAUGHT | UNTAUGHT
