"""Lite-BD as its authors run it: an image at a time, `RealESRGANer`, NumPy FFTs and 50 single queries."""

import importlib.util
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.probes.enhance import unsharp
from litebd.lab.experiments.baselines import BANDS, EDGE


def _skip_initialisers(*packages: str) -> None:
    """Theirs import every training script, and parts of torch and torchvision that are gone."""
    for name in packages:
        if spec := importlib.util.find_spec(name):
            sys.modules.setdefault(name, importlib.util.module_from_spec(spec))


def rrdbnet(blocks: int = 23) -> nn.Module:
    _skip_initialisers("basicsr", "basicsr.archs")
    from basicsr.archs.rrdbnet_arch import RRDBNet

    network: nn.Module = RRDBNet(3, 3, num_block=blocks)
    return network


def real_esrganer(weights: Path, device: torch.device, blocks: int = 23) -> Any:
    network = rrdbnet(blocks)
    _skip_initialisers("realesrgan")
    from basicsr.utils import download_util

    download_util.load_file_from_url = None  # a later basicsr's, which realesrgan calls only for a URL
    from realesrgan.utils import RealESRGANer

    return RealESRGANer(4, str(weights), model=network, pre_pad=0, device=device)


def stage_1(upsampler: Any, image: Tensor) -> Tensor:
    """(3, H, W) pixels, halved and restored, through 8 bits on both sides."""
    small = F.interpolate(image[None], scale_factor=0.5, mode="bilinear")[0]
    levels = (small * 255).round().byte().permute(1, 2, 0).cpu().numpy()
    large, _ = upsampler.enhance(cv2.cvtColor(levels, cv2.COLOR_RGB2BGR))
    restored = cv2.resize(large, (image.shape[2], image.shape[1]), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(cv2.cvtColor(restored, cv2.COLOR_BGR2RGB)).permute(2, 0, 1).to(image.device) / 255


@torch.no_grad()
def purify(
    classifier: Callable[[Tensor], Tensor], upsampler: Any, image: Tensor, target: int, to_the_end: bool = False
) -> int:
    """`to_the_end` goes on as if Stage 1 had kept the label, as it does for most images with its real weights."""

    def label(pixels: Tensor) -> int:
        return int(classifier(pixels[None]).argmax())

    first = label(image)
    if (second := label(stage_1(upsampler, image))) != first and not to_the_end:
        return second
    candidates = [_without_band(image, band) for band in range(BANDS)]
    labels = [label(candidate) for candidate in candidates]
    if votes := Counter(found for found in labels if found != target):
        return label(unsharp(candidates[labels.index(votes.most_common(1)[0][0])][None])[0])
    return first


def _without_band(image: Tensor, band: int) -> Tensor:
    rows, columns = (np.arange(side) - side // 2 for side in image.shape[1:])
    radii = np.hypot(rows[:, None], columns) / np.hypot(rows[0], columns[0])
    mask = (np.maximum(band / BANDS - radii, radii - (band + 1) / BANDS) / EDGE).clip(0, 1)
    channels = [
        np.fft.ifft2(np.fft.ifftshift(np.fft.fftshift(np.fft.fft2(c.cpu().numpy())) * mask)).real for c in image
    ]
    return torch.from_numpy(np.stack(channels)).to(image).clamp(0, 1)
