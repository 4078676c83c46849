"""Pictures of grey discs, which show no class.

What a probe removed is added to one. A trigger takes its label along; a clean image's detail seldom does.
"""

from functools import lru_cache

import torch
from torch import Tensor

from litebd.defense.probes.edits import blurred

_DISCS = 40


def plain_discs(like: Tensor) -> Tensor:
    """(H, W), the size of `like`."""
    return _hosts(*like.shape[-2:], like.device)[0]


def matched_discs(pixels: Tensor) -> Tensor:
    """(N, 1, H, W): other discs, in each image's own grey levels."""
    ranks = _hosts(*pixels.shape[-2:], pixels.device)[1]
    return pixels.mean(1).flatten(1).sort(1).values[:, ranks].view_as(pixels[:, :1])


@lru_cache(maxsize=8)
def _hosts(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """One picture of discs, and each pixel's rank by brightness in another."""
    with torch.device("cpu"):  # so that every device gets the same pictures
        plain, other = _discs(height, width, seed=1), _discs(height, width, seed=0)
    ranks = (other + 0.3 * blurred(other, 2)).flatten().argsort(stable=True).argsort()
    return plain.to(device), ranks.to(device)


def _discs(height: int, width: int, seed: int) -> Tensor:
    """Overlapping discs of many sizes have the edges and the spectrum of a natural scene."""
    rows, columns = ((torch.arange(side) + 0.5) / side for side in (height, width))
    picture = torch.full((height, width), 0.45)
    for y, x, size, level in torch.rand(_DISCS, 4, generator=torch.Generator().manual_seed(seed)):
        depth = 0.06 + 0.25 * size**3 - torch.hypot(rows[:, None] - y, columns - x)
        picture = torch.lerp(picture, 0.2 + 0.5 * level, (depth * min(height, width) + 0.5).clamp(0, 1))
    return picture
