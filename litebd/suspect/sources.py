"""Recognise what `--model` names, and copy it into the form that an archive stores."""

import json
import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from litebd.errors import LiteBDError
from litebd.suspect import hubs
from litebd.suspect.architectures import match_architecture
from litebd.suspect.checkpoints import read_checkpoint, refuse_code, store_weights, under_best_prefix, weights_of
from litebd.suspect.classifier import import_class, importable
from litebd.suspect.labels import read_labels
from litebd.suspect.model_code import copy_model_code, packages_of
from litebd.suspect.onnx_models import stage_onnx
from litebd.suspect.spec import PROGRAM_FILES, Format, Network
from litebd.suspect.staged import Source, Staged

__all__ = ["Source", "stage"]
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
_STOCK_PREPROCESSING = {
    "size": (224, 224),
    "resize": 256,
    "channels": 3,
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def stage(source: Source, folder: Path) -> Staged:
    """Write the model's files to `folder`. Nothing from the source runs unless it is trusted."""
    path = Path(source.location).expanduser()
    if not path.exists():
        if (
            path.is_absolute()
            or source.location.startswith(".")
            or path.suffix in (*_WEIGHT_SUFFIXES, ".onnx", ".pt2", ".mar")
        ):
            raise LiteBDError(f"{path} does not exist")
        path, origin = hubs.download(source.location, source.trusted)
        return replace(hubs.stage_folder(source, path, folder), origin=origin)
    if path.is_dir():
        return _stage_folder(source, path, folder)
    if path.suffix.lower() == ".onnx":
        return stage_onnx(path, folder, source.needs_labels)
    members = _zip_members(path)
    if "MAR-INF/MANIFEST.json" in members or path.suffix == ".mar":
        return _stage_archive(source, path, folder)
    if any(member.endswith("constants.pkl") for member in members):
        return _stage_program(source, path, folder, "torchscript", "is a TorchScript program")
    if any(member.endswith(("archive_format", "serialized_exported_program.json")) for member in members):
        return _stage_program(source, path, folder, "export", "is a torch.export program, which is unpickled freely")
    return _stage_weights(source, path, folder)


def _zip_members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []


def _stage_folder(source: Source, path: Path, folder: Path) -> Staged:
    if (path / "config.json").exists():
        return hubs.stage_folder(source, path, folder)
    weights = [file for file in path.iterdir() if file.suffix in _WEIGHT_SUFFIXES]
    if len(weights) != 1 or not (path / "model.py").exists():
        raise LiteBDError(
            f"{path} holds neither a config.json, nor a model.py with one weights file; name the file itself"
        )
    return _stage_weights(
        replace(source, architecture=source.architecture or str(path / "model.py")), weights[0], folder
    )


def _stage_program(source: Source, path: Path, folder: Path, kind: Format, description: str) -> Staged:
    if not source.trusted:
        raise refuse_code(f"{path.name} {description}")
    shutil.copyfile(path, folder / PROGRAM_FILES[kind])
    return Staged(Network(format=kind))


def _stage_weights(source: Source, path: Path, folder: Path) -> Staged:
    stored = read_checkpoint(path, source.trusted, source.weights)
    if not source.architecture:
        if isinstance(stored, nn.Module):
            return _stage_module(stored, path, folder)
        raise LiteBDError(f"{path} holds only weights: pass --arch with a timm or torchvision name, or with a model.py")
    file, suffix, name = source.architecture.rpartition(".py")
    if not suffix or name[:1] not in ("", ":"):
        network, weights, channels = match_architecture(source.architecture, weights_of(stored), source.size)
        store_weights(weights, folder)
        return Staged(network, {"channels": channels})
    code = Path(file + suffix)
    if not source.trusted:
        raise refuse_code(f"{code.name} is Python code")
    imports = copy_model_code(code, folder)
    network = Network(format="python", imports=imports)
    with importable(network, folder), torch.random.fork_rng(devices=[]):
        chosen = import_class(folder / code.name, name.removeprefix(":"))
        store_weights(under_best_prefix(weights_of(stored), chosen().state_dict()), folder)
    return Staged(network.model_copy(update={"architecture": f"{code.name}:{chosen.__name__}"}))


def _stage_module(module: nn.Module, path: Path, folder: Path) -> Staged:
    """What `torch.save(model)` wrote. It names its classes and does not hold them, so a server must have them too."""
    module = module.module if isinstance(module, nn.DataParallel) else module
    needed = {type(layer).__module__.partition(".")[0] for layer in module.modules()}
    if local := needed - (packages := packages_of(needed)).keys():
        raise LiteBDError(
            f"{path} holds a whole model whose classes are in {min(local)}, which is not an installed package; "
            "pass their file as --arch model.py"
        )
    torch.save(module, folder / PROGRAM_FILES["module"])
    return Staged(Network(format="module", imports=tuple(sorted(set(packages.values())))))


def _stage_archive(source: Source, path: Path, folder: Path) -> Staged:
    """Take the model from a TorchServe archive. Its handler is left behind."""
    with tempfile.TemporaryDirectory() as temporary, zipfile.ZipFile(path) as archive:
        archive.extractall(temporary)
        unpacked = Path(temporary)
        manifest = json.loads((unpacked / "MAR-INF/MANIFEST.json").read_bytes())["model"]
        if "serializedFile" not in manifest:
            raise LiteBDError(f"{path} names no model file; if litebd built it, it is damaged")
        code = manifest.get("modelFile")
        architecture = source.architecture or (code and str(unpacked / Path(code).name))
        inner = replace(
            source, location=str(unpacked / Path(manifest["serializedFile"]).name), architecture=architecture
        )
        staged = stage(inner, folder)
        names = unpacked / "index_to_name.json"
        stock = _STOCK_PREPROCESSING if manifest.get("handler") == "image_classifier" else {}
        labels = read_labels(names) if source.needs_labels and names.exists() else staged.labels
        return Staged(staged.network, stock | staged.preprocessing, labels, version=manifest.get("modelVersion"))
