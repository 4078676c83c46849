"""Train the repairer on a folder of photos."""

from pathlib import Path

import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.probes.enhance import local_mean
from litebd.defense.probes.repairer import KINDS, SIDE, Repair, RepairerNetwork
from litebd.evaluation.optimizers import optimizers_for
from litebd.images import decode, find_images, to_tensor
from litebd.lab.training.tampering import Tampered, Tamperer
from litebd.lab.victims.training import save_weights
from litebd.progress import note, progress
from litebd.speedups.precision import has_bfloat16

BATCH = 32
DRAWN_TOGETHER = 4  # batches; damaging more at once costs little more
_STORED = 128  # the side at which photos are held


def train_repairer(folder: Path, output: Path, steps: int, device: str) -> dict[str, float]:
    """Write the weights, and return the share of each kind that is caught on held-out photos, at 2% false alarms."""
    torch.manual_seed(0)
    paths = find_images([folder])
    photos = [
        ImageOps.fit(decode(paths[place].read_bytes()), (_STORED, _STORED)) for place in torch.randperm(len(paths))
    ]
    held_out = max(1, len(photos) // 40)
    tamper, levels = Tamperer(photos, min(steps, 4000)), _levels(photos[held_out:] or photos)
    network = RepairerNetwork().to(device).to(memory_format=torch.channels_last)
    optimizers, schedules = optimizers_for(network, steps)
    for step in progress(range(-(-steps // DRAWN_TOGETHER)), "repairer", "step"):
        drawn = tamper(_views(levels, DRAWN_TOGETHER * BATCH))
        for parts in zip(*(values.to(device).split(BATCH) for values in vars(drawn).values()), strict=True):
            network.zero_grad()
            (losses := _losses(network, Tampered(*parts))).sum().backward()
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
        if step % 100 == 99:
            note("losses " + " ".join(f"{loss:.3f}" for loss in losses.tolist()))
    save_weights(network, output)

    drawn = tamper(_views(_levels(photos[:held_out]), min(steps * BATCH, 2048)))
    with torch.no_grad():
        odds = torch.cat([Repair(*network(batch)).kinds for batch in drawn.pixels.split(BATCH)]).logsumexp(1)
    caught = odds > odds[drawn.kinds == 0].quantile(0.98)
    return {name: caught[drawn.kinds == index].float().mean().item() for index, name in enumerate(KINDS, 1)}


def _levels(photos: list[Image.Image]) -> Tensor:
    return torch.stack([to_tensor(photo) for photo in photos])


def _views(levels: Tensor, count: int) -> Tensor:
    """Random parts of random photos."""
    side = int(torch.randint(SIDE * 7 // 8, _STORED + 1, ()))
    top, left = torch.randint(_STORED - side + 1, (2,)).tolist()
    parts = levels[torch.randint(len(levels), (count,)), :, top : top + side, left : left + side]
    views: Tensor = F.interpolate(
        parts.contiguous(memory_format=torch.channels_last), SIDE, mode="bicubic", antialias=True
    )
    return views.contiguous() / 255


def _losses(network: nn.Module, batch: Tampered) -> Tensor:
    """For what was added, the region and the kind. An overlay's edges count most, since a classifier learns those."""
    device = batch.pixels.device
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
        repair = Repair(*network(batch.pixels))
    error = repair.added_to(batch.pixels) - batch.added
    blocks = F.avg_pool2d(error, 2), F.avg_pool2d(error, 6)
    edges = sum((each - local_mean(each, "replicate")).square().mean((1, 2, 3)) for each in blocks)
    squares = error.square().mean((1, 2, 3)) + 12 * edges
    added = (squares + 1e-3).sqrt().mean()  # nearly a square for faint errors, so that doubt does not become silence
    region = F.binary_cross_entropy_with_logits(repair.region, batch.region, pos_weight=error.new_tensor(3))
    return torch.stack([25 * added, 10 * region, 0.5 * F.cross_entropy(F.pad(repair.kinds, (1, 0)), batch.kinds)])
