"""Stage 1: downscale each image by its own scale, then super-resolve it back to size."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.networks import moved_to
from litebd.defense.probes.compact import CompactUpscaler
from litebd.defense.probes.downloads import upscaler_file
from litebd.defense.probes.resample import reduced_sizes
from litebd.errors import LiteBDError
from litebd.speedups.rewriting import for_inference

_COMPACT_PIXELS = 2**17
_PRETRAINED_PIXELS = 2**14


class Upscaler(nn.Module):
    """Maps (N, C, H, W) pixels in 0-1 and (N,) scales to pixels of the same shape, in bounded memory.

    The guarded rule makes one pass for each of `steps`, at the scale raised to that power: two gentle
    passes remove more of a trigger than one harsh one, and keep more of the image.
    """

    def __init__(self, name: str, network: nn.Module, chunk_pixels: int, steps: tuple[float, ...] = (1,)) -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.steps = steps
        self.chunk_pixels = chunk_pixels

    @cached_property
    def twin(self) -> Upscaler:
        """The compact one in bfloat16. Any other makes whole pixels, which need full precision, and is its own twin."""
        if self.name != "compact":
            return self
        return Upscaler(self.name, copy.deepcopy(self.network).bfloat16(), self.chunk_pixels, self.steps)

    def forward(self, pixels: Tensor, scales: Tensor) -> Tensor:
        network = moved_to(self.network, pixels)
        budget = self.chunk_pixels * (1 if pixels.is_cpu else 32)
        count = max(1, budget // pixels[0, 0].numel())
        chunks = zip(pixels.expand(-1, 3, -1, -1).split(count), scales.split(count), strict=True)
        restored = torch.cat([network(*chunk) for chunk in chunks]).clamp(0, 1)
        return restored if pixels.shape[1] == 3 else restored.mean(1, keepdim=True)


class _Pretrained(nn.Module):
    """A network with a fixed factor, whose output is resized to fit. Images of one reduced size share a pass."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.model = descriptor.model.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        self.descriptor = descriptor

    def forward(self, pixels: Tensor, scales: Tensor) -> Tensor:
        sizes, groups = torch.stack(reduced_sizes(pixels, scales), 1).int().unique(dim=0, return_inverse=True)
        restored = torch.empty_like(pixels)
        for group, size in enumerate(sizes.tolist()):
            members = groups == group
            small = (F.interpolate(pixels[members], size, mode="bilinear") * 255).round() / 255
            large = self.descriptor(small.contiguous(memory_format=torch.channels_last))
            shrinking = large.shape[-1] >= pixels.shape[-1]
            restored[members] = F.interpolate(large, pixels.shape[-2:], mode="area" if shrinking else "bilinear")
        return restored


def load_upscaler(name: str | Path) -> Upscaler:
    """`compact`, `realesrgan`, `swinir`, or the path of a checkpoint."""
    path = upscaler_file(str(name))
    try:
        if is_compact(path):
            network = CompactUpscaler()
            network.load_state_dict(load_file(path))
            return Upscaler(
                "compact",
                for_inference(network, torch.full((1, 3, 8, 8), 0.5), torch.tensor([0.5])),
                _COMPACT_PIXELS,
                steps=(1 / 3, 2 / 3),
            )
        import spandrel  # only these upscalers need it

        # spandrel's own file reader would run a TorchScript file.
        weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        descriptor = spandrel.ModelLoader().load_from_state_dict(weights)
    except ImportError:
        raise
    except Exception as error:  # each reader has errors of its own
        raise LiteBDError(f"{path} is not a plain checkpoint of an upscaler that spandrel knows") from error
    if not isinstance(descriptor, spandrel.ImageModelDescriptor) or descriptor.input_channels != 3:
        raise LiteBDError(f"{path} is not a network from RGB images to RGB images")
    return Upscaler(descriptor.architecture.name, _Pretrained(descriptor), _PRETRAINED_PIXELS)


def is_compact(path: Path) -> bool:
    return path.suffix == ".safetensors" and "sharpen.weight" in load_file(path)
