"""Match weights to a timm or torchvision architecture."""

import difflib
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision

from litebd.errors import LiteBDError
from litebd.suspect.checkpoints import Weights, prefixes_of, under_best_prefix
from litebd.suspect.classifier import build
from litebd.suspect.spec import Network

_PROBE_CLASSES = 7919
_TRANSFORMS_INPUT = ("googlenet", "inception_v3")  # the other names that both libraries have are the same networks


def match_architecture(name: str, stored: Weights, size: tuple[int, int] | None) -> tuple[Network, Weights, int]:
    """The network called `name` that these weights fit, the weights by its names, and its channel count."""
    problems, converted = [], None
    for candidate in list(_candidates(name, size)):
        shapes = _shapes(candidate)
        weights = under_best_prefix(stored, shapes)
        stem, head = _stem_and_head(shapes)
        channels = weights[stem].shape[1] if stem in weights and weights[stem].ndim == 4 else 3
        arguments = candidate.arguments | {"num_classes": len(weights[head]) if head in weights else 1000}
        if "in_chans" in arguments:
            arguments["in_chans"] = channels
        network = candidate.model_copy(update={"arguments": arguments})
        if not (problem := _misfit(_shapes(network), weights)):
            return network, weights, channels
        problems.append(f"{network.architecture}: {problem}")
        if str(network.architecture).startswith("timm:") and problem.endswith(("missing", "left over")):
            converted = (found, weights, channels) if (found := _converted_by_timm(network, weights)) else None
    if converted:
        return converted
    if len(prefixes := prefixes_of(weights)) > 1 and not weights.keys() & shapes.keys():
        problems[0] += f", and their names start with {', '.join(prefixes[:5])} (--weights takes those under one)"
    raise LiteBDError(
        f"the weights do not fit {problems[0]}. Check --arch and --input-size; "
        "for a changed architecture, pass its file as --arch model.py"
    )


def _converted_by_timm(network: Network, weights: Weights) -> Network | None:
    """timm's loader also takes the layouts of its earlier releases, and of a network's original authors."""
    heads = [value for name, value in weights.items() if re.search(r"(^|\.)(head|classifier|fc)\b.*weight$", name)]
    classes = next((len(value) for value in reversed(heads) if value.ndim > 1), network.arguments["num_classes"])
    arguments = network.arguments | {"num_classes": classes}
    network = network.model_copy(update={"arguments": arguments, "pretrained_cfg": {"num_classes": classes}})
    with suppress(Exception):  # each conversion fails in its own way
        build(network, Path(), dict(weights))
        return network
    return None


def _candidates(name: str, size: tuple[int, int] | None) -> Iterator[Network]:
    library, _, bare = name.rpartition(":")
    known = {
        "timm": timm.list_models(),
        "torchvision": torchvision.models.list_models(torchvision.models),
        "litebd": ["small_cnn"],
    }
    owners = [
        owner
        for owner, names in known.items()
        if library in ("", owner) and (bare.partition(".")[0] if owner == "timm" else bare) in names
    ]
    if not owners:
        nearest = difflib.get_close_matches(bare, [name for names in known.values() for name in names], 1, 0)
        raise LiteBDError(f"--arch {name} is not in timm or torchvision; did you mean {nearest[0]}?")
    for owner in owners:
        if owner == "torchvision" and bare in _TRANSFORMS_INPUT:
            other = f", or --arch timm:{bare} if timm built it" if "timm" in owners else ""
            raise LiteBDError(
                f"weights do not say whether torchvision's {bare} was built with transform_input; "
                f"pass a file that builds it as --arch model.py{other}"
            )
        arguments: dict[str, Any] = {"num_classes": _PROBE_CLASSES}
        if owner != "torchvision":
            arguments["in_chans"] = 3
        if owner == "timm" and size and getattr(timm.get_pretrained_cfg(bare), "fixed_input_size", False):
            arguments["img_size"] = list(size)
        yield Network(format="weights", architecture=f"{owner}:{bare}", arguments=arguments)


def _shapes(network: Network) -> dict[str, torch.Size]:
    with warnings.catch_warnings(action="ignore"):
        return {name: value.shape for name, value in build(network, Path()).state_dict().items()}


def _stem_and_head(shapes: Mapping[str, torch.Size]) -> tuple[str, str]:
    stem = next((name for name, shape in shapes.items() if len(shape) == 4 and shape[1] == 3), "")
    return stem, next(name for name, shape in reversed(list(shapes.items())) if shape[:1] == (_PROBE_CLASSES,))


def _misfit(shapes: Mapping[str, torch.Size], weights: Weights) -> str | None:
    for name, shape in shapes.items():
        if name not in weights and not name.endswith("num_batches_tracked"):
            return f"{name} is missing"
        if name in weights and weights[name].shape != shape:
            return f"{name} is {list(weights[name].shape)}, not {list(shape)}"
    return next((f"{name} is left over" for name in weights if name not in shapes), None)
