"""Train the compact upscaler on a folder of photos."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.probes.compact import CompactUpscaler
from litebd.evaluation.optimizers import optimizers_for
from litebd.files import atomic, cache_folder
from litebd.images import find_images
from litebd.lab.training.corruptions import training_pair
from litebd.lab.training.crops import random_crops
from litebd.lab.victims.training import save_weights
from litebd.progress import progress

BATCH = 48
FEATURE_WEIGHT = 0.05
REMNANT_WEIGHT = 0.04


def train_upscaler(folder: Path, output: Path, steps: int, device: str, perceptual: bool = True) -> dict[str, float]:
    """Write the weights, and return PSNR in dB on held-out photos beside bicubic's.

    An interrupted run resumes from its last checkpoint in the cache.
    """
    torch.manual_seed(0)
    paths = find_images([folder])
    held_out = max(1, len(paths) // 40)
    crops = random_crops(paths[held_out:] or paths, min(steps * BATCH, 60_000))
    network = CompactUpscaler().to(device).to(memory_format=torch.channels_last)
    features = _feature_extractor().to(device) if perceptual else None
    optimizers, schedules = optimizers_for(network, steps)

    checkpoint = cache_folder() / f"upscaler-{folder.resolve().name}-{len(paths)}-{steps}.pt"
    parts: tuple[Any, ...] = (network, *optimizers, *schedules)
    if checkpoint.exists():
        for part, state in zip(parts, torch.load(checkpoint, map_location=device), strict=True):
            part.load_state_dict(state)
    torch.manual_seed(schedules[0].last_epoch)

    for step in progress(range(schedules[0].last_epoch, steps), "upscaler", "step"):
        damaged, clean = (x.to(device) for x in training_pair(crops[torch.randint(len(crops), (BATCH,))] / 255))
        restored = network(damaged, 0.42 + 0.5 * torch.rand(BATCH, device=device) ** 1.5)
        loss = _distance(restored, clean) + REMNANT_WEIGHT * _remnant(restored - clean, damaged - clean)
        # Pixel loss alone gives a blur that classifiers misread; features cost more, so they come late.
        if features and step >= steps * 3 // 4:
            loss = loss + FEATURE_WEIGHT * _feature_distance(features, restored, clean)
        network.zero_grad()
        loss.backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        if step % 500 == 499:
            with atomic(checkpoint) as partial:
                torch.save([part.state_dict() for part in parts], partial)

    save_weights(network, output)
    checkpoint.unlink(missing_ok=True)
    return _against_bicubic(network, random_crops(paths[:held_out], 512) / 255)


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return ((first - second).square().mean((1, 2, 3)) + 1e-5).sqrt().mean()


def _remnant(error: Tensor, damage: Tensor) -> Tensor:
    """The share of the damage's pattern that is left: a backdoor fires on a trace too faint for the pixel loss."""
    pattern = damage - damage.mean((1, 2, 3), keepdim=True)
    return ((error * pattern).mean((1, 2, 3)) / (pattern.square().mean((1, 2, 3)) + 1e-4)).abs().mean()


def _feature_extractor() -> nn.Module:
    extractor = timm.create_model("resnet18.tv_in1k", pretrained=True, features_only=True, out_indices=(0, 1, 2))
    return extractor.eval().requires_grad_(False)


def _feature_distance(extractor: nn.Module, *images: Tensor) -> Tensor:
    restored, clean = (extractor(((x - 0.45) / 0.225).contiguous(memory_format=torch.channels_last)) for x in images)
    return torch.stack([_distance(a, b) / b.std() for a, b in zip(restored, clean, strict=True)]).sum()


@torch.no_grad()
def _against_bicubic(network: nn.Module, crops: Tensor) -> dict[str, float]:
    damaged, clean = training_pair(crops)
    scores = {}
    for kind, pixels in (("clean", clean), ("damaged", damaged)):
        halved = F.interpolate(pixels, scale_factor=0.5, mode="bilinear")
        for name, restored in (
            ("compact", network(pixels, torch.full((len(pixels),), 0.5))),
            ("bicubic", F.interpolate(halved, scale_factor=2, mode="bicubic")),
        ):
            scores[f"{name}, {kind}"] = -10 * F.mse_loss(restored.clamp(0, 1), clean).log10().item()
    return scores
