"""Load and place the defense's own networks."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from litebd.errors import LiteBDError
from litebd.speedups.rewriting import for_inference


def moved_to[Network: nn.Module](network: Network, pixels: Tensor) -> Network:
    """They run wherever the pixels are."""
    firsts = next(network.parameters(), pixels), next(network.buffers(), pixels)
    return network if all(each.device == pixels.device for each in firsts) else network.to(pixels.device)


def load_trained(network: nn.Module, path: Path, setting: str, side: int) -> nn.Module:
    """Ready for inference. The rewrite is checked on an image of that side."""
    try:
        network.load_state_dict(load_file(path))
    except Exception as error:  # the reader and the loader have errors of their own
        raise LiteBDError(f"{path} is not a {setting} that `litebd lab train-{setting}` wrote") from error
    return for_inference(network, torch.full((1, 3, side, side), 0.5))
