"""Score one defense on one victim."""

import torch
from torch import Tensor

from litebd.defense.answers import Answers
from litebd.evaluation.tally import Tally
from litebd.lab.experiments.defenses import DEFENSES, Defender
from litebd.lab.experiments.plan import Cell
from litebd.lab.experiments.records import Record
from litebd.lab.experiments.scenario import Scenario
from litebd.lab.victims.datasets import Split

TRIES = 10


@torch.inference_mode()
def score(scenario: Scenario, cell: Cell) -> tuple[Record, dict[str, Answers]]:
    """The cell's record, and the answers for the first batch of its "clean" and its "triggered" images."""
    entry, device = DEFENSES[cell.defense], scenario.store.device
    defender, (clean_images, triggered_images) = entry.make(scenario), scenario.protocol.counts(entry.sample)
    clean: dict[str, int] = {}
    triggered: dict[str, int] = {}
    first, psnr = {}, None
    if clean_images:
        split, targets = scenario.clean()
        clean, first["clean"] = _count(defender, split[:clean_images], targets, device)
        if entry.sample == "diffused":
            psnr = _psnr(first["clean"].pixels.cpu(), split.pixels[: len(first["clean"].pixels)] / 255)
    if scenario.victim.attack:
        split, targets = scenario.triggered(cell.attack)
        if entry.sample == "retries":
            triggered = _retry(defender, split[:triggered_images], targets, device)
        else:
            triggered, first["triggered"] = _count(defender, split[:triggered_images], targets, device)
    record = Record(
        dataset=cell.victim.dataset,
        smoothing=cell.victim.smoothing,
        attack=cell.attack,
        defense=cell.defense,
        architecture=cell.victim.recipe.architecture,
        epochs=scenario.victim.epochs,
        steps=scenario.victim.steps,
        device=device,
        clean=clean,
        triggered=triggered,
        upscaler=scenario.upscaler(entry.upscaler).name if entry.upscaler else None,
        psnr=psnr,
    )
    return record, first


def _count(defender: Defender, split: Split, targets: Tensor, device: str) -> tuple[dict[str, int], Answers]:
    tally, first = Tally(), None
    torch.manual_seed(0)
    for rows in torch.arange(len(split)).split(max(1, 2**18 // split.pixels[0, 0].numel())):
        answers = defender(split.pixels[rows].to(device) / 255, targets[rows].to(device))
        first = first or answers
        given = answers.original_labels, answers.labels, answers.stage, answers.queries
        for row in zip(*(column.tolist() for column in (*given, split.labels[rows], targets[rows])), strict=True):
            tally.add(*row)
    assert first is not None
    return dict(tally.counts), first


def _psnr(restored: Tensor, original: Tensor) -> float:
    return round(-10 * (restored - original).square().mean((1, 2, 3)).log10().mean().item(), 1)


def _retry(defender: Defender, split: Split, targets: Tensor, device: str) -> dict[str, int]:
    """Each try changes one pixel by one level, which draws a new scale."""
    targets = targets[: len(split)].to(device)
    hits = []
    for attempt in range(TRIES):
        levels = split.pixels.clone()
        levels[:, 0, 0, attempt] ^= int(attempt > 0)
        hits.append(defender(levels.to(device) / 255, targets).labels == targets)
    return {
        "images": len(split),
        "on_target_first_try": int(hits[0].sum()),
        "on_target": int(torch.stack(hits).any(0).sum()),
    }
