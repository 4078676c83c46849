"""Table II: the seconds that each defense takes for one image, sent alone."""

import json
import platform
import re
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch

from litebd.files import atomic
from litebd.lab.experiments.defenses import DEFENSES
from litebd.lab.experiments.plan import Cell, by_victim
from litebd.lab.experiments.scenario import Protocol, Scenario
from litebd.lab.victims.store import VictimStore
from litebd.progress import progress

IMAGES = 2  # of each kind, for each victim


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {torch.get_num_threads()} cores"


def time_cells(cells: list[Cell], store: VictimStore, protocol: Protocol, path: Path) -> None:
    seconds: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: {"clean": [], "triggered": []})
    for index, (which, group) in enumerate(progress(by_victim(cells).items(), "timing", "victim")):
        scenario = Scenario(store, which, protocol)
        for cell in group:
            for kind, times in _time(scenario, cell, IMAGES * index).items():
                seconds[which.dataset, cell.defense][kind] += times
    rows: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for (dataset, defense), kinds in seconds.items():
        means = {kind: round(fmean(times), 4) for kind, times in kinds.items()}
        rows[dataset][defense] = means | {"images": len(kinds["clean"])}
    with atomic(path) as partial:
        result = {"hardware": hardware(torch.device(store.device)), "seconds": rows}
        partial.write_text(json.dumps(result, indent=1) + "\n")


@torch.inference_mode()
def _time(scenario: Scenario, cell: Cell, start: int) -> dict[str, list[float]]:
    """Each victim starts at another image. The one before it warms the defense up."""
    defender, device = DEFENSES[cell.defense].make(scenario), scenario.store.device
    seconds: dict[str, list[float]] = {"warm-up": [], "clean": [], "triggered": []}
    triggered, timed = scenario.triggered(cell.attack), range(start, start + IMAGES)
    for kind, (split, targets), rows in (
        ("warm-up", triggered, [start - 1]),
        ("clean", scenario.clean(), timed),
        ("triggered", triggered, timed),
    ):
        for row in rows:
            pixels, target = split.pixels[None, row % len(split)].to(device) / 255, targets[None, row % len(split)]
            began = time.perf_counter()
            defender(pixels, target.to(device)).labels.item()  # reading the label waits for a GPU
            seconds[kind].append(time.perf_counter() - began)
    del seconds["warm-up"]
    return seconds
