"""Read weights as people save them."""

import argparse
import pickle
import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from litebd.errors import LiteBDError
from litebd.progress import note
from litebd.suspect.spec import WEIGHTS_FILE

Weights = dict[str, Tensor]
# In the order that timm's loader tries them, and then other scripts' names.
_AVERAGED = ("state_dict_ema", "model_ema")
_WRAPPERS = (*_AVERAGED, "state_dict", "model", "model_state_dict", "net")
_PREFIXES = ("module", "_orig_mod")
_NOT_THE_NETWORK = re.compile(r"n_averaged$|_?(criterion|loss|loss_fn|loss_func|loss_function|loss_module)\.")


class _Unread:
    """Stands in for data beside the weights. NumPy's own constructors would trust a pickle's bytes as pointers."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


_BESIDE_WEIGHTS = (
    *("numpy.ndarray", "numpy.dtype"),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"pathlib{module}.{name}" for module in ("", "._local") for name in ("PosixPath", "WindowsPath")),
)


def refuse_code(what: str) -> LiteBDError:
    return LiteBDError(
        f"{what}, so loading it would run code from a model that you do not trust. The safe formats are "
        "safetensors or a plain state dict with --arch, ONNX, and timm or Hugging Face models without "
        "custom code. To run it anyway, pass --trust-model-code."
    )


def read_checkpoint(path: Path, trusted: bool, key: str | None = None) -> Weights | nn.Module:
    """`key` names one of several sets of weights, by what it is stored under or by the start of its names."""
    stored = load_file(path) if _is_safetensors(path) else _unpickle(path, trusted)
    while isinstance(stored, Mapping) and (wrapper := _wrapper(stored, key, path)):
        stored, key = stored[wrapper], None if key == wrapper else key
    if isinstance(stored, nn.Module) and not key:
        return stored
    if not _is_weights(stored):
        raise LiteBDError(f"{path} holds no state dict, at its top or under {', '.join(_WRAPPERS)}")
    weights = weights_of(stored)
    if key and not (weights := _under(weights, f"{key.removesuffix('.')}.")):
        raise LiteBDError(f"{path} holds no weights under {key!r}")
    return weights


def weights_of(stored: Mapping[str, Tensor] | nn.Module) -> Weights:
    state = stored.state_dict() if isinstance(stored, nn.Module) else stored
    return {_without_prefixes(name): value for name, value in state.items()}


def under_best_prefix(weights: Weights, wanted: Collection[str]) -> Weights:
    """Less as much of a prefix that they all share, such as Lightning's `model.`, as gives most of the names wanted."""
    ways = [{name: value for name, value in weights.items() if name in wanted or not _NOT_THE_NETWORK.match(name)}]
    while len(prefixes := prefixes_of(ways[0])) == 1 and len(inner := _under(ways[0], prefixes[0])) == len(ways[0]):
        ways.insert(0, inner)
    return max(ways, key=lambda way: len(way.keys() & wanted))


def prefixes_of(weights: Weights) -> list[str]:
    return list(dict.fromkeys(f"{name.partition('.')[0]}." for name in weights))


def store_weights(weights: Weights, folder: Path) -> None:
    copies = {name: value.detach().clone(memory_format=torch.contiguous_format) for name, value in weights.items()}
    save_file(copies, folder / WEIGHTS_FILE, {"format": "pt"})


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _is_weights(stored: Any) -> bool:
    if not isinstance(stored, Mapping):
        return isinstance(stored, nn.Module)
    return bool(stored) and all(isinstance(name, str) and isinstance(value, Tensor) for name, value in stored.items())


def _holds_weights(value: Any, depth: int = 3) -> bool:
    inner = value.values() if depth and isinstance(value, Mapping) else ()
    return _is_weights(value) or any(_holds_weights(each, depth - 1) for each in inner)


def _wrapper(stored: Mapping[Any, Any], key: str | None, path: Path) -> str | None:
    """The key to look under next, with a word to the user if another holds a network too."""
    usual = [name for name in (key, *_WRAPPERS) if _holds_weights(stored.get(name))]
    sets = [
        name for name, value in stored.items() if _is_weights(value) and (name in usual or len(weights_of(value)) > 1)
    ]
    if not usual and len(sets) > 1:
        raise LiteBDError(f"{path} holds weights under {', '.join(map(repr, sets))}; choose with --weights KEY")
    chosen: str | None = next(iter(usual or sets), None)
    if not key and (others := [name for name in sets if name != chosen]):
        why = ", the running average, as timm's loader does" if chosen in _AVERAGED else ""
        note(f"{path} holds several sets of weights: took {chosen!r}{why}; for another, pass --weights {others[0]!r}")
    return chosen


def _under(weights: Weights, prefix: str) -> Weights:
    return weights_of({name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)})


def _unpickle(path: Path, trusted: bool) -> Any:
    harmless: list[Any] = [argparse.Namespace, *((_Unread, name) for name in _BESIDE_WEIGHTS)]
    try:
        with torch.serialization.safe_globals(harmless), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=not trusted)
    except (ImportError, AttributeError) as error:
        raise LiteBDError(
            f"{path} holds pickled objects whose code is not here ({error}); where it is, "
            "save `model.state_dict()`, and give that with --arch model.py"
        ) from error
    except Exception as error:  # a pickle can fail in any way
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise refuse_code(f"{path} holds pickled Python objects") from None
        raise LiteBDError(f"{path} is damaged, or is not a model file in a format that litebd reads") from error


def _without_prefixes(name: str) -> str:
    parts = [part for part in name.split(".") if part != "_orig_mod"]
    while len(parts) > 1 and parts[0] in _PREFIXES:
        del parts[0]
    return ".".join(parts)
