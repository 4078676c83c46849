"""Layers that go straight to oneDNN, the kernel library inside torch, with their weights already in its layout.

Left to itself, torch rearranges a convolution's weights on every call, and gives matrix products to MKL, which takes
twice as long on AMD's processors. These are the operators that its own compiler uses; they need no compiler.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

_MOST_COPIED = 2**20  # a larger matrix would cost much memory to keep twice, and gains little
_FEWEST_ROWS = 16  # with fewer, rearranging such a matrix takes longer than the product


class _Packed(nn.Module):
    """Its weights must not change. Off the CPU, or where gradients are wanted, torch's own kernel runs."""

    weight: Tensor

    @cached_property
    def _packed(self) -> dict[Any, Tensor]:
        """The weights, by the inputs that they were packed for. Those of one layout share a copy."""
        return {}

    def _takes(self, inputs: Tensor) -> bool:
        usual = inputs.is_cpu and inputs.dtype == self.weight.dtype and inputs.numel() > 0
        return usual and not torch.is_grad_enabled()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_packed"}  # they cannot be copied


class PackedConvolution(_Packed, nn.Conv2d):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 4 or not self._takes(inputs):
            return super().forward(inputs)
        geometry, kind = (self.padding, self.stride, self.dilation, self.groups), (inputs.dtype, inputs.shape)
        if kind not in self._packed:
            # The best layout depends on the batch, and oneDNN silently rearranges any other on every call.
            weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, inputs.shape)
            layout = tuple(torch.ops.mkldnn._get_mkldnn_serialized_md(weight).tolist())
            self._packed[kind] = self._packed.setdefault(layout, weight)
        outputs: Tensor = torch.ops.mkldnn._convolution_pointwise(
            inputs, self._packed[kind], self.bias, *geometry, "none", [], ""
        )
        return outputs


class PackedLinear(_Packed, nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        weight, rows = self.weight, inputs.shape[:-1].numel()
        large = weight.numel() > _MOST_COPIED
        if inputs.ndim < 2 or not self._takes(inputs) or (large and rows < _FEWEST_ROWS):
            return super().forward(inputs)
        if not large:
            if inputs.dtype not in self._packed:
                self._packed[inputs.dtype] = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
            weight = self._packed[inputs.dtype]
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, self.bias, "none", [], "")
        return outputs


def pack(network: nn.Module) -> None:
    """Each layer keeps its attributes and stays a Conv2d or a Linear, which some networks rely on."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = PackedLinear
        elif type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            layer.__class__ = PackedConvolution
