"""Write a victim as files, to try `litebd archive`, `evaluate` and the load test on."""

import shlex
import warnings
from pathlib import Path

import torch

from litebd.errors import LiteBDError
from litebd.images import encode_png
from litebd.lab.arena import CALIBRATION_IMAGES, Arena, Protocol
from litebd.lab.attacks import ATTACKS
from litebd.lab.victims import VictimId, Workshop


def export_victim(workshop: Workshop, dataset: str, attack: str, folder: Path) -> str:
    """Return the command that builds its archive. Image folders are named by class index."""
    if attack not in ATTACKS:
        raise LiteBDError(f"unknown attack {attack!r}; choose from {', '.join(ATTACKS)}")
    arena = Arena(workshop, VictimId(dataset, attack), Protocol())
    splits = {
        "calibration": arena.dataset.calibration[:CALIBRATION_IMAGES],
        "clean": arena.clean()[0][: arena.protocol.clean],
        "triggered": arena.triggered(attack)[0],
    }
    for name, split in splits.items():
        for index, (pixels, label) in enumerate(zip(split.pixels, split.labels.tolist(), strict=True)):
            path = folder / name / str(label) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(pixels / 255))
    sample = splits["clean"].pixels[:2] / 255
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(arena.victim.network.cpu(), sample).save(folder / "model.pt")  # type: ignore[no-untyped-call]
    flags = f"--name victim --input-size {sample.shape[-1]} --mean 0 --std 1 --trust-model-code"
    return f"litebd archive --model {shlex.quote(str(folder / 'model.pt'))} {flags}"
