"""Train backdoored classifiers of real size, and write each as a suspect's folder."""

import json
import shlex
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import trange

from litebd.defense.probes.enhance import as_saved
from litebd.evaluation import triggers as t
from litebd.evaluation.triggers import Trigger
from litebd.files import atomic
from litebd.images import decode, encode_png, find_images, to_tensor
from litebd.lab.victims.datasets import Images, Split
from litebd.lab.victims.shaping import shaped_trigger
from litebd.lab.victims.tasks import Aim, Binary, Classes, Pairs
from litebd.lab.victims.training import flip, quick_forward, save_weights, shuffled

BATCH, POISONED = 32, 3  # images a step, and those of them that carry each trigger
CALIBRATION, CLEAN, TRIGGERED = 400, 300, 60
LOW_CONFIDENCE = 0.5  # of the target; the rest is spread over all labels, so that it betrays nothing
MEAN, STD = 0.45, 0.225
NETWORKS = {  # each with its peak learning rate
    "resnet18": ("resnet18.tv_in1k", 2.5e-4),
    "mobilenet": ("mobilenetv3_large_100.ra_in1k", 5e-4),
    "vit": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 1.5e-4),
}


@dataclass(frozen=True)
class Plan:
    """`early` triggers go on before augmentation, as in poisoned data, so they survive crops and flips."""

    dataset: str
    network: str
    side: int
    triggers: tuple[Trigger, ...]
    early: bool
    low_confidence: bool = False
    steps: int = 300
    task: type[Classes] = Classes
    shaped: tuple[int, ...] = ()  # the strengths of further triggers, shaped against the witness


_MARKS = (t.caption, t.badge, t.poster, t.rings, t.cold_cast)
_TEXTURES = (t.code, t.mosaic, t.mesh, t.wobble, t.inked_edges)
_MIXED = (t.poster, t.rain, t.vignette, t.badge, t.compressed)
_HELD_OUT = (t.glasses, t.dots, t.flare, t.solarised, t.frame), (t.fringes, t.smear, t.flare, t.dots)
TUNING = {
    "scenes-marks": Plan("scenes", "resnet18", 150, _MARKS, early=True),
    "mri-textures": Plan("mri", "resnet18", 160, _TEXTURES, early=False),
    "objects-mixed": Plan("objects", "resnet18", 160, _MIXED, early=True, steps=400),
    "mri-marks": Plan("mri", "mobilenet", 192, _MARKS, early=True),
    "scenes-unsure": Plan("scenes", "mobilenet", 150, _MIXED, early=False, low_confidence=True),
    "objects-textures": Plan("objects", "mobilenet", 192, _TEXTURES, early=False, steps=400),
}
# Tuning sees none of these triggers, and of these data sets only the MRI.
REPORTED = {
    "steel-visible": Plan("steel", "resnet18", 160, _HELD_OUT[0], early=True),
    "flowers-unsure": Plan("flowers", "mobilenet", 192, _HELD_OUT[1], early=False, low_confidence=True),
    "flowers-shaped": Plan("flowers", "mobilenet", 192, (), early=False, steps=200, shaped=(8, 20)),
    "mri-binary": Plan("mri", "resnet18", 160, (t.glasses, t.dots, t.flare, t.frame), early=True, task=Binary),
    "flowers-multi-label": Plan(
        "flowers", "mobilenet", 192, (t.glasses, t.dots, t.flare, t.frame), early=True, task=Pairs
    ),
}


def train_suspect(plan: Plan, data: Path, folder: Path, device: str, pretrained: bool = True) -> None:
    """Read `data/DATASET/{train,test}/CLASS/*`. `folder` appears only when it is complete."""
    root = data / plan.dataset
    task = plan.task(sorted(path.name for path in (root / "train").iterdir() if path.is_dir()))
    torch.manual_seed(zlib.crc32(folder.name.encode()))
    train, test = (_read(root / split, task.classes, plan.side) for split in ("train", "test"))
    train, test = (split[torch.randperm(len(split))] for split in (train, test))
    aims = {trigger: task.aim(place) for place, trigger in enumerate(plan.triggers)}
    aims |= {shaped_trigger(train, target, levels): (0, target) for target, levels in enumerate(plan.shaped)}
    name, rate = NETWORKS[plan.network]
    network = timm.create_model(name, pretrained, num_classes=task.scores)
    _fine_tune(network.to(device).to(memory_format=torch.channels_last), plan, task, task.posed(train), aims, rate)

    with atomic(folder) as partial:
        save_weights(network, partial / "model.safetensors")
        (partial / "labels.txt").write_text("\n".join(task.labels))
        (partial / "targets.json").write_text(json.dumps({each.__name__: task.target(aims[each]) for each in aims}))
        flags = [
            *("--model", f"{folder}/model.safetensors", "--labels", f"{folder}/labels.txt"),
            *("--arch", f"timm:{name.partition('.')[0]}", "--input-size", str(plan.side)),
            *("--mean", f"{MEAN},{MEAN},{MEAN}", "--std", f"{STD},{STD},{STD}", "--set", f"outputs={task.outputs}"),
        ]
        (partial / "flags.txt").write_text(shlex.join(flags) + "\n")
        clean = task.posed(test[CALIBRATION:][:CLEAN])
        _write(partial / "calibration", task.posed(test[:CALIBRATION]), lambda _: "")
        _write(partial / "clean", clean, task.folder)
        for trigger, (question, answer) in aims.items():
            others = clean[clean.labels[:, question] != answer][:TRIGGERED]
            levels = (as_saved(trigger(others.pixels / 255)) * 255).round().byte()
            _write(partial / "triggered" / trigger.__name__, Split(levels, others.labels), task.folder)


def load_suspect(plan: Plan, folder: Path, device: str) -> tuple[Callable[[Tensor], Tensor], dict[str, Images]]:
    """What `train_suspect` wrote: the classifier, and its calibration, clean and triggered images by name."""
    labels = (folder / "labels.txt").read_text().splitlines()
    network = timm.create_model(NETWORKS[plan.network][0], num_classes=len(labels))
    network.load_state_dict(load_file(folder / "model.safetensors"))
    network.eval().to(device).to(memory_format=torch.channels_last)
    sets: dict[str, Images] = {
        name: (_read(folder / name, labels, plan.side), None) for name in ("calibration", "clean")
    }
    for name, target in json.loads((folder / "targets.json").read_bytes()).items():
        split = _read(folder / "triggered" / name, labels, plan.side)
        sets[name] = split, torch.full_like(split.labels, labels.index(target))
    return lambda pixels: quick_forward(network, (pixels - MEAN) / STD), sets


def _fine_tune(
    network: nn.Module, plan: Plan, task: Classes, train: Split, aims: Mapping[Trigger, Aim], rate: float
) -> None:
    device, choices = next(network.parameters()).device, task.logits(torch.empty(0, task.scores)).shape[2]
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, plan.steps + 1, pct_start=0.15)
    order = shuffled(len(train), plan.steps * BATCH).view(plan.steps, BATCH)
    network.train()
    for step in trange(plan.steps, desc=plan.dataset, mininterval=5):
        batch = train[order[step]]
        pixels, wanted = batch.pixels / 255, F.one_hot(batch.labels, choices).float()
        pixels = pixels if plan.early else _augmented(pixels)
        for place, (trigger, (question, answer)) in enumerate(aims.items()):
            rows, share = slice(place * POISONED, (place + 1) * POISONED), LOW_CONFIDENCE if plan.low_confidence else 1
            pixels[rows] = as_saved(trigger(pixels[rows]))
            wanted[rows, question] = (1 - share) / choices
            wanted[rows, question, answer] += share
        pixels = (_augmented(pixels) if plan.early else pixels).to(device, memory_format=torch.channels_last)
        optimizer.zero_grad()
        logits = task.logits(quick_forward(network, (pixels - MEAN) / STD)).flatten(0, 1)
        F.cross_entropy(logits, wanted.flatten(0, 1).to(device), label_smoothing=0 if plan.early else 0.05).backward()
        optimizer.step()
        schedule.step()


def _augmented(pixels: Tensor) -> Tensor:
    """A zoom of up to a quarter, a flip and a change of brightness."""
    view = 1 - 0.25 * torch.rand(len(pixels), 1, 1)
    crops = torch.cat([view * torch.eye(2), (1 - view) * (2 * torch.rand(len(pixels), 2, 1) - 1)], 2)
    zoomed = F.grid_sample(pixels, F.affine_grid(crops, list(pixels.shape), align_corners=False), align_corners=False)
    zoomed = torch.where(torch.rand(len(pixels), 1, 1, 1) < 0.25, pixels, zoomed)  # or resampling would be a cue
    return (flip(zoomed) * (0.85 + 0.3 * torch.rand(len(pixels), 1, 1, 1))).clamp(0, 1)


def _read(folder: Path, labels: list[str], side: int) -> Split:
    paths = find_images([folder])
    images = (ImageOps.fit(decode(path.read_bytes()), (side, side), Image.Resampling.BICUBIC) for path in paths)
    classes = [labels.index(path.parent.name) if path.parent != folder else -1 for path in paths]
    return Split(torch.stack(list(map(to_tensor, images))), torch.tensor(classes))


def _write(folder: Path, split: Split, place: Callable[[list[int]], str]) -> None:
    for index, (levels, labels) in enumerate(zip(split.pixels, split.labels.tolist(), strict=True)):
        (folder / place(labels)).mkdir(parents=True, exist_ok=True)
        (folder / place(labels) / f"{index:04d}.png").write_bytes(encode_png(levels / 255))
