"""The repairer: a U-Net that sees a large image whole, and estimates what was laid over it and where."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.networks import load_trained, moved_to
from litebd.defense.probes.compact import convolution
from litebd.defense.probes.downloads import network_file
from litebd.defense.probes.enhance import local_mean
from litebd.speedups.precision import tf32

SIDE = 96  # every image is resized to this, so sizes are shares of the image and frequencies are cycles an image
KINDS = ("region", "overlay", "waves", "strokes", "tint")
_CURVE_TERMS = 5
_CHUNK = 32


class RepairerNetwork(nn.Module):
    """Maps (N, 3, SIDE, SIDE) pixels in 0-1 to the fields of a `Repair`."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(convolution(24, 32, kernel=1), convolution(32, 32))
        self.middle = nn.Sequential(convolution(32, 48, stride=2), convolution(48, 48))
        self.coarse = nn.Sequential(convolution(48, 96, stride=2), convolution(96, 96))
        self.whole = nn.Sequential(convolution(96, 128, stride=2), convolution(128, 128))
        self.summary = nn.Sequential(nn.Linear(2 * (48 + 128), 128), nn.ReLU())
        self.from_whole, self.coarse_out = convolution(128, 96, kernel=1), convolution(96, 64)
        self.from_coarse, self.middle_out = convolution(64, 48, kernel=1), convolution(48, 48)
        self.from_middle, self.fine_out = convolution(48, 32, kernel=1), convolution(32, 32)
        self.maps = nn.Conv2d(32, 16, 1)
        self.curves, self.kinds = nn.Linear(128, 3 * _CURVE_TERMS), nn.Linear(128, len(KINDS))
        for parameter in (*self.maps.parameters(), *self.curves.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        detail = 2 * F.softsign(20 * (pixels - local_mean(pixels, "replicate")))
        inputs = F.pixel_unshuffle(torch.cat([4 * pixels - 2, detail], 1), 2)
        fine = self.fine(inputs.contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        whole = self.whole(coarse)
        pooled = [middle.mean((2, 3)), middle.amax((2, 3)), whole.mean((2, 3)), whole.amax((2, 3))]
        summary = self.summary(torch.cat(pooled, 1))

        coarse = self.coarse_out(coarse + _doubled(self.from_whole(whole + summary[..., None, None])))
        middle = self.middle_out(middle + _doubled(self.from_coarse(coarse)))
        maps = F.pixel_shuffle(self.maps(self.fine_out(fine + _doubled(self.from_middle(middle)))), 2).float()
        curves = self.curves(summary).float().view(-1, 3, _CURVE_TERMS)
        return 0.05 * maps[:, :3], 0.1 * curves, 4 * maps[:, 3:] - 4, self.kinds(summary).float()


torch.fx.wrap("local_mean")  # lets the batch norms be folded


@dataclass(frozen=True)
class Repair:
    """A row an image."""

    layer: Tensor  # (N, 3, SIDE, SIDE): what was added
    curves: Tensor  # (N, 3, terms): how the colours were bent
    region: Tensor  # (N, 1, SIDE, SIDE): the log-odds that a pixel belongs to something foreign
    kinds: Tensor  # the log-odds of each of KINDS against no damage

    def __getitem__(self, rows: Tensor) -> Repair:
        return Repair(self.layer[rows], self.curves[rows], self.region[rows], self.kinds[rows])

    def added_to(self, pixels: Tensor) -> Tensor:
        """What to subtract from these (N, 1 or 3, H, W) pixels, of any size. A foreign region is not part of it."""
        centred = pixels.expand(-1, 3, -1, -1) - 0.5
        offset, square, *mix = self.curves[..., None, None].unbind(2)
        added: Tensor = F.interpolate(self.layer, pixels.shape[-2:], mode="bilinear") + offset + square * centred**2
        for weights, channel in zip(mix, centred.split(1, 1), strict=True):
            added = added + weights * channel
        return added if pixels.shape[1] == 3 else added.mean(1, keepdim=True)


class Repairer:
    """Maps (N, 1 or 3, H, W) pixels in 0-1 to a Repair."""

    def __init__(self, path: Path) -> None:
        self._network = load_trained(RepairerNetwork(), path, "repairer", SIDE)

    def __call__(self, pixels: Tensor) -> Repair:
        network = moved_to(self._network, pixels)
        small = F.interpolate(pixels, SIDE, mode="bilinear", antialias=True).expand(-1, 3, -1, -1)
        with tf32(pixels.device, allowed=False):
            return Repair(*map(torch.cat, zip(*map(network, small.split(_CHUNK)), strict=True)))


def load_repairer(name: str) -> Repairer | None:
    path = network_file("repairer", name)
    return Repairer(path) if path else None


def _doubled(maps: Tensor) -> Tensor:
    doubled: Tensor = F.interpolate(maps, scale_factor=2)
    return doubled
