"""Small crops of photos, for training the compact upscaler and the detector."""

import io
import random
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from litebd.images import decode, to_tensor

SIDE = 32
Box = tuple[float, float, float, float]
Cutter = Callable[[Image.Image, Box, random.Random], Tensor]


def cut_cleanly(photo: Image.Image, box: Box, _: random.Random) -> Tensor:
    return to_tensor(photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box))


def cut_as_pipelines_do(photo: Image.Image, box: Box, generator: random.Random) -> Tensor:
    """Half come sharp, soft, aliased or compressed, none of which is a trigger."""
    if generator.random() < 0.5:
        filters = Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.BOX, Image.Resampling.BILINEAR
        return to_tensor(photo.resize((SIDE, SIDE), generator.choice(filters), box))
    side = round(SIDE * 2 ** generator.uniform(-0.6, 1.6))
    crop = photo.resize((side, side), Image.Resampling.BICUBIC, box)
    if generator.random() < 0.4:
        crop.save(saved := io.BytesIO(), "JPEG", quality=generator.randint(60, 95))
        crop = Image.open(saved)
    resized: Tensor = F.interpolate(to_tensor(crop)[None].float(), SIDE, mode="bilinear")[0]
    return resized.round().byte()


def random_crops(paths: list[Path], count: int, cut: Cutter = cut_cleanly) -> Tensor:
    """About `count` uint8 crops, which range from a whole scene to a close detail."""
    generator = random.Random(0)
    paths = generator.sample(paths, min(count, len(paths)))
    crops = []
    for path in paths:
        photo = decode(path.read_bytes())
        for _ in range(count // len(paths)):
            side = min(photo.size) / 8 ** (generator.random() ** 2)
            left, top = (generator.uniform(0, length - side) for length in photo.size)
            crops.append(cut(photo, (left, top, left + side, top + side), generator))
    return torch.stack(crops)
