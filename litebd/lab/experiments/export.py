"""Write a victim as files, to try `litebd archive`, `evaluate` and the load test on."""

import inspect
import shlex
from pathlib import Path

from litebd.errors import LiteBDError
from litebd.images import encode_png
from litebd.lab.experiments.arena import CALIBRATION_IMAGES, Arena, Protocol
from litebd.lab.victims import networks
from litebd.lab.victims.attacks import ATTACKS
from litebd.lab.victims.workshop import VictimId, Workshop
from litebd.suspect.checkpoints import store_weights

_WRAPPER = """

class Victim(nn.Sequential):
    def __init__(self):
        super().__init__(*build_network{})
"""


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
    _, channels, _, side = splits["clean"].pixels.shape
    arguments = (arena.which.recipe.architecture, channels, arena.dataset.classes, False)
    (folder / "model.py").write_text(inspect.getsource(networks) + _WRAPPER.format(arguments))
    store_weights(arena.victim.network.state_dict(), folder)
    flags = f"--name victim --arch {shlex.quote(str(folder / 'model.py'))}:Victim --input-size {side} --mean 0 --std 1"
    return f"litebd archive --model {shlex.quote(str(folder))} {flags} --trust-model-code"
