"""Rewrites that speed a network up for inference and leave its function as it is."""

import copy
import warnings
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from litebd.winograd import Winograd, suits


def for_inference(network: nn.Module, *sample: Tensor) -> nn.Module:
    """A copy with folded batch norms and quicker convolutions, if it gives the same output for `sample`.

    Not every network can be traced or can take that layout; those run as they are.
    """
    network = network.eval()
    with warnings.catch_warnings(action="ignore"), suppress(Exception), torch.no_grad():
        fast = _rewritten(network)
        torch.testing.assert_close(fast(*sample), network(*sample), rtol=1e-3, atol=1e-3)
        return fast
    return network


def _rewritten(network: nn.Module) -> nn.Module:
    fast: Any = copy.deepcopy(network)
    fast.to(memory_format=torch.channels_last)
    if isinstance(fast, torch.jit.ScriptModule):
        fast = torch.jit.freeze(fast)
    elif any(type(module) is nn.BatchNorm2d for module in fast.modules()):
        from torch.fx.experimental.optimization import fuse

        fast = fuse(fast, inplace=True).eval().to(memory_format=torch.channels_last)
    for parent in list(fast.modules()):
        for name, layer in parent.named_children():
            if suits(layer):
                setattr(parent, name, Winograd(layer))
    result: nn.Module = fast
    return result
