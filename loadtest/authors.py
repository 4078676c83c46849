"""Time the defense on decoded pixels, in turns with Lite-BD as its authors run it."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from litebd import Defense, NameWitness
from litebd.archive.contents import Contents
from litebd.archive.fast_path import use_graphs
from litebd.lab.victims.attacks import TARGET
from litebd.speedups.graphs import CudaGraphs
from loadtest import reference
from loadtest.stock import plain_classifier
from loadtest.subjects import Subject
from loadtest.turns import Task, run_in_turns

_MOST_IMAGES = {32: 500, 224: 100}
_BASELINE_IMAGES = {32: 9, 224: 3}


def against_the_authors(subject: Subject, contents: Contents, weights: Path | None) -> list[dict[str, Any]]:
    """On traffic with 2% triggered. The baseline's time is that of an image which takes all 50 band queries."""
    files, device = next(iter(subject.traffic.values())).mixed(0.02)[: _MOST_IMAGES[subject.side]], contents.device
    levels = torch.stack([contents.pixels(path.read_bytes()) for path in files])
    tasks = {"calibrated, batch of 32": Task(contents.defense, levels.split(32))}
    if device.type == "cuda":
        tasks["calibrated, batch of 256"] = Task(contents.defense, [levels[torch.arange(256) % len(levels)]] * 8)
    with tempfile.TemporaryDirectory() as folder:
        if weights is None:
            torch.save({"params_ema": reference.rrdbnet().state_dict()}, weights := Path(folder) / "random.pth")
        upsampler = reference.real_esrganer(weights, device)
        if subject.side == 32:
            tasks |= _uncalibrated(contents, levels, weights)
        elif names := NameWitness.of(contents.labels):
            named = Defense(contents.classifier, twin=contents.classifier.twin, device=device, names=names, seed=0)
            tasks["no calibration, batch of 32"] = Task(named, levels.split(32))
    plain = plain_classifier(subject.folder / "none.mar", device)
    baseline = Task(
        lambda batch: reference.purify(plain, upsampler, batch[0].to(device) / 255, TARGET, to_the_end=True),
        levels[: _BASELINE_IMAGES[subject.side]].split(1),
    )
    run_in_turns(baseline, *tasks.values())
    theirs = statistics.median(baseline.seconds)
    rows = [{"defense": "the authors' procedure", "ms": round(1e3 * theirs, 1), "queries": None, "speed_up": None}]
    return rows + [{"defense": name} | _row(task, theirs) for name, task in tasks.items()]


def _uncalibrated(contents: Contents, levels: Tensor, weights: Path) -> dict[str, Task]:
    classifier, device = contents.classifier, contents.device
    default = Defense(classifier, twin=classifier.twin, device=device, seed=0)
    if contents.graphs:
        use_graphs(default, CudaGraphs(device), contents.preprocessing.channels, contents.preprocessing.size)
        for batch in (*levels.split(32), *levels[:200].split(1)):  # captures the graphs
            default(batch)
    paper = Defense(classifier, device=device, rule="paper", upscaler=weights, scale=0.5, seed=0)
    return {
        "no calibration, batch of 32": Task(default, levels.split(32)),
        "no calibration, one image": Task(default, levels[:200].split(1)),
        "`rule: paper` with Real-ESRGAN, batch of 32": Task(paper, [levels[:32]]),
    }


def _row(task: Task, theirs: float) -> dict[str, Any]:
    images = sum(map(len, task.batches))
    seconds, queries = sum(task.seconds) / images, sum(int(answers.queries.sum()) for answers in task.results) / images
    return {"ms": round(1e3 * seconds, 3), "queries": round(queries, 2), "speed_up": round(theirs / seconds, 1)}
