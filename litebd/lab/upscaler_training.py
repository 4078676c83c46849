"""Train the compact upscaler on a folder of photos."""

import random
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import LambdaLR
from tqdm import trange

from litebd.defense.compact import CompactUpscaler
from litebd.files import atomic, cache_folder
from litebd.images import decode, find_images, to_tensor
from litebd.lab.corruptions import training_pair
from litebd.lab.muon import Muon

CROP = 32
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
    crops = _crops(paths[held_out:] or paths, min(steps * BATCH, 60_000))
    network = CompactUpscaler().to(device).to(memory_format=torch.channels_last)
    features = _feature_extractor().to(device) if perceptual else None
    hidden = {layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.bias is None}
    optimizers = [
        Muon([weight for weight in network.parameters() if weight in hidden], lr=0.02),
        torch.optim.Adam([weight for weight in network.parameters() if weight not in hidden], lr=2e-3, fused=True),
    ]
    schedules = [LambdaLR(each, lambda step: min((step + 1) / 50, 1 - step / steps)) for each in optimizers]

    checkpoint = cache_folder() / f"upscaler-{folder.resolve().name}-{len(paths)}-{steps}.pt"
    parts: tuple[Any, ...] = (network, *optimizers, *schedules)
    if checkpoint.exists():
        for part, state in zip(parts, torch.load(checkpoint, map_location=device), strict=True):
            part.load_state_dict(state)
    torch.manual_seed(schedules[0].last_epoch)

    for step in trange(schedules[0].last_epoch, steps, desc="upscaler", mininterval=5):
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

    network.eval().cpu()
    with atomic(output) as partial:
        save_file({name: value.contiguous() for name, value in network.state_dict().items()}, partial)
    checkpoint.unlink(missing_ok=True)
    return _against_bicubic(network, _crops(paths[:held_out], 512) / 255)


def _crops(paths: list[Path], count: int) -> Tensor:
    """Crops that range from a whole scene to a close detail."""
    generator = random.Random(0)
    paths = generator.sample(paths, min(count, len(paths)))
    crops = []
    for path in paths:
        photo = decode(path.read_bytes())
        for _ in range(count // len(paths)):
            side = min(photo.size) / 8 ** (generator.random() ** 2)
            left, top = (generator.uniform(0, length - side) for length in photo.size)
            crop = photo.resize((CROP, CROP), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
            crops.append(to_tensor(crop))
    return torch.stack(crops)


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
