"""What cameras and pipelines do to pictures. Each maps (N, C, H, W) pixels in 0-1 to the same, unclamped."""

import io
import math

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from litebd.images.tensors import to_image, to_tensor


def exposed(pixels: Tensor, stops: float) -> Tensor:
    return pixels * 2 ** (stops / 2.2)


def contrasted(pixels: Tensor, factor: float) -> Tensor:
    return torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, factor)


def saturated(pixels: Tensor, factor: float) -> Tensor:
    return torch.lerp(pixels.mean(1, keepdim=True), pixels, factor)


def balanced(pixels: Tensor, warmth: float, green: float = 0.0) -> Tensor:
    """Another white balance. A grey image has none."""
    gains = pixels.new_tensor([1 + warmth, 1 + green, 1 - warmth]).view(3, 1, 1)
    return pixels * gains if pixels.shape[1] == 3 else pixels


def resized(pixels: Tensor, scale: float, mode: str = "bilinear") -> Tensor:
    """To that scale, and back."""
    size = [max(1, round(side * scale)) for side in pixels.shape[-2:]]
    other = F.interpolate(pixels, size, mode=mode, antialias=mode != "nearest")
    back: Tensor = F.interpolate(other, pixels.shape[-2:], mode="bilinear", antialias=True)
    return back


def softened(pixels: Tensor, sigma: float) -> Tensor:
    reach = math.ceil(2 * sigma)
    weights = (-torch.arange(-reach, reach + 1).square() / (2 * sigma**2)).softmax(0).tolist()
    pixels = F.pad(pixels, [reach] * 4, mode="replicate")
    for axis in (-2, -1):
        length = pixels.shape[axis] - 2 * reach
        pixels = torch.stack([w * pixels.narrow(axis, start, length) for start, w in enumerate(weights)]).sum(0)
    return pixels


def sharpened(pixels: Tensor, amount: float) -> Tensor:
    return torch.lerp(softened(pixels, 1), pixels, 1 + amount)


def grainy(pixels: Tensor, deviation: float, generator: torch.Generator, grey: bool = False) -> Tensor:
    shape = (pixels[:, :1] if grey else pixels).shape
    return pixels + deviation * torch.randn(shape, generator=generator, device="cpu").to(pixels)


def moved(pixels: Tensor, degrees: float = 0, zoom: float = 1, shift: tuple[float, float] = (0, 0)) -> Tensor:
    """`shift` is in shares of the side. What comes into view mirrors the border."""
    cos, sin = (turn(math.radians(degrees)) / zoom for turn in (math.cos, math.sin))
    aspect = pixels.shape[-2] / pixels.shape[-1]
    view = pixels.new_tensor([[[cos, -sin * aspect, 2 * shift[0]], [sin / aspect, cos, 2 * shift[1]]]])
    grid = F.affine_grid(view.expand(len(pixels), 2, 3), list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)


def compressed(pixels: Tensor, quality: int, kind: str = "JPEG") -> Tensor:
    images = []
    for image in pixels.clamp(0, 1):
        (picture := to_image(image)).save(saved := io.BytesIO(), kind, quality=quality)
        images.append(to_tensor(Image.open(saved).convert(picture.mode)))
    return torch.stack(images).to(pixels) / 255
