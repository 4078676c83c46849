"""Random tampering with whole pictures, from which the repairer learns.

Warps, blurs, fewer levels, compression and shifted channels are left out, so results on them are for unseen families.
Pixels are (N, 3, S, S) in 0-1, and the draws come from torch's global generator.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.probes.repairer import KINDS, SIDE
from litebd.images import to_tensor
from litebd.lab.training.corruptions import axes, chance, colour, field, uniform, vary_scene
from litebd.lab.training.drawings import Artist

_SHARES = {"none": 0.28, "region": 0.2, "overlay": 0.22, "waves": 0.09, "strokes": 0.07, "tint": 0.14}
_DRAWN = 0.06  # of the scenes are drawings or screens, which are no damage


@dataclass(frozen=True)
class Tampered:
    pixels: Tensor
    added: Tensor  # all but a foreign region
    region: Tensor  # (N, 1, S, S)
    kinds: Tensor  # 0 for none, or a place in KINDS counted from 1


class Tamperer:
    def __init__(self, photos: Sequence[Image.Image], pictures: int) -> None:
        artist = Artist(0, photos)
        self._stickers = torch.stack([to_tensor(artist.sticker(40)) for _ in range(pictures)])
        self._overlays = torch.stack([to_tensor(artist.overlay(2 * SIDE).reduce(2)) for _ in range(pictures)])
        drawn = [draw(2 * SIDE).reduce(2) for _ in range(pictures // 8 + 1) for draw in (artist.screen, artist.poster)]
        self._drawn = torch.stack(list(map(to_tensor, drawn)))

    def __call__(self, photos: Tensor) -> Tampered:
        clean = torch.where(chance(photos, _DRAWN), _some(self._drawn, photos), vary_scene(photos, recoloured=0.02))
        clean = torch.where(chance(clean, 0.18), clean.mean(1, keepdim=True), clean)
        clean = (clean + chance(clean, 0.15) * uniform(clean, 0, 0.035) * torch.randn_like(clean)).clamp(0, 1)
        kinds = torch.tensor([_SHARES[kind] for kind in ("none", *KINDS)]).multinomial(len(clean), replacement=True)
        pixels, region = clean.clone(), torch.zeros_like(clean[:, :1])
        for kind, damage in {"overlay": self._overlay, "waves": _waves, "strokes": _strokes, "tint": _tint}.items():
            if (chosen := kinds == KINDS.index(kind) + 1).any():
                pixels[chosen] = damage(clean[chosen]).clamp(0, 1)
        added = pixels - clean
        if (chosen := kinds == KINDS.index("region") + 1).any():
            pixels[chosen], region[chosen] = self._stuck_on(clean[chosen])
        visible = (pixels - clean).square().mean((1, 2, 3)).sqrt() > 1.5 / 255
        return Tampered((pixels * 255).round() / 255, added, region * visible.view(-1, 1, 1, 1), kinds * visible)

    def _stuck_on(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        size = _log_uniform(pixels, 0.045, 0.3) * _log_uniform(pixels, 0.8, 1.25, 2) ** chance(pixels, 0.4)
        centre = uniform(pixels, -1.3, 1.3, 2).clamp(-1, 1) * (1 - size - uniform(pixels, 0, 0.08))
        placement = torch.cat([torch.eye(2) / size[..., 0], -centre[..., 0] / size[..., 0]], 2)
        grid = F.affine_grid(placement, [len(pixels), 4, 2 * SIDE, 2 * SIDE], align_corners=False)
        stickers = _some(self._stickers, pixels)
        stickers[:, :3] *= stickers[:, 3:]
        layer = F.avg_pool2d(F.grid_sample(stickers, grid, align_corners=False), 2)
        opacity = uniform(pixels, 0.5, 4).clamp(max=1)
        return pixels + opacity * (layer[:, :3] - layer[:, 3:] * pixels), (layer[:, 3:] > 0.2).float()

    def _overlay(self, pixels: Tensor) -> Tensor:
        picture = _some(self._overlays, pixels)
        picture = torch.where(chance(pixels, 0.5), picture.flip(-1).roll(1, 1), picture)
        grain = field(pixels, int(torch.randint(SIDE // 4, SIDE, ())), "bilinear")
        return torch.lerp(pixels, torch.where(chance(pixels, 0.12), grain, picture), _log_uniform(pixels, 0.08, 0.3))


def _some(bank: Tensor, like: Tensor) -> Tensor:
    return bank[torch.randint(len(bank), (len(like),))] / 255


def _log_uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return uniform(like, math.log(low), math.log(high), channels).exp()


def _phase(pixels: Tensor, fewest: float, most: float) -> Tensor:
    """In cycles, along straight lines or about a point."""
    y, x = (axis / SIDE - uniform(pixels, 0.3, 0.7) for axis in axes(pixels))
    angle = torch.where(chance(pixels, 0.65), chance(pixels, 0.5) * math.pi / 2, uniform(pixels, 0, math.pi))
    distance = torch.where(chance(pixels, 0.15), torch.hypot(y, x), x * angle.cos() + y * angle.sin())
    return distance * _log_uniform(pixels, fewest, most) + uniform(pixels, 0, 1)


def _waves(pixels: Tensor) -> Tensor:
    wave = torch.sin(2 * math.pi * _phase(pixels, 3.5, 30))
    wave = torch.where(chance(pixels, 0.15), wave * torch.sin(2 * math.pi * _phase(pixels, 3.5, 30)), wave)
    wave = torch.where(chance(pixels, 0.2), (4 * wave).tanh(), wave)
    return pixels + _log_uniform(pixels, 0.025, 0.13) * wave * torch.where(
        chance(pixels, 0.8), 1, 2 * colour(pixels) - 1
    )


def _strokes(pixels: Tensor) -> Tensor:
    """Ruled lines, dashes or spots, across the picture."""
    first, second = ((torch.cos(2 * math.pi * _phase(pixels, 2, 16)) - 1) * uniform(pixels, 1, 8) + 1 for _ in range(2))
    lines = torch.where(chance(pixels, 0.5), first.maximum(second), first.minimum(second)).clamp(0, 1)
    gaps = chance(pixels, 0.4) & (field(pixels, 10, "bilinear", 1) < 0.55)
    return torch.lerp(pixels, colour(pixels), lines * ~gaps * _log_uniform(pixels, 0.12, 0.7))


def _tint(pixels: Tensor) -> Tensor:
    """A photo app's filter, or a coloured glow."""
    faded = torch.lerp(pixels, pixels.mean(1, keepdim=True), chance(pixels, 0.4) * uniform(pixels, 0, 0.6))
    curved = faded.clamp(min=1e-4) ** _log_uniform(pixels, 0.7, 1.4, 3)
    filtered = torch.lerp(uniform(pixels, -0.08, 0.22, 3).clamp(min=0), uniform(pixels, 0.7, 1.1, 3), curved)
    y, x = (axis / SIDE - uniform(pixels, 0.1, 0.9) for axis in axes(pixels))
    glow = (-(y.square() + x.square()) / (2 * uniform(pixels, 0.1, 0.35).square())).exp() * uniform(pixels, 0.25, 0.6)
    return torch.where(chance(pixels, 0.75), filtered, torch.lerp(pixels, colour(pixels), glow))
