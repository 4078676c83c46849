"""Apply each speed-up that suits a network, and check the result."""

import copy
import io
import warnings
from contextlib import redirect_stderr, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from litebd.outputs import main_output
from litebd.speedups.unfolded import Unfolded
from litebd.speedups.winograd import Winograd


def for_inference(network: nn.Module, *sample: Tensor) -> nn.Module:
    """A copy with folded batch norms and quicker convolutions, if it gives the same output for `sample`.

    Not every network can take the channels-last layout; those run as they are.
    """
    network = network.eval()
    # A traced network prints its own traceback when it fails.
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), suppress(Exception), torch.no_grad():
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
        with suppress(Exception):  # tracing fails in many ways, and the other rewrites need no trace
            fast = _folded(fast)
    for layer in filter(_is_plain_convolution, fast.modules()):
        # It stays a Conv2d with the same attributes, which some networks read.
        layer.__class__ = next((kind for kind in (Winograd, Unfolded) if kind.suits(layer)), nn.Conv2d)
    result: nn.Module = fast
    return result


def _folded(network: nn.Module) -> nn.Module:
    traced: Any = fuse(network, inplace=True)
    for node in traced.graph.find_nodes(op="call_method", target="view"):
        node.target = "reshape"  # a channels-last map cannot be viewed as a row
    traced.recompile()
    folded: nn.Module = traced.eval().to(memory_format=torch.channels_last)
    return folded


def _is_plain_convolution(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or not layer.weight.is_cpu or isinstance(layer.padding, str):
        return False
    return (layer.padding_mode, layer.dilation, layer.groups) == ("zeros", (1, 1), 1)
