"""Apply each speed-up that suits a network, and check the result."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from litebd.outputs import main_output
from litebd.speedups.packed import pack
from litebd.speedups.precision import tf32
from litebd.torchscript import frozen, is_script

logger = logging.getLogger(__name__)


@contextmanager
def attempt(what: str) -> Iterator[None]:
    """Log a speed-up that fails, and go on without it."""
    try:
        # A traced network prints its own traceback when it fails.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), torch.no_grad():
            yield
    except Exception as error:  # a network may raise anything
        logger.info("litebd: going without %s (%s: %.200r)", what, type(error).__name__, str(error))


def for_inference(network: nn.Module, *sample: Tensor) -> nn.Module:
    """A copy with folded batch norms and packed weights, if it gives the same output for `sample`.

    Not every network can take the channels-last layout; those run as they are.
    """
    network = network.eval()
    with attempt(f"the rewrite of {type(network).__name__}"), tf32(sample[0].device, allowed=False):
        fast = rewritten(network)
        if not main_output(fast(*sample)).allclose(main_output(network(*sample)), rtol=1e-3, atol=1e-3):
            raise ArithmeticError("its outputs differ")
        return fast
    return network


def rewritten(network: nn.Module, dtype: torch.dtype = torch.float32) -> nn.Module:
    """An unchecked copy of a network in evaluation mode. Batch norms are folded before the weights are rounded."""
    fast: Any = copy.deepcopy(network)
    scripted = is_script(fast)
    if not scripted and any(isinstance(module, nn.BatchNorm2d) for module in fast.modules()):
        with attempt(f"folding the batch norms of {type(network).__name__}"):  # the other rewrites need no trace
            fast = _folded(fast)
    fast.to(memory_format=torch.channels_last)
    if dtype != torch.float32:
        fast.to(dtype)
    pack(fast)
    result: nn.Module = frozen(fast) if scripted else fast
    return result


def _folded(network: nn.Module) -> nn.Module:
    for name, layer in list(network.named_modules()):
        if type(layer).__name__ == "BatchNormAct2d":  # timm's, which holds its activation
            activation, layer.__class__ = layer.get_submodule("act"), nn.BatchNorm2d
            network.set_submodule(name, nn.Sequential(layer, activation).eval())
    traced: Any = fuse(network, inplace=True)
    for node in traced.graph.find_nodes(op="call_method", target="view"):
        node.target = "reshape"  # a channels-last map cannot be viewed as a row
    traced.recompile()
    folded: nn.Module = traced.eval()
    return folded
