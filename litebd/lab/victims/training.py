"""Train a clean classifier."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.files import atomic
from litebd.lab.victims.datasets import Split
from litebd.progress import progress
from litebd.speedups.precision import has_bfloat16

BATCH = 128


def train_clean(
    network: nn.Module, train: Split, epochs: float, rate: float, mirror: bool, smoothing: float = 0.0
) -> None:
    device = next(network.parameters()).device
    steps = max(4, round(epochs * len(train) / BATCH))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1, anneal_strategy="linear")
    order = shuffled(len(train), steps * BATCH).view(steps, BATCH)
    network.train()
    for step in progress(range(steps), "clean base", "step"):
        batch = train[order[step]]
        pixels = batch.pixels.to(device) / 255
        logits = quick_forward(network, shift(flip(pixels) if mirror else pixels))
        optimizer.zero_grad()
        F.cross_entropy(logits, batch.labels.to(device), label_smoothing=smoothing).backward()
        optimizer.step()
        schedule.step()
    network.eval()


def quick_forward(network: nn.Module, pixels: Tensor) -> Tensor:
    """Float logits, computed in bfloat16 where the processor is quick at it."""
    with torch.autocast(pixels.device.type, torch.bfloat16, enabled=has_bfloat16(pixels.device)):
        logits: Tensor = network(pixels)
    return logits.float()


def save_weights(network: nn.Module, path: Path) -> None:
    """Leaves the network on the CPU, ready for inference."""
    with atomic(path) as partial:
        save_file({name: value.contiguous() for name, value in network.eval().cpu().state_dict().items()}, partial)


def shuffled(size: int, count: int) -> Tensor:
    """`count` indices below `size`, an epoch at a time."""
    return torch.cat([torch.randperm(size) for _ in range(-(-count // size))])[:count]


def flip(pixels: Tensor) -> Tensor:
    return torch.where(torch.rand(len(pixels), 1, 1, 1, device=pixels.device) < 0.5, pixels.flip(-1), pixels)


def shift(pixels: Tensor) -> Tensor:
    """Move half the images by up to a sixteenth of their side."""
    height, width = pixels.shape[-2:]
    reach = max(1, height // 16)
    padded = F.pad(pixels, [reach] * 4, mode="replicate")
    offsets = torch.randint(2 * reach + 1, (len(pixels), 2))
    offsets[torch.rand(len(pixels)) < 0.5] = reach
    return torch.stack(
        [image[:, y : y + height, x : x + width] for image, (y, x) in zip(padded, offsets.tolist(), strict=True)]
    )
