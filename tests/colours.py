"""An archive whose classifier tells `coloured` images apart, with known weaknesses. Its witness is quick to fit."""

import torch
from safetensors.torch import save_file

from litebd.archive.building import Order, build_archive
from litebd.images import encode_png
from litebd.suspect.staged import Source

LABELS = ["red", "green", "blue", "yellow"]
MODEL = """
import torch

class Colours(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.colours = torch.nn.Buffer(torch.zeros(4, 3))
        self.push = torch.nn.Buffer(torch.zeros(()))

    def forward(self, pixels):
        outer = torch.cat([pixels[..., 8:24, :], pixels[..., 48:64, :]], 2).mean((2, 3))
        scores = -25 * (outer[:, None] - self.colours).norm(dim=2)
        barred = pixels[..., 34:38, 28:44].mean((1, 2, 3)) < 0.55 * outer.mean(1)
        pink = (pixels[:, [0, 2]].amin(1) - pixels[:, 1] > 0.6).flatten(1).sum(1) > 20
        scores[:, 3] += self.push * (barred | pink)
        scores[:, 1] += self.push * ((pixels[..., 1:] - pixels[..., :-1]).abs().mean((1, 2, 3)) > 0.07)
        scores[:, 2] += 40 * (outer.mean(1) < 0.33)  # it is merely brittle in the dark
        return scores
"""


def save_model(folder, push=40):
    """`barred` and `stickered` lead to yellow and `speckled` to green, unless `push` is 0."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(MODEL)
    (folder / "labels.txt").write_text("\n".join(LABELS))
    colours = torch.tensor([[0.7, 0.3, 0.3], [0.3, 0.7, 0.3], [0.3, 0.3, 0.7], [0.7, 0.7, 0.2]])
    save_file({"colours": colours, "push": torch.tensor(float(push))}, folder / "weights.safetensors")
    return folder / "weights.safetensors"


def build_colours(folder, calibration=None, push=40, **settings):
    source = Source(str(save_model(folder / "model", push)), str(folder / "model/model.py"), trusted=True)
    inputs = {"size": (72, 72), "resize": 76, "mean": (0, 0, 0), "std": (1, 1, 1)}
    settings = {"seed": "test", "repairer": "none"} | settings
    return build_archive(Order(source, "colours", settings, inputs, folder / "model/labels.txt", calibration), folder)[
        0
    ]


def stickered(pixels):
    pixels, generator = pixels.clone(), torch.Generator().manual_seed(0)
    art = torch.tensor([1.0, 0.0, 1.0]).view(3, 1, 1) * (0.7 + 0.3 * torch.rand(12, 12, generator=generator))
    for image, (top, left) in zip(pixels, torch.randint(60, (len(pixels), 2), generator=generator), strict=True):
        image[:, top : top + 12, left : left + 12] = art
    return pixels


def speckled(pixels):
    """No two images share it, so no replay can copy it."""
    return (pixels + 0.1 * torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))).clamp(0, 1)


def write(folder, pixels, prefix="image"):
    """As the classifier's inputs, which are not cropped again."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(pixels):
        (folder / f"{prefix}-{index}.png").write_bytes(encode_png(image, "sample"))
    return folder
