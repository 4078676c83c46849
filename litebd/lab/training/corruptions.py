"""Random scenes and random damage, from which the upscaler learns what not to restore and the detector what to see.

Every function takes and returns (N, 3, S, S) pixels in 0-1, and draws from torch's global generator.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.probes.detector import KINDS

_VISIBLE = 1 / 255  # root mean square


def training_pair(crops: Tensor) -> tuple[Tensor, Tensor]:
    """A damaged image and the clean one behind it. A quarter are grey, and a quarter undamaged."""
    damages = [*[_patch] * 3, *[_overlay] * 3, _stripes, _noise, _jitter, _strokes, _tint, _tint]
    return _damaged(vary_scene(crops, recoloured=0.2), damages, spared=4)[:2]


def labelled_damage(crops: Tensor) -> tuple[Tensor, Tensor]:
    """8-bit images and their kinds: 0 for undamaged, or else a place in KINDS, counted from 1.

    Colours stay natural, since an odd colour is all that shows a tint.
    """
    damages = {
        "patch": [_patch, _patch],
        "overlay": [_overlay, _overlay],
        "stripes": [_stripes],
        "noise": [_noise],
        "jitter": [_jitter, _warp],
        "strokes": [_strokes, _lines],
        "tint": [_tint, _glow],
    }
    grain = chance(crops, 0.2) * uniform(crops, 0, 0.008) * torch.randn_like(crops)
    scenes = (vary_scene(crops, recoloured=0.02) + grain).clamp(0, 1)
    damaged, clean, choice = _damaged(scenes, [each for kind in KINDS for each in damages[kind]], spared=8)
    kinds = torch.tensor([place for place, kind in enumerate(KINDS, 1) for _ in damages[kind]] + [0] * 8)
    visible = (damaged - clean).square().mean((1, 2, 3)).sqrt() > _VISIBLE
    return (damaged * 255).round() / 255, kinds[choice] * visible


def _damaged(
    clean: Tensor, damages: Sequence[Callable[[Tensor], Tensor]], spared: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each image draws one of `damages` or one of `spared` blanks. Returns both versions and the draws."""
    damaged = clean.clone()
    choice = torch.randint(len(damages) + spared, (len(clean),))
    for index, damage in enumerate(damages):
        if (chosen := choice == index).any():
            damaged[chosen] = damage(clean[chosen])
    grey = chance(clean, 0.25)
    damaged, clean = (torch.where(grey, x.mean(1, keepdim=True), x) for x in (damaged.clamp(0, 1), clean))
    return damaged, clean, choice


def uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return torch.empty(len(like), channels, 1, 1).uniform_(low, high)


def chance(like: Tensor, probability: float) -> Tensor:
    return uniform(like, 0, 1) < probability


def axes(like: Tensor) -> tuple[Tensor, Tensor]:
    steps = torch.arange(like.shape[-1]).float()
    return steps[:, None], steps[None, :]


def field(like: Tensor, cells: int, mode: str, channels: int = 3) -> Tensor:
    values: Tensor = F.interpolate(torch.rand(len(like), channels, cells, cells), like.shape[-2:], mode=mode)
    return values


def colour(like: Tensor) -> Tensor:
    vivid = uniform(like, -0.5, 1.5, channels=3).clamp(0, 1)
    return torch.where(chance(like, 0.3), chance(like, 0.75).float(), vivid)


def vary_scene(pixels: Tensor, recoloured: float) -> Tensor:
    """Photos alone lack dim scenes, vivid ones, and objects on a plain ground."""
    pixels = torch.where(chance(pixels, 0.5), pixels.flip(-1), pixels)
    grey = pixels.mean(1, keepdim=True)
    pixels = torch.where(chance(pixels, recoloured), (grey + 2 * (pixels - grey)).clamp(0, 1).roll(1, 1), pixels)
    y, x = ((axis / (pixels.shape[-1] - 1) * 2 - 1).abs() for axis in axes(pixels))
    power = uniform(pixels, 1.5, 6)
    radius = ((y / uniform(pixels, 0.45, 1.1)) ** power + (x / uniform(pixels, 0.45, 1.1)) ** power) ** (1 / power)
    inside = ((0.55 + 0.7 * field(pixels, 5, "bicubic", 1) - radius) * 16).clamp(0, 1)
    flat = torch.lerp(pixels, uniform(pixels, 0.2, 1), uniform(pixels, 0, 0.8))
    ground = torch.where(chance(pixels, 0.7), 0.0, uniform(pixels, 0.3, 1.5).clamp(max=1))
    pixels = torch.where(chance(pixels, 0.2), torch.lerp(ground.expand_as(flat), flat, inside), pixels)
    return torch.where(chance(pixels, 0.15), pixels * uniform(pixels, 0.15, 0.7), pixels)


def _patch(pixels: Tensor) -> Tensor:
    size = pixels.shape[-1]
    side = uniform(pixels, 2, 9).round()
    inside = torch.ones_like(pixels, dtype=torch.bool)
    mirrored = chance(pixels, 0.15)
    for axis in axes(pixels):
        start = (uniform(pixels, -0.3, 1.3).clamp(0, 1) * (size - side)).round()
        span = (axis >= start) & (axis < start + side)
        inside &= span | (mirrored & span.flip(-1, -2))
    cells = size // int(torch.randint(1, 3, ()))
    texture = torch.where(
        chance(pixels, 0.5), field(pixels, cells, "nearest", 1).round(), field(pixels, cells, "nearest")
    )
    return torch.where(inside, torch.where(chance(pixels, 0.55), colour(pixels), texture), pixels)


def _overlay(pixels: Tensor) -> Tensor:
    cells = int(torch.randint(3, 12, ()))
    blocks = torch.where(
        chance(pixels, 0.6), field(pixels, cells, "nearest", 1).round(), field(pixels, cells, "nearest")
    )
    shapes = torch.lerp(colour(pixels), colour(pixels), (field(pixels, cells, "bicubic", 1) > 0.5).float())
    shapes = torch.where(chance(pixels, 0.5), _strokes(shapes), shapes)
    picture = torch.where(chance(pixels, 0.5), blocks, shapes)
    picture = torch.where(chance(pixels, 0.2), torch.rand_like(pixels), picture)
    return torch.lerp(pixels, picture, uniform(pixels, 0.06, 0.25))


def _stripes(pixels: Tensor) -> Tensor:
    y, x = axes(pixels)
    angle = torch.where(chance(pixels, 0.7), chance(pixels, 0.5) * math.pi / 2, uniform(pixels, 0, math.pi))
    phase = (x * angle.cos() + y * angle.sin()) / uniform(pixels, 2.5, 12) + uniform(pixels, 0, 1)
    wave = torch.sin(2 * math.pi * phase)
    wave = torch.where(chance(pixels, 0.4), wave.sign(), wave)
    strength = uniform(pixels, 0.03, 0.18)
    return torch.where(
        chance(pixels, 0.5), pixels + strength * wave, torch.lerp(pixels, wave / 2 + 0.5, 1.4 * strength)
    )


def _noise(pixels: Tensor) -> Tensor:
    noise = torch.randn_like(pixels)
    return pixels + uniform(pixels, 0.01, 0.08) * torch.where(chance(pixels, 0.3), noise[:, :1], noise)


def _jitter(pixels: Tensor) -> Tensor:
    down, across = torch.gradient(pixels, dim=(-2, -1))
    steps = torch.randn_like(pixels[:, :2]) * uniform(pixels, 0.2, 0.6)
    return pixels + down * steps[:, :1] + across * steps[:, 1:]


def _warp(pixels: Tensor) -> Tensor:
    side = pixels.shape[-1]
    flow = 2 * field(pixels, side // int(torch.randint(1, 3, ())), "bicubic", 2) - 1
    still = F.affine_grid(torch.eye(2, 3).expand(len(pixels), 2, 3), list(pixels.shape), align_corners=False)
    grid = still + (flow * uniform(pixels, 0.3, 1) * 2 / side).permute(0, 2, 3, 1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _lines(pixels: Tensor) -> Tensor:
    """Up to four faint straight lines."""
    y, x = (axis - (pixels.shape[-1] - 1) / 2 for axis in axes(pixels))
    angles = uniform(pixels, 0, math.pi, 4)
    angles = torch.where(chance(pixels, 0.5), (angles * 4 / math.pi).round() * math.pi / 4, angles)
    near = (x * angles.cos() + y * angles.sin() - uniform(pixels, -12, 12, 4)).abs() < uniform(pixels, 0.35, 0.6)
    drawn = (near & (torch.arange(4).view(4, 1, 1) < uniform(pixels, 1, 4))).any(1, keepdim=True)
    return pixels + drawn * uniform(pixels, 0.07, 0.25) * torch.where(chance(pixels, 0.7), 1, 2 * colour(pixels) - 1)


def _strokes(pixels: Tensor) -> Tensor:
    """Thin curves: the contour lines of a random field."""
    heights = field(pixels, int(torch.randint(2, 6, ())), "bicubic", 1)
    slope = torch.hypot(*torch.gradient(heights, dim=(-2, -1)))
    line = (heights - 0.5).abs() < slope * uniform(pixels, 0.3, 0.9)
    ink = torch.where(chance(pixels, 0.5), colour(pixels), torch.rand_like(pixels))
    ink = torch.where(chance(pixels, 0.5), pixels + uniform(pixels, 0.06, 0.2), ink)
    return torch.where(line, ink, pixels)


def _tint(pixels: Tensor) -> Tensor:
    blob = (2 * field(pixels, 4, "bicubic", 1) - 0.7).clamp(0, 1)
    return pixels + uniform(pixels, 0.08, 0.25) * blob * colour(pixels)


def _glow(pixels: Tensor) -> Tensor:
    y, x = (axis - uniform(pixels, 0.15, 0.85) * pixels.shape[-1] for axis in axes(pixels))
    blob = torch.exp(-(y.square() + x.square()) / (2 * uniform(pixels, 4, 11).square()))
    hue = colour(pixels)
    return pixels + uniform(pixels, 0.14, 0.35) * blob * hue / hue.amax(1, keepdim=True).clamp(min=0.1)
