"""The trusted pretrained networks through which the witness sees an image."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.classifier import chunk_size
from litebd.defense.networks import moved_to
from litebd.defense.witness.statistics import pixel_statistics
from litebd.errors import LiteBDError
from litebd.speedups.precision import has_bfloat16
from litebd.speedups.rewriting import for_inference
from litebd.validation import Validated

IMAGENET = "timm/mobilenetv3_large_100.ra_in1k@96f46a1c52932f27492dff66c72378eb99b443a7"  # it knows those 1,000 labels
AUTO = "timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454", IMAGENET
LABEL_VECTORS = "label_vectors"
_LOGIT_SCALE = 24  # makes IMAGENET about as sure of a unit summary as SigLIP is
_PATCHES = 8  # along a side, for a plain vision transformer
_SIDES = (128, 160)  # a network that takes any size gets the image's own, within these
_STAGES = 4
_CHUNK = 32


@dataclass(frozen=True)
class Features:
    """A row an image."""

    summaries: tuple[Tensor, ...]  # what it shows, in unit vectors; the last encoder's come last
    texture: Tensor  # statistics of the last encoder's early layers
    pixels: Tensor

    def __getitem__(self, rows: Tensor) -> Features:
        return Features(tuple(each[rows] for each in self.summaries), self.texture[rows], self.pixels[rows])

    def of_smaller(self) -> Features:
        """From those of AUTO, the features of its last encoder alone."""
        return Features(self.summaries[-1:], self.texture, self.pixels)

    @staticmethod
    def joined(parts: Sequence[Features]) -> Features:
        summaries = tuple(map(torch.cat, zip(*(part.summaries for part in parts), strict=True)))
        return Features(summaries, torch.cat([p.texture for p in parts]), torch.cat([p.pixels for p in parts]))


class FetchError(LiteBDError):
    def __init__(self, name: str, cause: Exception) -> None:
        super().__init__(
            f"the witness {name} is not a folder here, and could not be fetched from Hugging Face "
            f"({type(cause).__name__}); give a copy with witness=FOLDER, or go without with witness=none"
        )
        self.name = name.partition("@")[0]


class EncoderSpec(Validated):
    origin: str  # a hub's name with its revision, or a folder's name
    architecture: str
    side: int
    arguments: dict[Literal["img_size", "embed_dim", "depth", "num_heads"], int] = Field(default_factory=dict)
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def network(self, weights: Mapping[str, Tensor]) -> Any:
        """The plain timm network, in full precision."""
        with torch.random.fork_rng(devices=[]):
            network = _timm().create_model(self.architecture, num_classes=0, **self.arguments)
        network.load_state_dict({name: values for name, values in weights.items() if name != LABEL_VECTORS})
        return network


class Encoder(nn.Module):
    """A timm network without its classifier. It runs in bfloat16 where that is quick.

    `label_vectors` are (K, D), if it knows some labels. Their products with its first summary are those labels' logits.
    """

    def __init__(self, spec: EncoderSpec, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.spec, self.weights = spec, rounded(weights)  # as they are stored; they stay on the CPU
        self.label_vectors = nn.Buffer(self.weights[LABEL_VECTORS].float()) if LABEL_VECTORS in weights else None
        self.mean, self.std = (nn.Buffer(torch.tensor(each).view(3, 1, 1)) for each in (spec.mean, spec.std))
        layers = _Layers(spec.network(self.weights)).requires_grad_(False)
        layers = for_inference(layers, torch.zeros(1, 3, spec.side, spec.side))  # type: ignore[assignment]
        # The folded weights are rounded on every machine, so that a calibration suits them all. A copy packs them anew.
        self.layers, self._dtype = copy.deepcopy(layers.bfloat16()), torch.bfloat16

    @classmethod
    def fetch(cls, name: str, image_side: int) -> Self:
        """From a folder that holds a timm model as the hub does, or from the hub as NAME or NAME@REVISION."""
        folder, origin = located(name)
        try:
            config = json.loads((folder / "config.json").read_bytes())
            data = config["pretrained_cfg"]
            values = {
                "origin": origin,
                "architecture": config["architecture"],
                "mean": data["mean"],
                "std": data["std"],
            }
            spec = EncoderSpec(**values, **_geometry(config, image_side))
            classes = config["num_classes"] if name == IMAGENET else 0
            with torch.random.fork_rng(devices=[]):
                source = {"file": str(folder / "model.safetensors"), "custom_load": False}
                network = _timm().create_model(
                    spec.architecture, True, pretrained_cfg_overlay=source, num_classes=classes, **spec.arguments
                )
            own = {LABEL_VECTORS: _LOGIT_SCALE * network.get_classifier().weight.detach()} if classes else {}
            network.reset_classifier(0)
            encoder = cls(spec, network.state_dict() | own)
            encoder(torch.zeros(1, 3, image_side, image_side, device="cpu"))
        except Exception as error:  # timm and the readers have errors of their own
            raise LiteBDError(
                f"witness {name} is not a timm image model with config.json and model.safetensors "
                f"({type(error).__name__}: {str(error)[:200]})"
            ) from error
        return encoder

    def forward(self, pixels: Tensor, texture: bool = True) -> tuple[Tensor, ...]:
        """Its summaries of the images, as (N, D) unit vectors, and last the statistics of its early layers."""
        dtype = torch.bfloat16 if has_bfloat16(pixels.device) else torch.float32
        if dtype != self._dtype:
            self.layers, self._dtype = self.layers.to(dtype), dtype
        if pixels.shape[-2:] != (self.spec.side,) * 2:
            pixels = F.interpolate(pixels, self.spec.side, mode="bilinear", antialias=True)
        inputs = (pixels - self.mean).div_(self.std).to(dtype, memory_format=torch.channels_last)
        pooled, last, maps = self.layers(inputs)
        summaries = [pooled, *([last.mean(1)] if last.ndim == 3 else [])]
        parts = [part for each in maps for part in _spread(each)] if texture else [pixels.new_empty(len(pixels), 0)]
        return *(F.normalize(summary.float()) for summary in summaries), torch.cat(parts, 1)


class _Layers(nn.Module):
    """A timm network's pooled output, its last layer and its early ones, as a function that can be traced."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        stages = list(range(min(_STAGES, len(self.network.feature_info))))
        last, maps = self.network.forward_intermediates(inputs, indices=stages)
        return self.network.forward_head(last, pre_logits=True), last, maps


def features_of(encoders: Sequence[Encoder], pixels: Tensor) -> Features:
    parts = []
    for chunk in chunks_of(pixels):
        outputs = [moved_to(encoder, chunk)(chunk, texture=encoder is encoders[-1]) for encoder in encoders]
        summaries = tuple(summary for each in outputs for summary in each[:-1])
        parts.append(Features(summaries, outputs[-1][-1], pixel_statistics(chunk)))
    return Features.joined(parts)


def logits_of(encoder: Encoder, pixels: Tensor) -> Tensor:
    """For an encoder with label vectors."""
    summaries = torch.cat([moved_to(encoder, chunk)(chunk, texture=False)[0] for chunk in chunks_of(pixels)])
    assert encoder.label_vectors is not None
    return summaries @ encoder.label_vectors.T


def chunks_of(pixels: Tensor) -> Sequence[Tensor]:
    chunks: Sequence[Tensor] = pixels.split(min(2 * chunk_size(pixels), _CHUNK if pixels.is_cpu else 8 * _CHUNK))
    return chunks


def _spread(maps: Tensor) -> tuple[Tensor, ...]:
    """Whole rows are reduced first, which on channels-last maps is several times quicker."""
    rows = maps.permute(0, 2, 3, 1).float()
    mean = rows.mean(1).mean(1)
    deviation = (rows - mean[:, None].repeat(1, rows.shape[2], 1)[:, None]).square_().mean(1).mean(1).sqrt()
    return mean, deviation, rows.amax(1).amax(1), rows.amin(1).amin(1)


def _timm() -> Any:
    import timm  # a second to import, and only a witness needs it

    return timm


def located(name: str, files: Sequence[str] = ("model.safetensors",)) -> tuple[Path, str]:
    """The folder with a model's `config.json` and these files, and its origin."""
    return (path, path.name) if (path := Path(name).expanduser()).is_dir() else _download(name, files)


def _download(name: str, files: Sequence[str]) -> tuple[Path, str]:
    import huggingface_hub

    repository, _, revision = name.partition("@")
    repository = repository if "/" in repository else f"timm/{repository}"
    try:
        config = Path(huggingface_hub.hf_hub_download(repository, "config.json", revision=revision or None))
        for file in files:
            huggingface_hub.hf_hub_download(repository, file, revision=config.parent.name)
    except Exception as error:  # the hub client's errors share no base
        raise FetchError(name, error) from error
    return config.parent, f"{repository}@{config.parent.name}"


def _geometry(config: dict[str, Any], image_side: int) -> dict[str, Any]:
    name, data = config["architecture"], config["pretrained_cfg"]
    if not data.get("fixed_input_size"):
        return {"side": min(max(image_side, _SIDES[0]), _SIDES[1])}
    patch = name.partition("_patch")[2].partition("_")[0]
    if name.startswith(("vit_", "deit")) and patch.isdecimal():
        return {"side": _PATCHES * int(patch), "arguments": {"img_size": _PATCHES * int(patch)}}
    return {"side": data["input_size"][-1]}


def rounded(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Every machine then has the same weights, whatever precision it runs in."""
    return {name: (v.bfloat16() if v.is_floating_point() else v).cpu().contiguous() for name, v in weights.items()}


def within(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
