"""Say in plain words how some images differ from clean ones."""

import torch
from torch import Tensor

from litebd.patterns.grouping import smoothed

_WORDS = (
    ("darker", "brighter"),
    ("flatter", "higher in contrast"),
    ("softer", "grainier"),
    ("bluer", "redder"),
    ("more purple", "greener"),
    ("paler", "more colourful"),
)
_NOTICEABLE = 1.2  # of the clean images' deviations


def differences(images: Tensor, clean: Tensor) -> list[str]:
    """The plainest first. Both are (N, C, H, W) pixels in 0-1."""
    low, middle, high = _measures(clean).quantile(torch.tensor([0.16, 0.5, 0.84]), 0)
    shifts = ((_measures(images).median(0).values - middle) / ((high - low) / 2 + 0.005)).tolist()
    order = sorted(range(len(shifts)), key=lambda place: -abs(shifts[place]))
    return [_WORDS[place][shifts[place] > 0] for place in order if abs(shifts[place]) > _NOTICEABLE]


def _measures(images: Tensor) -> Tensor:
    """A column for each pair of words."""
    grey, colours = images.mean(1, keepdim=True), images.expand(-1, 3, -1, -1)
    red, green, blue = colours.mean((2, 3)).T
    contrast = grey.flatten(1).std(1)
    grain = ((grey - smoothed(grey, 3)).abs().flatten(1).mean(1) / (contrast + 1e-3) + 1e-3).log()
    colourful = (colours - grey).abs().flatten(1).mean(1)
    return torch.stack([grey.flatten(1).mean(1), contrast, grain, red - blue, green - (red + blue) / 2, colourful], 1)
