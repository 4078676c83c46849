"""The README's picture: photos with each of the 1,000-class victim's triggers, before and after the defense."""

from itertools import cycle
from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import ImageOps

from litebd.defense.defense import Defense
from litebd.defense.witness.names import NameWitness
from litebd.images import decode, to_image, to_tensor
from litebd.lab.victims.attacks import LARGE, TARGET
from litebd.lab.victims.datasets import PHOTOS, imagenet_labels
from litebd.lab.victims.store import VictimId, VictimStore


def draw_picture(store: VictimStore, photos: list[Path], output: Path) -> None:
    """The triggers take the photos in turn. The defense has no calibration."""
    victim, names = store.victim(VictimId(PHOTOS, "four-backdoors")), imagenet_labels()
    clean = (to_tensor(ImageOps.fit(decode(path.read_bytes()), (224, 224)))[None] / 255 for path in cycle(photos))
    torch.manual_seed(0)
    sent = torch.cat([attack.apply(pixels) for attack, pixels in zip(LARGE.values(), clean, strict=False)])
    answers = Defense(victim.network, names=NameWitness.of(names), device=store.device, seed="report")(sent)

    figure = Figure((8, 4.5), layout="constrained")
    rows = ("as sent", sent, answers.original_labels), ("as returned", answers.pixels, answers.labels)
    for panels, (title, images, labels) in zip(figure.subplots(2, len(LARGE)), rows, strict=True):
        for axes, pixels, label, kind in zip(panels, images, labels.tolist(), LARGE, strict=True):
            axes.imshow(to_image(pixels))
            axes.set(xticks=[], yticks=[], title=kind if images is sent else "")
            name = names[label].partition(",")[0]
            axes.set_xlabel(name, color="#b3261e" if label == TARGET else "black")
        panels[0].set_ylabel(title)
    figure.savefig(output, dpi=100, pil_kwargs={"quality": 90})
