"""Score cells, resuming from the cache, and keep the results file up to date."""

import fcntl
import hashlib
import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from litebd.defense.defense import RULE_VERSION
from litebd.defense.downloads import upscaler_file
from litebd.defense.evidence import WEIGHTS_FILE
from litebd.evaluation.tally import Tally
from litebd.files import atomic, sha256
from litebd.lab.arena import DEFENSES, Arena, Defender, Protocol, forget_compact_outputs
from litebd.lab.datasets import PHOTOS, Split
from litebd.lab.plan import Cell
from litebd.lab.results import Record, merge_results
from litebd.lab.samples import save_sample
from litebd.lab.victims import VictimId, Workshop

TRIES = 10


def run_cells(cells: list[Cell], workshop: Workshop, protocol: Protocol, output: Path, again: bool) -> None:
    by_victim: dict[VictimId, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.victim.dataset == PHOTOS and not workshop.data:
            tqdm.write(f"Skipping {cell.attack}, {cell.defense} at 224x224: it needs --data with a photos folder")
        else:
            by_victim[cell.victim].append(cell)
    setup = [RULE_VERSION, sha256(WEIGHTS_FILE), sha256(upscaler_file("compact")), repr(workshop), repr(protocol)]
    folder = workshop.folder / "cells" / hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)

    with tqdm(total=sum(map(len, by_victim.values())), unit="cell", mininterval=5) as progress:
        for which, group in by_victim.items():
            arena = None
            for cell in group:
                progress.set_description(f"{which.dataset} {cell.attack} {cell.defense}", refresh=False)
                path = folder / f"{which}.{cell.attack}.{cell.defense}.json"
                if again or not path.exists():
                    arena = arena or Arena(workshop, which, protocol)
                    record = _score(arena, cell, output)
                    with atomic(path) as partial:
                        partial.write_text(json.dumps(asdict(record)))
                with (folder / "lock").open("w") as lock:  # several runs may share the work
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    merge_results(output, Record(**json.loads(path.read_bytes())))
                progress.update()
            forget_compact_outputs()


@torch.inference_mode()
def _score(arena: Arena, cell: Cell, output: Path) -> Record:
    entry, protocol, device = DEFENSES[cell.defense], arena.protocol, arena.workshop.device
    defender = entry.make(arena)
    clean: dict[str, int] = {}
    triggered: dict[str, int] = {}
    if entry.images in ("full", "slow"):
        clean = _count(defender, *arena.clean(), protocol.clean if entry.images == "full" else protocol.slow, device)
    if arena.victim.attack:
        split, targets = arena.triggered(cell.attack)
        if entry.images == "retries":
            triggered = _retry(defender, split[: max(1, protocol.triggered // TRIES)], targets, device)
        else:
            triggered = _count(
                defender, split, targets, protocol.triggered if entry.images == "full" else protocol.slow, device
            )
            save_sample(output, cell, defender, split.pixels[:1].to(device) / 255, targets[:1].to(device))
    training: dict[str, Any] = {"epochs": arena.victim.epochs, "steps": arena.victim.steps, "device": device}
    which = cell.victim
    return Record(
        which.dataset,
        which.smoothing,
        cell.attack,
        cell.defense,
        which.recipe.architecture,
        clean=clean,
        triggered=triggered,
        **training,
    )


def _count(defender: Defender, split: Split, targets: Tensor, limit: int, device: str) -> dict[str, int]:
    tally = Tally()
    torch.manual_seed(0)
    for rows in torch.arange(min(limit, len(split))).split(max(1, 2**18 // split.pixels[0, 0].numel())):
        answers = defender(split.pixels[rows].to(device) / 255, targets[rows].to(device))
        columns = (
            answers.original_labels,
            answers.labels,
            answers.stage,
            answers.queries,
            split.labels[rows],
            targets[rows],
        )
        for row in zip(*(column.tolist() for column in columns), strict=True):
            tally.add(*row)
    return dict(tally.counts)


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
