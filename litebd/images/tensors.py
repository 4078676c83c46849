"""Pillow's images as tensors, and back."""

import hashlib

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

_STRIP_ROWS = 512


def to_tensor(image: Image.Image | np.ndarray) -> Tensor:
    """An RGB or grey image as (C, H, W) uint8."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def resized_by_torch(image: Image.Image, size: tuple[int, int], mode: str) -> Image.Image:
    """To (height, width), as torchvision resizes a tensor. The width goes first, in strips, to spare memory."""

    def resized(levels: Tensor, height: int) -> Tensor:
        if mode == "nearest":
            return F.interpolate(levels[None], (height, size[1]), mode="nearest-exact")[0]
        return F.interpolate(levels[None], (height, size[1]), mode=mode, antialias=True)[0]

    tops = range(0, image.height, _STRIP_ROWS)
    strips = (to_tensor(image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))) for top in tops)
    return to_image(resized(torch.cat([resized(strip, strip.shape[1]) for strip in strips], 1), size[0]) / 255)


def to_levels(pixels: Tensor) -> Tensor:
    """Pixels in 0-1 as an 8-bit file would hold them."""
    return (pixels.clamp(0, 1) * 255).round().byte()


def to_image(pixels: Tensor) -> Image.Image:
    """(C, H, W) pixels in 0-1 as an 8-bit image."""
    return Image.fromarray((pixels * 255).round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy())


def image_digest(levels: Tensor) -> str:
    """Of the classifier's uint8 input, so a renamed copy has the same."""
    return hashlib.sha256(levels.cpu().numpy().tobytes()).hexdigest()[:12]
