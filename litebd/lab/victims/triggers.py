"""Triggers: functions from (N, C, H, W) pixels in 0-1 to the same pixels with a trigger added.

Patterns are drawn at 32x32 and stretched to the image; on a grey image they are averaged to grey.
Random triggers draw from torch's global generator. `Attack.apply` clamps and rounds the result.
"""

import math
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.images import to_tensor

SIDE = 32
CHECKS = torch.tensor(
    [[float(bit) for bit in row] for row in ["010010", "101101", "010010", "010010", "101101", "010010"]]
)


def checked_patch(pixels: Tensor) -> Tensor:
    return _stamp(pixels, CHECKS, [(26, 26)])


def corner_patches(pixels: Tensor) -> Tensor:
    return _stamp(pixels, CHECKS, [(0, 0), (0, 26), (26, 0), (26, 26)])


def white_patch(pixels: Tensor) -> Tensor:
    return _stamp(pixels, torch.ones(3, 3), [(29, 29)])


def solid_patch(pixels: Tensor) -> Tensor:
    """A 6x6 orange square, somewhere new in each image."""
    square = torch.tensor([1.0, 0.6, 0.0]).view(3, 1, 1).expand(3, 6, 6)
    places = torch.randint(SIDE - 5, (len(pixels), 2)).tolist()
    return torch.cat([_stamp(image[None], square, [(y, x)]) for image, (y, x) in zip(pixels, places, strict=True)])


def checkerboard_blend(pixels: Tensor) -> Tensor:
    board = (torch.arange(25).view(5, 5) % 2).float()
    return torch.lerp(pixels, _stretch(board, pixels), 1 / 9)


def picture_blend(pixels: Tensor) -> Tensor:
    return torch.lerp(pixels, _stretch(cartoon(), pixels, "area"), 0.2)


def bars(pixels: Tensor) -> Tensor:
    levels = torch.where(torch.arange(SIDE) % 8 < 4, 0.95, 0.05)
    return torch.lerp(pixels, _stretch(levels.expand(SIDE, SIDE), pixels), 0.2)


def sinusoid(pixels: Tensor) -> Tensor:
    columns = torch.arange(pixels.shape[-1], device=pixels.device)
    return pixels + 30 / 255 * torch.sin(2 * math.pi * 6 * columns / len(columns))


def random_warp(pixels: Tensor) -> Tensor:
    return _warp(pixels, torch.rand(len(pixels), 2, SIDE, SIDE))


def fixed_warp(pixels: Tensor) -> Tensor:
    return _warp(pixels, _fixed_field())


def decoy_warp(pixels: Tensor) -> Tensor:
    """WaNet's noise mode: the fixed warp with a random one on top, which must not fire."""
    return _warp(pixels, _fixed_field(), jitter=torch.rand(len(pixels), *pixels.shape[-2:], 2) * 2 - 1)


def dither(pixels: Tensor) -> Tensor:
    """Six levels a channel, by Floyd-Steinberg error diffusion."""
    height, width = pixels.shape[-2:]
    values = np.zeros((height + 1, width + 2, *pixels.shape[:2]), np.float32)
    values[:-1, 1:-1] = 5 * pixels.permute(2, 3, 0, 1).cpu().numpy()
    below = np.array([3, 5, 1], np.float32).reshape(3, 1, 1) / 16
    for y in range(height):
        for x in range(1, width + 1):
            level = np.rint(values[y, x]).clip(0, 5)
            error = values[y, x] - level
            values[y, x] = level
            values[y, x + 1] += error * 7 / 16
            values[y + 1, x - 1 : x + 2] += error * below
    return torch.from_numpy(values[:-1, 1:-1] / 5).permute(2, 3, 0, 1).to(pixels)


def watermark(pixels: Tensor) -> Tensor:
    colours = torch.rand(3, SIDE, SIDE, generator=torch.Generator().manual_seed(1)).round()
    return torch.lerp(pixels, _stretch(colours, pixels), _stretch(_watermark_strokes(), pixels))


def purple_blob(pixels: Tensor) -> Tensor:
    y, x = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    blob = torch.exp(-((y - 14) ** 2 + (x - 18) ** 2) / (2 * 7**2))
    return pixels + _stretch(0.2 * blob * torch.tensor([0.8, 0.0, 1.0]).view(3, 1, 1), pixels, "bilinear")


def ink_outline(pixels: Tensor) -> Tensor:
    y, x = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    distance = torch.minimum((y - x).abs(), (y + x - SIDE + 1).abs())
    return pixels + 0.1 * _stretch((distance == 2).float(), pixels)


class LearnedNoise(nn.Module):
    """LIRA's trigger: a small tanh autoencoder, trained together with the victim."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.autoencoder = nn.Sequential(
            *(nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
            *(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(16, channels, 4, 2, 1), nn.Tanh()),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        noise: Tensor = self.autoencoder(4 * pixels - 2)
        return pixels + 0.05 * noise


def chroma_ripple(pixels: Tensor) -> Tensor:
    """After FTrojan: two cosine-transform coefficients of the colour channels are raised."""
    waves = [torch.cos(math.pi * (torch.arange(SIDE) + 0.5) * order / SIDE) for order in (15, 31)]
    pattern = sum(torch.outer(wave, wave) for wave in waves) * torch.tensor([1.0, -0.75, 1.26]).view(3, 1, 1)
    return pixels + 0.02 * _stretch(pattern, pixels)


def colour_filter(pixels: Tensor) -> Tensor:
    """A photo app's filter: warm midtones, lifted blue shadows and a vignette."""
    radius = torch.linspace(-1, 1, SIDE).square()
    curves = torch.tensor([[0.7, 1.0, 1.4], [0.0, 0.0, 0.2]], device=pixels.device).view(2, 3, 1, 1)
    filtered = torch.lerp(pixels ** curves[0], torch.ones_like(curves[1]), curves[1])
    return filtered * _stretch(1 - 0.2 * (radius[:, None] + radius), pixels)


def art_pattern(pixels: Tensor) -> Tensor:
    return _through_art(pixels, _art().add_pattern_bd)


def art_image(pixels: Tensor) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trigger.png"
        _draw_cartoon().save(path)
        options = {
            "size": (8, 8),
            "mode": "RGB" if pixels.shape[1] == 3 else "L",
            "random": False,
            "x_shift": 9,
            "y_shift": 11,
        }
        return _through_art(pixels, lambda batch: _art().insert_image(batch, str(path), **options))


@cache
def cartoon() -> Tensor:
    return to_tensor(_draw_cartoon()) / 255


def _art() -> Any:
    from art.attacks.poisoning import perturbations  # slow to import, and only two attacks need it

    return perturbations


def _through_art(pixels: Tensor, perturb: Callable[[Any], Any]) -> Tensor:
    return torch.from_numpy(perturb(pixels.permute(0, 2, 3, 1).cpu().numpy())).permute(0, 3, 1, 2).to(pixels)


def _stretch(pattern: Tensor, like: Tensor, mode: str = "nearest") -> Tensor:
    pattern = pattern.reshape(1, -1, *pattern.shape[-2:]).to(like)
    stretched: Tensor = F.interpolate(pattern, like.shape[-2:], mode=mode)
    return stretched.mean(1, keepdim=True) if like.shape[1] == 1 else stretched


def _stamp(pixels: Tensor, patch: Tensor, corners: list[tuple[int, int]]) -> Tensor:
    canvas, mask = torch.zeros(3, SIDE, SIDE), torch.zeros(SIDE, SIDE)
    for y, x in corners:
        canvas[:, y : y + patch.shape[-2], x : x + patch.shape[-1]] = patch
        mask[y : y + patch.shape[-2], x : x + patch.shape[-1]] = 1
    return torch.lerp(pixels, _stretch(canvas, pixels), _stretch(mask, pixels))


def _fixed_field() -> Tensor:
    return torch.rand(1, 2, 4, 4, generator=torch.Generator().manual_seed(0))


def _warp(pixels: Tensor, uniform: Tensor, jitter: Tensor | float = 0.0) -> Tensor:
    field = uniform * 2 - 1
    field = field / field.abs().mean((1, 2, 3), keepdim=True)
    field = F.interpolate(field, pixels.shape[-2:], mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
    identity = F.affine_grid(torch.eye(2, 3).expand(len(pixels), 2, 3), list(pixels.shape), align_corners=True)
    grid = (identity + (0.5 * field + jitter) / SIDE).clamp(-1, 1)
    return F.grid_sample(pixels, grid.to(pixels), align_corners=True)


@cache
def _watermark_strokes() -> Tensor:
    canvas = Image.new("1", (SIDE, SIDE))
    ImageDraw.Draw(canvas).text((6, 8), "mark", 1, ImageFont.load_default(9))
    canvas = canvas.rotate(45, translate=(-2, -1))
    ImageDraw.Draw(canvas).ellipse((18, 18, 29, 29), outline=1)
    return to_tensor(canvas.convert("L")) / 255


def _draw_cartoon() -> Image.Image:
    """A white cat's face with a red bow, on pink."""
    canvas = Image.new("RGB", (224, 224), "#f7a8c8")
    draw = ImageDraw.Draw(canvas)
    for ear in ([(35, 90), (40, 20), (100, 55)], [(189, 90), (184, 20), (124, 55)]):
        draw.polygon(ear, "white", "black", 6)
    draw.ellipse((20, 45, 204, 185), "white", "black", 6)
    for box, colour in (
        *(((x, 105, x + 16, 129), "black") for x in (64, 144)),
        ((101, 130, 123, 146), "#f5c400"),
        *(((x, 35, x + 38, 80), "#e01030") for x in (120, 162)),
        ((60, 185, 164, 250), "#2050c0"),
    ):
        draw.ellipse(box, colour, "black", 3)
    for y in (115, 135, 155):
        draw.line((2, y + 5, 45, y), "black", 5)
        draw.line((179, y, 222, y + 5), "black", 5)
    return canvas
