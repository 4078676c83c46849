"""Random damage of broad kinds, from which the witness learns what to see through and what does not belong.

Each kind maps one (1, C, H, W) image in 0-1 to another, unclamped.
"""

import math
import random

import torch
from torch import Tensor
from torch.nn import functional as F


class Damage:
    """Repeatable for a seed, and leaves the global generators alone. It works on the CPU."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._generator = torch.Generator().manual_seed(seed)
        self._kinds = (
            *(self._region, self._region, self._overlay, self._overlay, self._ghost, self._waves),
            *(self._noise, self._curves, self._strokes, self._shading, self._coarse, self._warp),
            *(self._blots, self._blots, self._streak),
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        """One kind for each of (N, C, H, W) images."""
        self._others = pixels
        damaged = torch.cat([self._random.choice(self._kinds)(image[None]) for image in pixels])
        return (damaged.clamp(0, 1) * 255).round() / 255

    def _between(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return float(low * (high / low) ** self._random.random())

    def _field(self, like: Tensor, cells: float, grey: bool = False, mode: str = "bicubic") -> Tensor:
        shape = 1, 1 if grey else like.shape[1], round(cells), round(cells)
        field: Tensor = F.interpolate(torch.rand(shape, generator=self._generator), like.shape[-2:], mode=mode)
        return field

    def _axes(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return torch.linspace(0, 1, like.shape[-2])[:, None], torch.linspace(0, 1, like.shape[-1])

    def _picture(self, like: Tensor) -> Tensor:
        """Something with edges at many sizes: blocks, blots or clouds."""
        cells, grey = self._between(4, 48), self._random.random() < 0.35
        match self._random.randrange(3):
            case 0:
                blocks = self._field(like, cells, grey, "nearest")
                return blocks.round() if self._random.random() < 0.6 else blocks
            case 1:
                blots = (self._field(like, cells, grey=True) > 0.5).float()
                return torch.lerp(self._field(like, 2, grey), self._field(like, 3, grey).round(), blots)
        clouds = sum((self._field(like, 3 * 2**level, grey or level > 1) - 0.5) * 0.7**level for level in range(5))
        return torch.as_tensor(clouds + 0.5).clamp(0, 1)

    def _region(self, image: Tensor) -> Tensor:
        reach, power = self._between(0.035, 0.15), self._random.choice((2, 20))
        y, x = ((axis - self._random.uniform(reach, 1 - reach)).abs() / reach for axis in self._axes(image))
        inside = y**power + x**power < 1
        return torch.where(inside, self._picture(image), image)

    def _blots(self, image: Tensor) -> Tensor:
        """A few soft spots or rings of one colour, which may pass for dirt or light."""
        (y, x), count, ring = self._axes(image), self._random.choice((1, 1, 2, 6)), self._random.random() < 0.25
        for _ in range(count):
            reach = self._between(0.03, 0.1) / count**0.5
            radii = torch.hypot(y - self._random.uniform(0.1, 0.9), x - self._random.uniform(0.1, 0.9)) / reach
            cover = (1.5 - 5 * (radii - 1).abs() if ring else 3 - 3 * radii).clamp(0, 1)
            image = torch.lerp(image, self._shade(image), cover * self._between(0.5, 1))
        return image

    def _streak(self, image: Tensor) -> Tensor:
        """One curve across part of the image, from a scratch to a broad shadow."""
        (y, x), radius, angle = self._axes(image), self._between(0.25, 3), self._random.uniform(0, 2 * math.pi)
        y, x = y - self._random.uniform(0.25, 0.75), x - self._random.uniform(0.25, 0.75)
        off = (torch.hypot(y - radius * math.sin(angle), x - radius * math.cos(angle)) - radius).abs()
        width = self._between(0.006, 0.08)
        cover = (1.5 - 1.5 * off / width).clamp(0, 1) * (torch.hypot(y, x) < self._between(0.25, 1))
        return torch.lerp(image, self._shade(image), cover * min(1, self._between(0.06, 0.12) / width**0.5))

    def _shade(self, like: Tensor) -> Tensor:
        """Near black, near white, or any colour."""
        colour = self._field(like, 1)
        return self._random.choice((0.2 * colour, 1 - 0.2 * colour, colour))

    def _overlay(self, image: Tensor) -> Tensor:
        return torch.lerp(image, self._picture(image).expand_as(image), self._between(0.08, 0.25))

    def _ghost(self, image: Tensor) -> Tensor:
        """Another of the images, turned over so that it shows no class, and recoloured."""
        other = self._others[self._random.randrange(len(self._others))].flip(-2).roll(1, 0)
        other = torch.lerp(other.roll(other.shape[-1] // 3, -1)[None], self._field(image, 3), 0.3)
        return torch.lerp(image, other, self._between(0.15, 0.35))

    def _waves(self, image: Tensor) -> Tensor:
        y, x = self._axes(image)
        angle = self._random.choice((0, math.pi / 2, self._random.uniform(0, math.pi)))
        cycles = self._between(3, image.shape[-1] / 2)
        wave = torch.sin(2 * math.pi * (cycles * (x * math.cos(angle) + y * math.sin(angle)) + self._random.random()))
        tint = 1 if self._random.random() < 0.6 else 2 * self._field(image, 1).round() - 1
        return image + self._between(0.06, 0.3) / math.sqrt(cycles / 2) * wave * tint

    def _noise(self, image: Tensor) -> Tensor:
        grain = self._field(image, image.shape[-1] / self._between(1, 3), self._random.random() < 0.3) - 0.5
        return image + self._between(0.04, 0.2) * grain

    def _curves(self, image: Tensor) -> Tensor:
        gamma, gain, lift = (self._field(image, 1) for _ in range(3))
        return image ** (2 ** (gamma - 0.5)) * (0.65 + 0.4 * gain) + 0.22 * lift

    def _strokes(self, image: Tensor) -> Tensor:
        """The contour lines of a random field."""
        field = self._field(image, self._between(2, 12), grey=True)
        lines = (field - 0.5).abs() < torch.hypot(*torch.gradient(field, dim=(-2, -1))) * self._between(0.4, 1.2)
        return torch.lerp(image, self._field(image, 1).round(), lines * self._between(0.25, 1))

    def _shading(self, image: Tensor) -> Tensor:
        glow = self._field(image, self._between(2, 5), self._random.random() < 0.4) - 0.5
        return image + self._between(0.25, 0.6) * glow

    def _coarse(self, image: Tensor) -> Tensor:
        """Fewer levels or fewer pixels."""
        if self._random.random() < 0.5:
            levels = self._random.randint(4, 12)
            return (image * levels).round() / levels
        small = F.interpolate(image, scale_factor=1 / self._between(2, 4), mode="area")
        large: Tensor = F.interpolate(small, image.shape[-2:], mode=self._random.choice(("nearest", "bilinear")))
        return large

    def _warp(self, image: Tensor) -> Tensor:
        cells = self._between(6, image.shape[-1] / 2)
        flow = torch.cat([self._field(image, cells, grey=True) - 0.5 for _ in range(2)], 1).permute(0, 2, 3, 1)
        still = F.affine_grid(torch.eye(2, 3)[None], list(image.shape), align_corners=False)
        return F.grid_sample(image, still + flow * 0.25 / math.sqrt(cells), padding_mode="border", align_corners=False)
