"""Read a timm or Hugging Face classifier, with the preprocessing and labels that it publishes."""

import json
import shutil
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from PIL import Image
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

from litebd.errors import LiteBDError
from litebd.extras import require
from litebd.suspect.checkpoints import read_weights, refuse_code, store_weights
from litebd.suspect.labels import labels_from_json
from litebd.suspect.spec import Network
from litebd.suspect.staged import Staged

_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
# These keys make transformers fetch and run kernels, or open other files.
_UNSAFE_WORDS = ("implementation", "quantization", "kernel_config", "transformers_weights", "configuration_files")


def download(name: str, trusted: bool) -> Path:
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("hf:").replace("timm:", "timm/")
    if "/" not in repository and timm.is_model(repository):
        repository = getattr(timm.get_pretrained_cfg(repository), "hf_hub_id", None) or f"timm/{repository}"
    try:
        huggingface_hub.hf_hub_download(repository, "config.json")
        for pattern in _WEIGHTS:
            patterns = [pattern, "config.json", "preprocessor_config.json", *["*.py"] * trusted]
            folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
            if any(folder.glob(pattern)):
                break
    except Exception as error:  # the hub client's errors share no base
        raise LiteBDError(
            f"{name} is not a file or folder here, and could not be fetched from Hugging Face ({type(error).__name__})"
        ) from error
    return folder


def stage_folder(source: Path, folder: Path, trusted: bool) -> Staged:
    config = _read_json(source / "config.json")
    shards = next((found for pattern in _WEIGHTS if (found := sorted(source.glob(pattern)))), None)
    if not shards:
        raise LiteBDError(f"{source} has no model.safetensors or pytorch_model.bin")
    staged = _timm(config) if "pretrained_cfg" in config else _transformers(config, source, folder, trusted)
    store_weights({name: value for shard in shards for name, value in read_weights(shard, trusted).items()}, folder)
    return staged


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise LiteBDError(f"{path} is not a valid configuration: {error}") from None


def _timm(config: dict[str, Any]) -> Staged:
    data = config["pretrained_cfg"]
    channels, *size = data["input_size"]
    classes = config.get("num_classes", data.get("num_classes"))
    arguments = {"num_classes": classes, "in_chans": channels, **config.get("model_args", {})}
    if data.get("fixed_input_size"):
        arguments.setdefault("img_size", size)
    if data.get("crop_mode", "center") not in ("center", "squash"):
        raise LiteBDError(
            f"timm's crop_mode {data['crop_mode']!r} is not supported; pass the weights with --arch instead"
        )
    resize = [int(side / data.get("crop_pct", 0.875)) for side in size]
    preprocessing = {
        "size": size,
        "channels": channels,
        "resize": resize if data.get("crop_mode") == "squash" else max(resize),
        **{key: data[key] for key in ("mean", "std", "interpolation") if key in data},
    }
    labels = None
    if names := config.get("label_names"):
        labels = labels_from_json(names, "label_names in config.json")
    elif subset := infer_imagenet_subset({"num_classes": classes}):
        labels = list(ImageNetInfo(subset).label_descriptions())
    network = Network(format="weights", architecture=f"timm:{config['architecture']}", arguments=arguments)
    return Staged(network, preprocessing, labels)


def _transformers(config: dict[str, Any], source: Path, folder: Path, trusted: bool) -> Staged:
    transformers = require("transformers")
    custom = config.get("model_type") not in transformers.CONFIG_MAPPING
    if custom and "auto_map" not in config:
        raise LiteBDError(f"{source / 'config.json'} describes neither a timm model nor one that transformers knows")
    if "auto_map" in config and not trusted:
        raise refuse_code("the model's config.json names its own Python classes")
    custom_code = "auto_map" in config
    if custom_code:
        for file in source.glob("*.py"):
            shutil.copy(file, folder)
    (folder / "config.json").write_text(json.dumps(_without_unsafe_keys(config)))
    labels = labels_from_json(config["id2label"], "id2label in config.json") if "id2label" in config else None
    preprocessing = {"channels": config.get("num_channels", 3)}
    if (source / "preprocessor_config.json").exists():
        preprocessing |= _processor_settings(source, trusted)
    return Staged(Network(format="transformers", custom_code=custom_code), preprocessing, labels)


def _without_unsafe_keys(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unsafe_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(word in key for word in _UNSAFE_WORDS)
    }


def _processor_settings(source: Path, trusted: bool) -> dict[str, Any]:
    """Nothing, so that the flags are asked for, unless the processor only resizes, crops and normalises."""
    if "auto_map" in _read_json(source / "preprocessor_config.json"):
        if not trusted:
            raise refuse_code("the model's preprocessor_config.json names its own Python classes")
        return {}
    loaded = require("transformers").AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    processor = loaded.to_dict()
    extra_steps = ("do_flip_channel_order", "do_pad", "include_top", "rescale_offset", "do_color_quantize")
    if not processor.get("do_resize") or any(processor.get(step) for step in extra_steps):
        return {}
    short = processor["size"].get("shortest_edge")
    resize = short or _sides(processor["size"])
    size = _sides(processor["crop_size"]) if processor.get("do_center_crop") else resize
    if share := processor.get("crop_pct"):
        if not short or processor.get("do_center_crop"):
            return {}
        size, resize = [short, short], int(short / share) if short < 384 else None  # ConvNeXt's rule
    if isinstance(size, int):
        return {}
    unit = 255 * processor["rescale_factor"] if processor.get("do_rescale") else 255
    mean, std = (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize") else ([0], [1])
    method = Image.Resampling(processor["resample"]).name.lower()
    by_torch = getattr(loaded, "backend", None) == "torchvision" and method in ("bilinear", "bicubic")
    return {
        "size": size,
        "resize": resize,
        "crop": "floor",
        "interpolation": f"torch-{method}" if by_torch else method,
        "mean": [value / unit for value in _listed(mean)],
        "std": [value / unit for value in _listed(std)],
    }


def _sides(size: dict[str, int]) -> list[int]:
    return [size["height"], size["width"]]


def _listed(values: Any) -> list[float]:
    return list(values) if isinstance(values, list | tuple) else [values]
