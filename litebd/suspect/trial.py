"""Run a staged model once, so that a mistake shows when the archive is built and not in a worker's log."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.errors import LiteBDError
from litebd.suspect.classifier import Classifier, load_network
from litebd.suspect.preprocessing import Preprocessing
from litebd.suspect.spec import ClassifierSpec
from litebd.suspect.staged import Staged

_FLAGS = {"size": "--input-size", "mean": "--mean", "std": "--std"}


@torch.inference_mode()
def try_out(staged: Staged, overrides: dict[str, Any], folder: Path) -> tuple[ClassifierSpec, Tensor]:
    """The complete description of the classifier, and its outputs on a few made-up images."""
    known = staged.preprocessing | overrides
    if (
        "size" in overrides
        and "resize" not in overrides
        and list(staged.preprocessing.get("size", ())) != list(known["size"])
    ):
        known["resize"] = None
    if absent := [flag for key, flag in _FLAGS.items() if key not in known]:
        raise LiteBDError(
            f"the model does not say how its input is prepared: pass {', '.join(absent)} as used in training, "
            "on pixels in 0-1 (--mean 0 --std 1 for none), and --resize if it was resized and then cropped"
        )
    device = torch.device("cpu")
    forward = load_network(staged.network, folder, device)
    grey_is_possible = max(len(known["mean"]), len(known["std"])) == 1
    problems = []
    for channels in [known["channels"]] if "channels" in known else [3, 1][: 1 + grey_is_possible]:
        preprocessing = Preprocessing.parse(known | {"channels": channels})
        try:
            outputs = _run(Classifier(forward, preprocessing, device), (channels, *preprocessing.size))
        except LiteBDError as problem:
            problems.append(str(problem))
        else:
            return ClassifierSpec(network=staged.network, preprocessing=preprocessing), outputs
    raise LiteBDError(". ".join(problems))


def _run(classifier: Classifier, shape: tuple[int, int, int]) -> Tensor:
    noise = torch.rand(64, shape[0], 6, 6, generator=torch.Generator().manual_seed(0))
    pixels = F.interpolate(noise, shape[1:], mode="bilinear")
    described = "x".join(map(str, shape))
    alone, together = (_attempt(classifier, pixels[:count]) for count in (1, 3))
    if isinstance(alone, Tensor) and isinstance(together, Tensor):
        if not together.isfinite().all():
            raise LiteBDError("the model returns NaN or infinity; check the weights, --mean and --std")
        if (alone[0].float() - together[0].float()).abs().max() > 0.01 * (1 + together.float().abs().max()):
            raise LiteBDError("the model's answer depends on the rest of its batch; export it again in eval mode")
        return together
    others = (_attempt(classifier, pixels[:count]) for count in (2, 4, 8, 16, 32, 64))
    if isinstance(alone, Tensor) or isinstance(together, Tensor) or any(isinstance(x, Tensor) for x in others):
        raise LiteBDError(f"the model has a fixed batch size (on {described} images); export it with a dynamic one")
    raise LiteBDError(f"the model fails on {described} images, so check --input-size and the channel count: {alone}")


def _attempt(classifier: Classifier, pixels: Tensor) -> Tensor | str:
    try:
        outputs = classifier(pixels)
    except Exception as error:  # the suspect model may raise anything
        return " ".join(str(error).strip().splitlines()[-3:])[-300:]
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != pixels.shape[:1]:
        return "it does not return one row an image"
    return outputs
