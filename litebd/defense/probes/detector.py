"""A small network that looks at the pixels alone, for signs that something was planted in them."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.networks import load_trained, moved_to
from litebd.defense.probes.compact import convolution
from litebd.defense.probes.downloads import network_file
from litebd.defense.probes.edits import THUMBNAIL, is_large
from litebd.defense.probes.enhance import local_mean
from litebd.speedups.precision import tf32

KINDS = ("patch", "overlay", "stripes", "noise", "jitter", "strokes", "tint")
_CHUNK = 128


class DetectorNetwork(nn.Module):
    """Maps (N, 3, H, W) pixels in 0-1, with even sides, to the log-odds of each of KINDS against no damage."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(convolution(24, 32), convolution(32, 32)),
            *(convolution(32, 48, stride=2), convolution(48, 48)),
            *(convolution(48, 56, stride=2), convolution(56, 56)),
        )
        self.head = nn.Linear(2 * 56, len(KINDS))

    def forward(self, pixels: Tensor) -> Tensor:
        # Fine detail is compressed, so that a faint pattern on a plain area counts beside a strong edge.
        detail = torch.asinh(60 * (pixels - local_mean(pixels, "replicate")))
        inputs = F.pixel_unshuffle(torch.cat([4 * pixels - 2, detail], 1), 2)
        features = self.body(inputs.contiguous(memory_format=torch.channels_last))
        odds: Tensor = self.head(torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1))
        return odds


class Detector:
    """Maps (N, 1 or 3, H, W) pixels in 0-1 to (N,) marks: the log-odds that each image was tampered with.

    A large image is judged by its thumbnail.
    """

    def __init__(self, path: Path) -> None:
        self._network = load_trained(DetectorNetwork(), path, "detector", side=8)

    def __call__(self, pixels: Tensor) -> Tensor:
        network = moved_to(self._network, pixels)
        small = F.adaptive_avg_pool2d(pixels, THUMBNAIL) if is_large(pixels) else pixels
        even = F.pad(small, (0, small.shape[-1] % 2, 0, small.shape[-2] % 2), mode="replicate")
        with tf32(pixels.device, allowed=False):
            return torch.cat([network(chunk) for chunk in even.expand(-1, 3, -1, -1).split(_CHUNK)]).logsumexp(1)


def load_detector(name: str) -> Callable[[Tensor], Tensor]:
    path = network_file("detector", name)
    return Detector(path) if path else lambda pixels: pixels.new_full((len(pixels),), -torch.inf)
