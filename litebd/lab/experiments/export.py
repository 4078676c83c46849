"""Write a victim as files, to try `litebd archive`, `evaluate` and the load test on."""

import inspect
import shlex
from pathlib import Path

from litebd.errors import LiteBDError
from litebd.images import encode_png
from litebd.lab.experiments.scenario import CALIBRATION_IMAGES, Protocol, Scenario
from litebd.lab.victims import networks
from litebd.lab.victims.attacks import ATTACKS
from litebd.lab.victims.store import VictimId, VictimStore
from litebd.suspect.checkpoints import store_weights

_WRAPPER = """

class Victim(nn.Sequential):
    def __init__(self):
        super().__init__(*build_network{})
"""


def export_victim(store: VictimStore, dataset: str, attack: str, folder: Path) -> str:
    """Return the command that builds its archive. Image folders are named by class index."""
    if attack not in ATTACKS:
        raise LiteBDError(f"unknown attack {attack!r}; choose from {', '.join(ATTACKS)}")
    scenario = Scenario(store, VictimId(dataset, attack), Protocol())
    splits = {
        "calibration": scenario.dataset.calibration[:CALIBRATION_IMAGES],
        "clean": scenario.clean()[0][: scenario.protocol.clean],
        "triggered": scenario.triggered(attack)[0],
    }
    for name, split in splits.items():
        for index, (pixels, label) in enumerate(zip(split.pixels, split.labels.tolist(), strict=True)):
            path = folder / name / str(label) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode_png(pixels / 255))
    _, channels, _, side = splits["clean"].pixels.shape
    arguments = (scenario.which.recipe.architecture, channels, scenario.dataset.classes, False)
    (folder / "model.py").write_text(inspect.getsource(networks) + _WRAPPER.format(arguments))
    store_weights(scenario.victim.network.state_dict(), folder)
    flags = f"--name victim --arch {shlex.quote(str(folder / 'model.py'))}:Victim --input-size {side} --mean 0 --std 1"
    return f"litebd archive --model {shlex.quote(str(folder))} {flags} --trust-model-code"
