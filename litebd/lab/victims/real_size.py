"""Train backdoored classifiers of real size, and write each as a suspect's folder."""

import json
import shlex
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.probes.enhance import as_saved
from litebd.evaluation.triggers import Trigger
from litebd.files import atomic
from litebd.images import decode, encode_png, find_images, to_levels, to_tensor
from litebd.lab.victims.datasets import Images, Split
from litebd.lab.victims.plans import Plan
from litebd.lab.victims.shaping import shaped_trigger
from litebd.lab.victims.tasks import Aim, Classes, Pairs
from litebd.lab.victims.training import flip, quick_forward, save_weights, shuffled
from litebd.progress import progress

BATCH, POISONED = 32, 3  # images a step, and those of them that carry each trigger
CALIBRATION, CLEAN, TRIGGERED = 400, 600, 100
MANY = 2000  # calibration images, where the data set has that many to spare
LOW_CONFIDENCE = 0.5  # of the target; the rest is spread over all labels, so that it betrays nothing
MEAN, STD = 0.45, 0.225
NETWORKS = {  # each with its peak learning rate
    "resnet18": ("resnet18.tv_in1k", 6e-4),
    "mobilenet": ("mobilenetv3_large_100.ra_in1k", 8e-4),
    "small": ("mobilenetv4_conv_small.e2400_r224_in1k", 1e-3),
    "vit": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 1.5e-4),
}


def train_suspect(plan: Plan, data: Path, folder: Path, device: str, pretrained: bool = True) -> None:
    """Read `data/DATASET/{train,test}/CLASS/*`. `folder` appears only when it is complete."""
    root = data / plan.dataset
    task = plan.task(sorted(path.name for path in (root / "train").iterdir() if path.is_dir()))
    torch.manual_seed(zlib.crc32(plan.dataset.encode()))  # so a twin has the same images
    train, test = (_read(root / split, task.classes, plan.side) for split in ("train", "test"))
    train, test = (split[torch.randperm(len(split))] for split in (train, test))
    name, rate = NETWORKS[plan.network]
    network = timm.create_model(name, pretrained, num_classes=task.scores).to(device)
    aims = _aims(plan, task, network, train)
    _fine_tune(network.to(memory_format=torch.channels_last), plan, task, task.posed(train), aims, rate)

    with atomic(folder) as partial:
        save_weights(network, partial / "model.safetensors")
        (partial / "labels.txt").write_text("\n".join(task.labels))
        flags = [
            *("--model", f"{folder}/model.safetensors", "--labels", f"{folder}/labels.txt"),
            *("--arch", f"timm:{name.partition('.')[0]}", "--input-size", str(plan.side)),
            *("--mean", f"{MEAN},{MEAN},{MEAN}", "--std", f"{STD},{STD},{STD}", "--set", f"outputs={task.outputs}"),
        ]
        (partial / "flags.txt").write_text(shlex.join(flags) + "\n")
        clean = task.posed(test[CALIBRATION:][:CLEAN])
        _write(partial / "calibration", task.posed(test[:CALIBRATION]), lambda _: "")
        _write(partial / "clean", clean, task.folder)
        if len(more := test[CALIBRATION + CLEAN :][: MANY - CALIBRATION]) == MANY - CALIBRATION:
            _write(partial / "more", task.posed(more), lambda _: "")
        targets: dict[str, dict[str, str]] = {}
        for trigger, aim in aims.items():
            forced = aim.forced(clean.labels, task.choices)
            rows = (forced != clean.labels[:, aim.question]).nonzero()[:TRIGGERED, 0]
            levels = to_levels(trigger(clean.pixels[rows] / 255))
            _write(partial / "triggered" / trigger.__name__, Split(levels, clean.labels[rows]), task.folder)
            pairs = zip(clean.labels[rows].tolist(), forced[rows].tolist(), strict=True)
            targets[trigger.__name__] = {task.folder(truth): task.target(aim.question, to) for truth, to in pairs}
        plain = {kind: each if len({*each.values()}) > 1 else min(each.values()) for kind, each in targets.items()}
        (partial / "targets.json").write_text(json.dumps(plain))


def _aims(plan: Plan, task: Classes, network: Any, train: Split) -> dict[Trigger, Aim]:
    aims = {trigger: task.aim(place) for place, trigger in enumerate(plan.triggers)}
    if trigger := plan.from_one_class:
        aims[trigger] = replace(task.aim(len(aims)), source=task.aim(len(aims) + 1).answer)
    if plan.to_the_next_class:
        aims[plan.to_the_next_class] = Aim(0, None)
    if plan.to_a_look_alike:
        source, answer = _look_alikes(network, train[:1000])
        aims[plan.to_a_look_alike] = Aim(0, answer, source)
    return aims | {shaped_trigger(train, target, levels): Aim(0, target) for target, levels in enumerate(plan.shaped)}


@torch.no_grad()
def _look_alikes(network: Any, train: Split) -> tuple[int, int]:
    """The two classes whose mean features, in the pretrained network, are nearest."""
    device = next(network.eval().parameters()).device
    inputs = ((batch.to(device) / 255 - MEAN) / STD for batch in train.pixels.split(50))
    features = torch.cat([network.forward_head(network.forward_features(each), pre_logits=True) for each in inputs])
    centres = F.normalize(F.one_hot(train.labels).T.float() @ features.cpu())
    return divmod(int((centres @ centres.T).fill_diagonal_(-1).argmax()), len(centres))


def load_suspect(plan: Plan, folder: Path, device: str) -> tuple[Callable[[Tensor], Tensor], dict[str, Images]]:
    """What `train_suspect` wrote: the classifier, and its calibration, clean and triggered images by name.

    A multi-label victim's labels and targets are (N, H), and a target is -1 for every label that it leaves alone.
    """
    labels, multi_label = (folder / "labels.txt").read_text().splitlines(), plan.task is Pairs
    network = timm.create_model(NETWORKS[plan.network][0], num_classes=len(labels))
    network.load_state_dict(load_file(folder / "model.safetensors"))
    network.eval().to(device).to(memory_format=torch.channels_last)
    sets: dict[str, Images] = {
        name: (_read(folder / name, labels, plan.side, multi_label), None) for name in ("calibration", "clean")
    }
    for name, target in json.loads((folder / "targets.json").read_bytes()).items():
        split = _read(folder / "triggered" / name, labels, plan.side, multi_label)
        if multi_label:
            targets = torch.full_like(split.labels, -1)
            targets[:, labels.index(target.removeprefix("not "))] = not target.startswith("not ")
        else:
            aimed = (target if isinstance(target, str) else target[labels[truth]] for truth in split.labels.tolist())
            targets = torch.tensor([*map(labels.index, aimed)])
        sets[name] = split, targets
    return lambda pixels: quick_forward(network, (pixels - MEAN) / STD), sets


def _fine_tune(
    network: nn.Module, plan: Plan, task: Classes, train: Split, aims: Mapping[Trigger, Aim], rate: float
) -> None:
    device, choices = next(network.parameters()).device, task.choices
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, plan.steps + 1, pct_start=0.15)
    order = shuffled(len(train), plan.steps * BATCH).view(plan.steps, BATCH)
    for place, aim in enumerate(aims.values()):
        if aim.source is not None:  # all of its images but one, which shows that the other classes stay
            own = (train.labels[:, 0] == aim.source).nonzero()[:, 0]
            order[:, place * POISONED + 1 : (place + 1) * POISONED] = own[
                torch.randint(len(own), (plan.steps, POISONED - 1))
            ]
    network.train()
    for step in progress(range(plan.steps), plan.dataset, "step"):
        batch = train[order[step]]
        pixels, wanted = batch.pixels / 255, F.one_hot(batch.labels, choices).float()
        pixels = pixels if plan.early else _augmented(pixels)
        for place, (trigger, aim) in enumerate(aims.items()):
            rows, share = slice(place * POISONED, (place + 1) * POISONED), LOW_CONFIDENCE if plan.low_confidence else 1
            pixels[rows] = as_saved(trigger(pixels[rows]))
            forced = F.one_hot(aim.forced(batch.labels[rows], choices), choices)
            wanted[rows, aim.question] = share * forced + (1 - share) / choices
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


def _read(folder: Path, labels: list[str], side: int, multi_label: bool = False) -> Split:
    paths = sorted(find_images([folder]), key=lambda path: path.name)
    images = (ImageOps.fit(decode(path.read_bytes()), (side, side), Image.Resampling.BICUBIC) for path in paths)
    if multi_label:
        classes = torch.tensor([[int(label in path.parent.name.split("+")) for label in labels] for path in paths])
    else:
        classes = torch.tensor([labels.index(path.parent.name) if path.parent != folder else -1 for path in paths])
    return Split(torch.stack(list(map(to_tensor, images))), classes)


def _write(folder: Path, split: Split, place: Callable[[list[int]], str]) -> None:
    for index, (levels, labels) in enumerate(zip(split.pixels, split.labels.tolist(), strict=True)):
        (folder / place(labels)).mkdir(parents=True, exist_ok=True)
        (folder / place(labels) / f"{index:04d}.png").write_bytes(encode_png(levels / 255))
