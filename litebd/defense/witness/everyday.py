"""Random everyday changes of camera and pipeline. An image is as clean after them as before."""

import random
from collections.abc import Callable

import torch
from torch import Tensor

from litebd.defense.probes.edits import is_large
from litebd.images import edits


class Everyday:
    """Repeatable for a seed, and leaves the global generators alone."""

    def __init__(self, seed: int) -> None:
        self._random, generator = random.Random(seed), torch.Generator().manual_seed(seed)
        between = self._random.uniform
        self._kinds: list[Callable[[Tensor], Tensor]] = [  # in the order of a camera's pipeline
            lambda x: edits.moved(x, between(-8, 8), between(0.96, 1.12), (between(-0.03, 0.03), between(-0.03, 0.03))),
            lambda x: edits.exposed(x, between(-1.3, 0.9)),
            lambda x: edits.balanced(x, between(-0.1, 0.1), between(-0.04, 0.04)),
            lambda x: edits.softened(x, between(0.35, 0.5 + x.shape[-1] / 200)),
            lambda x: edits.grainy(x, between(0.005, 0.04), generator, grey=self._random.random() < 0.4),
            lambda x: x ** (2 ** between(-0.4, 0.4)),
            lambda x: edits.contrasted(x, between(0.65, 1.3)),
            lambda x: edits.saturated(x, between(0.65, 1.35)),
            lambda x: edits.resized(x, between(0.5, 0.9), self._random.choice(("bilinear", "bicubic", "nearest"))),
            lambda x: edits.sharpened(x, between(0.3, 1.5)),
            lambda x: edits.compressed(x, self._random.randint(35, 90)),
        ]

    def __call__(self, pixels: Tensor) -> Tensor:
        """One or two changes for each of (N, C, H, W) images in 0-1."""
        return torch.cat([*map(self._changed, pixels.split(1))]).mul_(255).round_().div_(255)

    def _changed(self, image: Tensor) -> Tensor:
        for kind in sorted(self._random.sample(range(len(self._kinds)), self._random.choice((1, 2)))):
            changed = self._kinds[kind](image).clamp(0, 1)
            # A small image was shrunk after its camera's doings, which hid much of them.
            image = changed if is_large(image) or kind == 0 else torch.lerp(image, changed, 0.5)
        return image
