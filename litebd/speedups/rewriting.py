"""Apply each speed-up that suits a network, and check the result."""

import copy
import warnings
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from litebd.outputs import main_output
from litebd.speedups.unfolded import Unfolded
from litebd.speedups.winograd import Winograd


def for_inference(network: nn.Module, *sample: Tensor) -> nn.Module:
    """A copy with folded batch norms and quicker convolutions, if it gives the same output for `sample`.

    Not every network can be traced or can take that layout; those run as they are.
    """
    network = network.eval()
    with warnings.catch_warnings(action="ignore"), suppress(Exception), torch.no_grad():
        fast = _rewritten(network)
        if main_output(fast(*sample)).allclose(main_output(network(*sample)), rtol=1e-3, atol=1e-3):
            return fast
    return network


def _rewritten(network: nn.Module) -> nn.Module:
    fast: Any = copy.deepcopy(network)
    fast.to(memory_format=torch.channels_last)
    if isinstance(fast, torch.jit.ScriptModule):
        fast = torch.jit.freeze(fast)
    elif any(type(module) is nn.BatchNorm2d for module in fast.modules()):
        fast = fuse(fast, inplace=True).eval().to(memory_format=torch.channels_last)
    for parent in list(fast.modules()):
        for name, layer in parent.named_children():
            if _is_plain_convolution(layer):
                setattr(parent, name, _quickest(layer))
    result: nn.Module = fast
    return result


def _is_plain_convolution(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or not layer.weight.is_cpu or isinstance(layer.padding, str):
        return False
    return (layer.padding_mode, layer.dilation, layer.groups) == ("zeros", (1, 1), 1)


def _quickest(layer: nn.Conv2d) -> nn.Module:
    return next((kind(layer) for kind in (Winograd, Unfolded) if kind.suits(layer)), layer)
