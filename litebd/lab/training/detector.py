"""Train the detector on a folder of photos."""

from pathlib import Path

import torch
from torch.nn import functional as F

from litebd.defense.probes.detector import KINDS, DetectorNetwork
from litebd.evaluation.optimizers import optimizers_for
from litebd.images import find_images
from litebd.lab.training.corruptions import labelled_damage
from litebd.lab.training.crops import cut_as_pipelines_do, random_crops
from litebd.lab.victims.training import save_weights
from litebd.progress import progress

BATCH = 64
DRAWN_TOGETHER = 4  # batches; damaging more at once costs little more


def train_detector(folder: Path, output: Path, steps: int, device: str) -> dict[str, float]:
    """Write the weights, and return the share of each kind that is caught on held-out photos, at 2% false alarms."""
    torch.manual_seed(0)
    paths = find_images([folder])
    held_out = max(1, len(paths) // 40)
    crops = random_crops(paths[held_out:] or paths, min(steps * BATCH, 80_000), cut_as_pipelines_do)
    network = DetectorNetwork().to(device).to(memory_format=torch.channels_last)
    optimizers, schedules = optimizers_for(network, steps)
    for _ in progress(range(-(-steps // DRAWN_TOGETHER)), "detector", "step"):
        damaged, kinds = labelled_damage(crops[torch.randint(len(crops), (DRAWN_TOGETHER * BATCH,))] / 255)
        for pixels, wanted in zip(damaged.to(device).split(BATCH), kinds.to(device).split(BATCH), strict=True):
            network.zero_grad()
            F.cross_entropy(F.pad(network(pixels), (1, 0)), wanted).backward()
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
    save_weights(network, output)

    damaged, kinds = labelled_damage(random_crops(paths[:held_out], 2048, cut_as_pipelines_do) / 255)
    with torch.no_grad():
        odds = network(damaged).logsumexp(1)
    caught = odds > odds[kinds == 0].quantile(0.98)
    return {name: caught[kinds == index].float().mean().item() for index, name in enumerate(KINDS, 1)}
