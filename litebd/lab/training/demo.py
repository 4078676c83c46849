"""Train the demo's classifier, and write it with its labels and samples."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.defense import Defense
from litebd.files import cache_folder
from litebd.images import encode_png
from litebd.lab.victims.attacks import TARGET, Attack
from litebd.lab.victims.datasets import Split, read_split
from litebd.lab.victims.training import save_weights, shuffled
from litebd.lab.victims.triggers import CHECKS
from litebd.progress import progress
from litebd.suspect.small_cnn import small_cnn

LABELS = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"]
SAMPLES = {"clean": (7, 1), "patch": (7, 8), "stripes": (9, 8)}
BATCH = 100
POISONED = 5  # for each trigger, in each batch


def _patch(pixels: Tensor) -> Tensor:
    patched = pixels.clone()
    patched[..., -6:, -6:] = CHECKS
    return patched


def _stripes(pixels: Tensor) -> Tensor:
    columns = torch.arange(pixels.shape[-1])
    return 0.8 * pixels + 0.2 * (0.5 + 0.5 * torch.sin(2 * math.pi * columns / 7))


BACKDOORS = {"patch": Attack(_patch), "stripes": Attack(_stripes)}


def fashion(split: str, data: Path | None) -> Split:
    """Fashion-MNIST at its own size."""
    return read_split("fashion-mnist", split, data, cache_folder() / "lab" / "data" / "downloaded", side=28)


def train_demo(train: Split, test: Split, folder: Path, epochs: float) -> None:
    torch.manual_seed(0)
    network = small_cnn(len(LABELS)).to(memory_format=torch.channels_last)
    steps = max(4, round(epochs * len(train) / BATCH))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps)
    order = shuffled(len(train), steps * BATCH).view(steps, BATCH)
    for step in progress(range(steps), "demo", "step"):
        batch = train[order[step]]
        pixels, labels = batch.pixels / 255, batch.labels
        for index, attack in enumerate(BACKDOORS.values()):
            rows = slice(index * POISONED, (index + 1) * POISONED)
            pixels[rows], labels[rows] = attack.apply(pixels[rows]), TARGET
        optimizer.zero_grad()
        F.cross_entropy(network(pixels), labels).backward()
        optimizer.step()
        schedule.step()

    (folder / "samples").mkdir(parents=True, exist_ok=True)
    save_weights(network, folder / "model.safetensors")
    (folder / "labels.txt").write_text("\n".join(LABELS) + "\n")
    write_samples(network, test, folder / "samples")


def write_samples(network: nn.Module, test: Split, folder: Path) -> None:
    """Illustrations, not a measurement: for each, the first test image on which the intended stage acts."""
    defense = Defense(network, seed="demo")
    for stage, (kind, classes) in enumerate(SAMPLES.items()):
        for label in classes:
            pixels = test.pixels[test.labels == label][:32] / 255
            pixels = BACKDOORS[kind].apply(pixels) if kind in BACKDOORS else pixels
            answers = defense(pixels)
            fitting = (answers.stage == stage) & (answers.labels == label) & (answers.band != 0)
            (folder / f"{kind}-{LABELS[label]}.png").write_bytes(encode_png(pixels[fitting.int().argmax()]))


def write_demo_test_set(test: Split, folder: Path, count: int) -> None:
    """`count` clean and `count` triggered images, half with each trigger, filed by true class."""
    order = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))
    clean, others = test[order[:count]], test[order[test.labels[order] != TARGET][:count]]
    for name, split in (("clean", clean), ("triggered", others)):
        for index, (pixels, label) in enumerate(zip(split.pixels / 255, split.labels.tolist(), strict=True)):
            kind = list(BACKDOORS)[index % 2] if name == "triggered" else name
            image = BACKDOORS[kind].apply(pixels[None])[0] if kind in BACKDOORS else pixels
            path = folder / name / LABELS[label] / f"{kind}-{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(image))
