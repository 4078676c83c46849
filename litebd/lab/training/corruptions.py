"""Random scenes and random damage, from which the upscaler learns what not to restore and the detector what to see.

Every function takes and returns (N, 3, S, S) pixels in 0-1, and draws from torch's global generator.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.evidence.detector import KINDS

_VISIBLE = 1 / 255  # root mean square


def training_pair(crops: Tensor) -> tuple[Tensor, Tensor]:
    """A damaged image and the clean one behind it. A quarter are grey, and a quarter undamaged."""
    damages = [*[_patch] * 3, *[_overlay] * 3, _stripes, _noise, _jitter, _strokes, _tint, _tint]
    return _damaged(_vary_scene(crops, recoloured=0.2), damages, spared=4)[:2]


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
    grain = _chance(crops, 0.2) * _uniform(crops, 0, 0.008) * torch.randn_like(crops)
    scenes = (_vary_scene(crops, recoloured=0.02) + grain).clamp(0, 1)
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
    grey = _chance(clean, 0.25)
    damaged, clean = (torch.where(grey, x.mean(1, keepdim=True), x) for x in (damaged.clamp(0, 1), clean))
    return damaged, clean, choice


def _uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return torch.empty(len(like), channels, 1, 1).uniform_(low, high)


def _chance(like: Tensor, probability: float) -> Tensor:
    return _uniform(like, 0, 1) < probability


def _axes(like: Tensor) -> tuple[Tensor, Tensor]:
    steps = torch.arange(like.shape[-1]).float()
    return steps[:, None], steps[None, :]


def _field(like: Tensor, cells: int, mode: str, channels: int = 3) -> Tensor:
    field: Tensor = F.interpolate(torch.rand(len(like), channels, cells, cells), like.shape[-2:], mode=mode)
    return field


def _colour(like: Tensor) -> Tensor:
    colour = _uniform(like, -0.5, 1.5, channels=3).clamp(0, 1)
    return torch.where(_chance(like, 0.3), _chance(like, 0.75).float(), colour)


def _vary_scene(pixels: Tensor, recoloured: float) -> Tensor:
    """Photos alone lack dim scenes, vivid ones, and objects on a plain ground."""
    pixels = torch.where(_chance(pixels, 0.5), pixels.flip(-1), pixels)
    grey = pixels.mean(1, keepdim=True)
    pixels = torch.where(_chance(pixels, recoloured), (grey + 2 * (pixels - grey)).clamp(0, 1).roll(1, 1), pixels)
    y, x = ((axis / (pixels.shape[-1] - 1) * 2 - 1).abs() for axis in _axes(pixels))
    power = _uniform(pixels, 1.5, 6)
    radius = ((y / _uniform(pixels, 0.45, 1.1)) ** power + (x / _uniform(pixels, 0.45, 1.1)) ** power) ** (1 / power)
    inside = ((0.55 + 0.7 * _field(pixels, 5, "bicubic", 1) - radius) * 16).clamp(0, 1)
    flat = torch.lerp(pixels, _uniform(pixels, 0.2, 1), _uniform(pixels, 0, 0.8))
    ground = torch.where(_chance(pixels, 0.7), 0.0, _uniform(pixels, 0.3, 1.5).clamp(max=1))
    pixels = torch.where(_chance(pixels, 0.2), torch.lerp(ground.expand_as(flat), flat, inside), pixels)
    return torch.where(_chance(pixels, 0.15), pixels * _uniform(pixels, 0.15, 0.7), pixels)


def _patch(pixels: Tensor) -> Tensor:
    size = pixels.shape[-1]
    side = _uniform(pixels, 2, 9).round()
    inside = torch.ones_like(pixels, dtype=torch.bool)
    mirrored = _chance(pixels, 0.15)
    for axis in _axes(pixels):
        start = (_uniform(pixels, -0.3, 1.3).clamp(0, 1) * (size - side)).round()
        span = (axis >= start) & (axis < start + side)
        inside &= span | (mirrored & span.flip(-1, -2))
    cells = size // int(torch.randint(1, 3, ()))
    texture = torch.where(
        _chance(pixels, 0.5), _field(pixels, cells, "nearest", 1).round(), _field(pixels, cells, "nearest")
    )
    return torch.where(inside, torch.where(_chance(pixels, 0.55), _colour(pixels), texture), pixels)


def _overlay(pixels: Tensor) -> Tensor:
    cells = int(torch.randint(3, 12, ()))
    blocks = torch.where(
        _chance(pixels, 0.6), _field(pixels, cells, "nearest", 1).round(), _field(pixels, cells, "nearest")
    )
    shapes = torch.lerp(_colour(pixels), _colour(pixels), (_field(pixels, cells, "bicubic", 1) > 0.5).float())
    shapes = torch.where(_chance(pixels, 0.5), _strokes(shapes), shapes)
    picture = torch.where(_chance(pixels, 0.5), blocks, shapes)
    picture = torch.where(_chance(pixels, 0.2), torch.rand_like(pixels), picture)
    return torch.lerp(pixels, picture, _uniform(pixels, 0.06, 0.25))


def _stripes(pixels: Tensor) -> Tensor:
    y, x = _axes(pixels)
    angle = torch.where(_chance(pixels, 0.7), _chance(pixels, 0.5) * math.pi / 2, _uniform(pixels, 0, math.pi))
    phase = (x * angle.cos() + y * angle.sin()) / _uniform(pixels, 2.5, 12) + _uniform(pixels, 0, 1)
    wave = torch.sin(2 * math.pi * phase)
    wave = torch.where(_chance(pixels, 0.4), wave.sign(), wave)
    strength = _uniform(pixels, 0.03, 0.18)
    return torch.where(
        _chance(pixels, 0.5), pixels + strength * wave, torch.lerp(pixels, wave / 2 + 0.5, 1.4 * strength)
    )


def _noise(pixels: Tensor) -> Tensor:
    noise = torch.randn_like(pixels)
    return pixels + _uniform(pixels, 0.01, 0.08) * torch.where(_chance(pixels, 0.3), noise[:, :1], noise)


def _jitter(pixels: Tensor) -> Tensor:
    down, across = torch.gradient(pixels, dim=(-2, -1))
    steps = torch.randn_like(pixels[:, :2]) * _uniform(pixels, 0.2, 0.6)
    return pixels + down * steps[:, :1] + across * steps[:, 1:]


def _warp(pixels: Tensor) -> Tensor:
    side = pixels.shape[-1]
    field = 2 * _field(pixels, side // int(torch.randint(1, 3, ())), "bicubic", 2) - 1
    still = F.affine_grid(torch.eye(2, 3).expand(len(pixels), 2, 3), list(pixels.shape), align_corners=False)
    grid = still + (field * _uniform(pixels, 0.3, 1) * 2 / side).permute(0, 2, 3, 1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _lines(pixels: Tensor) -> Tensor:
    """Up to four faint straight lines."""
    y, x = (axis - (pixels.shape[-1] - 1) / 2 for axis in _axes(pixels))
    angles = _uniform(pixels, 0, math.pi, 4)
    angles = torch.where(_chance(pixels, 0.5), (angles * 4 / math.pi).round() * math.pi / 4, angles)
    near = (x * angles.cos() + y * angles.sin() - _uniform(pixels, -12, 12, 4)).abs() < _uniform(pixels, 0.35, 0.6)
    drawn = (near & (torch.arange(4).view(4, 1, 1) < _uniform(pixels, 1, 4))).any(1, keepdim=True)
    return pixels + drawn * _uniform(pixels, 0.07, 0.25) * torch.where(_chance(pixels, 0.7), 1, 2 * _colour(pixels) - 1)


def _strokes(pixels: Tensor) -> Tensor:
    """Thin curves: the contour lines of a random field."""
    field = _field(pixels, int(torch.randint(2, 6, ())), "bicubic", 1)
    slope = torch.hypot(*torch.gradient(field, dim=(-2, -1)))
    line = (field - 0.5).abs() < slope * _uniform(pixels, 0.3, 0.9)
    ink = torch.where(_chance(pixels, 0.5), _colour(pixels), torch.rand_like(pixels))
    ink = torch.where(_chance(pixels, 0.5), pixels + _uniform(pixels, 0.06, 0.2), ink)
    return torch.where(line, ink, pixels)


def _tint(pixels: Tensor) -> Tensor:
    blob = (2 * _field(pixels, 4, "bicubic", 1) - 0.7).clamp(0, 1)
    return pixels + _uniform(pixels, 0.08, 0.25) * blob * _colour(pixels)


def _glow(pixels: Tensor) -> Tensor:
    y, x = (axis - _uniform(pixels, 0.15, 0.85) * pixels.shape[-1] for axis in _axes(pixels))
    blob = torch.exp(-(y.square() + x.square()) / (2 * _uniform(pixels, 4, 11).square()))
    colour = _colour(pixels)
    return pixels + _uniform(pixels, 0.14, 0.35) * blob * colour / colour.amax(1, keepdim=True).clamp(min=0.1)
