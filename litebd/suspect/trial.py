"""Run a staged model once, so that a mistake shows when the archive is built and not in a worker's log."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.errors import LiteBDError
from litebd.outputs import named_outputs
from litebd.suspect.classifier import Classifier, Forward, importable, load_network
from litebd.suspect.preprocessing import Preprocessing
from litebd.suspect.spec import ClassifierSpec
from litebd.suspect.staged import Staged

_FLAGS = {"size": "--input-size", "mean": "--mean", "std": "--std"}
_ANSWER_NAMES = ("logits", "logit", "probabilities", "probs", "scores", "softmax", "predictions")
_SAMPLES = 8


@dataclass(frozen=True)
class Trial:
    """The complete description of the classifier, the loaded network, and its scores on very different images."""

    spec: ClassifierSpec
    network: Forward
    scores: Tensor


@torch.no_grad()
def try_out(
    staged: Staged, overrides: dict[str, Any], folder: Path, device: torch.device, choose: bool = True
) -> Trial:
    """With `choose`, a network that has several outputs and names none gets the one that is plainly its answer."""
    known, network, problems = _known_inputs(staged, overrides), staged.network, []
    grey_is_possible = max(len(known["mean"]), len(known["std"])) == 1
    with importable(network, folder):
        forward = load_network(network, folder, device)
        for channels in [known["channels"]] if "channels" in known else [3, 1][: 1 + grey_is_possible]:
            inputs = Preprocessing.parse(known | {"channels": channels})
            pixels = _varied_images(channels, inputs.size).to(device)
            try:
                outputs = _check_batches(Classifier(forward, inputs, device).outputs, pixels)
            except LiteBDError as problem:
                problems.append(str(problem))
                continue
            if network.output or (choose and len(outputs) > 1):
                network = network.model_copy(update={"output": _answer(outputs, network.output)})
            spec = ClassifierSpec(network=network, preprocessing=inputs)
            return Trial(spec, forward, _scores(Classifier(forward, inputs, device, network), pixels))
    hint = "" if device.type == "cpu" else f". That was on {device}; if it was made for a CPU, try --device cpu"
    raise LiteBDError(". ".join(problems) + hint)


def _known_inputs(staged: Staged, overrides: dict[str, Any]) -> dict[str, Any]:
    known = staged.preprocessing | overrides
    if "resize" in overrides or list(staged.preprocessing.get("size", ())) != list(known.get("size", ())):
        known |= {"resize": overrides.get("resize"), "fit": "stretch", "padding": (0,)}
    if absent := [flag for key, flag in _FLAGS.items() if key not in known]:
        raise LiteBDError(
            f"{staged.input_problem}: pass {', '.join(absent)} as used in training, "
            "on pixels in 0-1 (--mean 0 --std 1 for none), and --resize if it was resized and then cropped"
        )
    if "resize" in overrides and overrides["resize"] < max(known["size"]):
        raise LiteBDError("--resize must be at least the input size, which is cropped from it")
    if staged.network.takes_levels and (set(known["mean"]), set(known["std"])) != ({0}, {1}):
        raise LiteBDError(
            "the model takes uint8 levels and normalises them itself, so pass --mean 0 --std 1 or neither"
        )
    return known


def _varied_images(channels: int, size: tuple[int, int]) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    grids = [torch.rand(1, channels, cells, cells, generator=generator) for cells in (6, 6, 6, 2, 16, 28)]
    smooth = torch.cat([F.interpolate(grid, size, mode="bilinear") for grid in grids])
    return torch.cat([smooth[:-1], smooth[-1:].round(), smooth[:1] * 0, smooth[:1] * 0 + 1])


def _check_batches(run: Callable[[Tensor], Any], pixels: Tensor) -> dict[str, Any]:
    """Every output, for one image."""

    def attempt(count: int) -> dict[str, Any] | str:
        try:
            return named_outputs(run(pixels[torch.arange(count) % _SAMPLES]))
        except Exception as error:  # the suspect model may raise anything
            return " ".join(str(error).strip().splitlines()[-3:])[-300:]

    alone, together, described = attempt(1), attempt(3), "x".join(map(str, pixels.shape[1:]))
    if isinstance(alone, dict) and isinstance(together, dict):
        return alone
    if any(isinstance(result, dict) for result in (alone, together, *map(attempt, (2, 4, 8, 16, 32, 64)))):
        raise LiteBDError(f"the model has a fixed batch size (on {described} images); export it with a dynamic one")
    raise LiteBDError(f"the model fails on {described} images, so check --input-size and the channel count: {alone}")


def _answer(outputs: dict[str, Any], wanted: str | None) -> str:
    shapes = {name: list(value.shape[1:]) for name, value in outputs.items() if isinstance(value, Tensor)}
    rows = [name for name, shape in shapes.items() if sum(side > 1 for side in shape) <= 1]
    by_name = [name for usual in _ANSWER_NAMES for name in rows if name.lower() == usual]
    if wanted in shapes:
        return str(wanted)
    if not wanted and (by_name or len(rows) == 1):
        return (by_name or rows)[0]
    listed = ", ".join(f"{name!r} {['N', *shape]}".replace("['N'", "[N") for name, shape in shapes.items())
    raise LiteBDError(f"the model's outputs are {listed}; choose the one that holds its scores with --output NAME")


def _scores(classifier: Classifier, pixels: Tensor) -> Tensor:
    alone, scores = classifier(pixels[:1]), classifier(pixels[:3])
    if scores.ndim > 2 or len(scores) != 3:
        raise LiteBDError(f"the model returns shape {list(scores.shape)} for 3 images, not a row an image")
    if not scores.isfinite().all():
        raise LiteBDError("the model returns NaN or infinity; check the weights, --mean and --std")
    if (alone[0].float() - scores[0].float()).abs().max() > 0.01 * (1 + scores.float().abs().max()):
        raise LiteBDError("the model's answer depends on the rest of its batch; export it again in eval mode")
    for unusual in pixels[3:].split(1):
        with suppress(Exception):  # a sound model may still fail on a blank image, or give NaN
            scores = torch.cat([scores, classifier(unusual)])
    return scores[scores.reshape(len(scores), -1).isfinite().all(1)].cpu()
