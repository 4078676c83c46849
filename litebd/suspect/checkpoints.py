"""Read weights as people save them, and match them to an architecture."""

import argparse
import difflib
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from litebd.errors import LiteBDError
from litebd.suspect.classifier import build
from litebd.suspect.spec import WEIGHTS_FILE, Network

Weights = dict[str, Tensor]
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("module", "_orig_mod")
# Training scripts store these beside the weights. They hold data and run nothing.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.float64(0).__reduce__()[0],
    (np.float64(0).__reduce__()[0], "numpy.core.multiarray.scalar"),
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]
_PROBE_CLASSES = 7919


def refuse_code(what: str) -> LiteBDError:
    return LiteBDError(
        f"{what}, so loading it would run code from a model that you do not trust. The safe formats are "
        "safetensors or a plain state dict with --arch, ONNX, and timm or Hugging Face models without "
        "custom code. To run it anyway, pass --trust-model-code."
    )


def read_weights(path: Path, trusted: bool) -> Weights:
    stored = load_file(path) if _is_safetensors(path) else _unpickle(path, trusted)
    while isinstance(stored, Mapping) and (key := _wrapper(stored)):
        stored = stored[key]
    if isinstance(stored, nn.Module):
        stored = stored.state_dict()
    if not (isinstance(stored, Mapping) and stored and all(isinstance(value, Tensor) for value in stored.values())):
        raise LiteBDError(f"{path} holds no state dict, at its top or under {', '.join(_WRAPPERS)}")
    return {_without_prefixes(name): value for name, value in stored.items()}


def store_weights(weights: Weights, folder: Path) -> None:
    copies = {name: value.detach().clone(memory_format=torch.contiguous_format) for name, value in weights.items()}
    save_file(copies, folder / WEIGHTS_FILE, {"format": "pt"})


def match_architecture(name: str, weights: Weights, size: tuple[int, int] | None) -> tuple[Network, int]:
    """The network called `name` that these weights fit, and its channel count. timm is tried first."""
    problems, converted = [], None
    for candidate in _candidates(name, size):
        shapes = _shapes(candidate)
        stem, head = _stem_and_head(shapes)
        channels = weights[stem].shape[1] if stem in weights and weights[stem].ndim == 4 else 3
        arguments = candidate.arguments | {"num_classes": len(weights[head]) if head in weights else 1000}
        if "in_chans" in arguments:
            arguments["in_chans"] = channels
        network = candidate.model_copy(update={"arguments": arguments})
        if not (problem := _misfit(_shapes(network), weights)):
            return network, channels
        problems.append(f"{network.architecture}: {problem}")
        if str(network.architecture).startswith("timm:") and problem.endswith(("missing", "left over")):
            converted = _converted_by_timm(network, weights)
    if converted:
        return converted, converted.arguments["in_chans"]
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


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _wrapper(stored: Mapping[str, Any]) -> str | None:
    return next((key for key in _WRAPPERS if isinstance(stored.get(key), Mapping | nn.Module)), None)


def _unpickle(path: Path, trusted: bool) -> Any:
    try:
        with torch.serialization.safe_globals(_HARMLESS), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=not trusted)
    except Exception as error:  # a pickle can fail in any way
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise refuse_code(f"{path} holds pickled Python objects") from None
        raise LiteBDError(f"{path} is damaged, or is not a model file in a format that litebd reads") from error


def _without_prefixes(name: str) -> str:
    parts = [part for part in name.split(".") if part != "_orig_mod"]
    while len(parts) > 1 and parts[0] in _PREFIXES:
        del parts[0]
    return ".".join(parts)


def _candidates(name: str, size: tuple[int, int] | None) -> Iterator[Network]:
    library, _, bare = name.rpartition(":")
    known = {
        "timm": timm.list_models(),
        "torchvision": torchvision.models.list_models(torchvision.models),
        "litebd": ["small_cnn"],
    }
    owners = [owner for owner, names in known.items() if bare.partition(".")[0] in names and library in ("", owner)]
    if not owners:
        nearest = difflib.get_close_matches(bare, [name for names in known.values() for name in names], 1, 0)
        raise LiteBDError(f"--arch {name} is not in timm or torchvision; did you mean {nearest[0]}?")
    for owner in owners:
        if owner == "torchvision" and bare in ("googlenet", "inception_v3"):
            raise LiteBDError(
                f"weights do not say whether torchvision's {bare} was built with transform_input; "
                "pass a file that builds it as --arch model.py"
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
