"""Fetch and read a timm or Hugging Face classifier, with the preprocessing and labels that it publishes."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from huggingface_hub.utils.tqdm import tqdm as HubBar
from PIL import Image
from timm.data.config import resolve_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform
from timm.models._hub import load_model_config_from_path

from litebd.errors import LiteBDError
from litebd.extras import require
from litebd.suspect.checkpoints import read_checkpoint, refuse_code, store_weights, weights_of
from litebd.suspect.classifier import TIMM_KEYS
from litebd.suspect.labels import labels_from_json
from litebd.suspect.matching import Transform, match_transform
from litebd.suspect.onnx_models import stage_onnx
from litebd.suspect.spec import Network
from litebd.suspect.staged import Source, Staged

_WEIGHTS = (
    *("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin"),
    *("model.onnx", "onnx/model.onnx"),
)
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
# These keys make transformers fetch and run kernels, or open other files.
_UNSAFE_WORDS = ("implementation", "quantization", "kernel_config", "transformers_weights", "configuration_files")


class _TerminalBar(HubBar):
    """The hub's own is drawn into a pipe too."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": not sys.stderr.isatty()})  # type: ignore[no-untyped-call]


def download(name: str, trusted: bool) -> tuple[Path, str]:
    """The folder of `NAME[@REVISION]`, and `NAME@COMMIT` for what it holds."""
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("hf:").replace("timm:", "timm/")
    repository, _, revision = repository.partition("@")
    if "/" not in repository and timm.is_model(repository):
        published = getattr(timm.get_pretrained_cfg(repository), "hf_hub_id", None) or f"timm/{repository}"
        repository, _, pinned = published.partition("@")
        revision = revision or pinned
    try:
        commit = Path(huggingface_hub.hf_hub_download(repository, "config.json", revision=revision or None)).parent.name
        for pattern in _WEIGHTS:
            patterns = [pattern, f"{pattern}[._]data*", "config.json", *_PROCESSORS, *["*.py"] * trusted]
            options: dict[str, Any] = {"revision": commit, "allow_patterns": patterns, "tqdm_class": _TerminalBar}
            folder = Path(huggingface_hub.snapshot_download(repository, **options))
            if any(folder.glob(pattern)):
                break
    except Exception as error:  # the hub client's errors share no base
        raise LiteBDError(
            f"{name} is not a file or folder here, and could not be fetched from Hugging Face ({type(error).__name__})"
        ) from error
    return folder, f"{repository}@{commit}"


def stage_folder(source: Source, path: Path, folder: Path) -> Staged:
    config = _read_json(path / "config.json")
    shards = next((found for pattern in _WEIGHTS if (found := sorted(path.glob(pattern)))), None)
    if not shards:
        raise LiteBDError(f"{path} has no model.safetensors, pytorch_model.bin or model.onnx")
    is_timm = "pretrained_cfg" in config or ("architecture" in config and "model_type" not in config)
    labels = None
    if shards[0].suffix == ".onnx":
        staged = stage_onnx(shards[0], folder, source.needs_labels)
        network, labels = staged.network, staged.labels
    else:
        network = _timm_network(path) if is_timm else _transformers_network(config, path, folder, source.trusted)
        parts = (weights_of(read_checkpoint(file, source.trusted, source.weights)) for file in shards)
        store_weights({name: value for part in parts for name, value in part.items()}, folder)
    read_labels, read_inputs = (_timm_labels, _timm_inputs) if is_timm else (_transformers_labels, _processor_inputs)
    inputs = read_inputs(source, path)
    return Staged(
        network,
        inputs or {},
        read_labels(path) or labels if source.needs_labels else None,
        config.get("problem_type"),
        input_problem=Staged.input_problem if inputs == {} else "litebd cannot reproduce the model's own preprocessing",
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise LiteBDError(f"{path} is not a valid configuration: {error}") from None


def _timm_network(path: Path) -> Network:
    published, architecture, arguments = load_model_config_from_path(path)
    if arguments.get("num_classes", published.get("num_classes")) == 0:
        raise LiteBDError(f"this {architecture} has no classes: it is a backbone that gives features, not a classifier")
    kept = {key: value for key, value in published.items() if key in TIMM_KEYS}
    return Network(format="weights", architecture=f"timm:{architecture}", arguments=arguments, pretrained_cfg=kept)


def _timm_labels(path: Path) -> list[str] | None:
    published = load_model_config_from_path(path)[0]
    if names := published.get("label_names"):
        return labels_from_json(names, "label_names in config.json")
    subset = infer_imagenet_subset({"num_classes": published.get("num_classes")})
    return list(ImageNetInfo(subset).label_descriptions()) if subset else None


def _timm_inputs(_: Source, path: Path) -> dict[str, Any] | None:
    data = resolve_data_config(pretrained_cfg=load_model_config_from_path(path)[0])  # type: ignore[no-untyped-call]
    channels, *size = data["input_size"]
    if len(data["mean"]) not in (1, channels):  # timm's own transform would fail
        return {}
    sides = [int(side / data["crop_pct"]) for side in size]
    padding = [round(255 * value) for value in data["mean"]]
    guesses: list[dict[str, Any]] = [
        {"resize": sides[0]},
        {"resize": sides},
        {"resize": sides, "fit": "cover"},
        {"resize": sides, "fit": "contain", "padding": padding},
    ]
    transform: Transform = create_transform(**data)
    return match_transform(transform, channels, (guess | {"interpolation": data["interpolation"]} for guess in guesses))


def _transformers_network(config: dict[str, Any], path: Path, folder: Path, trusted: bool) -> Network:
    custom_code = "auto_map" in config
    if config.get("model_type") not in require("transformers").CONFIG_MAPPING and not custom_code:
        raise LiteBDError(f"{path / 'config.json'} describes neither a timm model nor one that transformers knows")
    if custom_code and not trusted:
        raise refuse_code("the model's config.json names its own Python classes")
    if custom_code:
        for file in path.glob("*.py"):
            shutil.copy(file, folder)
    (folder / "config.json").write_text(json.dumps(_without_unsafe_keys(config)))
    return Network(format="transformers", custom_code=custom_code)


def _without_unsafe_keys(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unsafe_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(word in key for word in _UNSAFE_WORDS)
    }


def _transformers_labels(path: Path) -> list[str] | None:
    names = _read_json(path / "config.json").get("id2label")
    return labels_from_json({"id2label": names}, "id2label in config.json") if names else None


def _processor_inputs(source: Source, path: Path) -> dict[str, Any] | None:
    files = [path / name for name in _PROCESSORS if (path / name).exists()]
    if not files:
        return {}
    if not source.trusted and any("auto_map" in _read_json(file) for file in files):
        raise refuse_code("the model's image processor names its own Python classes")
    processor = require("transformers").AutoImageProcessor.from_pretrained(path, trust_remote_code=source.trusted)
    return match_transform(
        lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
        _read_json(path / "config.json").get("num_channels", 3),
        _processor_guesses(processor.to_dict()),
    )


def _processor_guesses(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each processor reads its sizes in its own way, so these are only candidates."""
    size = settings["size"] if isinstance(settings.get("size"), dict) else {}
    resizes: list[Any] = [None]
    for share in filter(None, (1, settings.get("crop_pct"), 224 / 256)):
        if "height" in size:
            resizes += [(int(size["height"] / share), int(size["width"] / share))]
        resizes += [int(side / share) for side in (size.get("shortest_edge"), size.get("height")) if side]
    geometries = [{"resize": resize} for resize in resizes]
    if short := settings.get("resize_short"):
        geometries.append({"resize": (short, short), "fit": "cover"})
    method = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name.lower()
    for interpolation in [f"torch-{method}"] * (method not in ("box", "hamming")) + [method]:
        yield from (geometry | {"interpolation": interpolation, "crop": "floor"} for geometry in geometries)
