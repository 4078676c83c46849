"""Find the preprocessing that gives exactly what a library's own transform gives.

An archive cannot run the transform itself: the defense works between the crop and the normalisation. So the
transform is measured, and a description of it is accepted only if it gives the same input for odd-shaped images.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from litebd.images import to_tensor
from litebd.suspect.classifier import Classifier
from litebd.suspect.preprocessing import Preprocessing

Transform = Callable[[Image.Image], Tensor]
_SHAPES = ((301, 200), (97, 403), (640, 427), (333, 517), (45, 38), (256, 256))
_TOLERANCE = 0.25 / 255


def match_transform(transform: Transform, channels: int, guesses: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    """`guesses` are ways to resize and crop, as fields of `Preprocessing`. The rest is read off plain colours."""
    mode = "L" if channels == 1 else "RGB"
    measured = _measure(lambda colour: transform(Image.new("RGB", (64, 64), colour).convert(mode)))
    random = np.random.default_rng(0)
    images = [Image.fromarray(random.integers(0, 256, (*shape, 3), np.uint8)) for shape in _SHAPES]
    expected = [transform(image.convert(mode)) for image in images]
    if any(inputs.shape != (channels, *measured["size"]) for inputs in expected):
        return None
    for guess in guesses:
        ours = Preprocessing.parse(measured | guess | {"channels": channels})
        if all(_agrees(ours, image, inputs) for image, inputs in zip(images, expected, strict=True)):
            return ours.model_dump()
    return None


def _measure(inputs_for: Callable[[str], Tensor]) -> dict[str, Any]:
    plain = torch.stack([inputs_for(colour) for colour in ("black", "white", "red")]).double()
    height, width = plain.shape[2:]
    black, white, red = plain[:, :, height // 2, width // 2]
    std = 1 / (white - black)
    bgr = bool(len(red) == 3 and red[2] > black[2])
    mean, std = (values.flip(0) if bgr else values for values in (-black * std, std))
    rounded = {"mean": mean.tolist(), "std": std.tolist()}
    return {"size": (height, width), "bgr": bgr} | {
        name: [float(f"{value:.6g}") + 0.0 for value in values] for name, values in rounded.items()
    }


def _agrees(ours: Preprocessing, image: Image.Image, expected: Tensor) -> bool:
    inputs = Classifier(torch.clone, ours, torch.device("cpu")).normalised(to_tensor(ours(image))[None] / 255)
    return bool((inputs[0] - expected).abs().max() * max(ours.std) < _TOLERANCE)
