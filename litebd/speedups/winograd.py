"""3x3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016).

They are most of a convolutional network's cost, and torch's CPU kernels compute them directly.
This takes about a quarter of the multiplications.
"""

from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TILE = 4
_POINTS = (0, 1, -1, 2, -0.5)
_CACHED_PIXELS = 4096
# With fewer channels, or on a map that is wide for its channels, the transforms cost more than they save.
_FEWEST_CHANNELS = 128
_CHANNELS_A_SIDE = 4


class _Transforms(NamedTuple):
    """Along one axis, a convolution is `back @ ((into @ pixels) * (kernel @ taps))`, tile by tile."""

    into: Tensor  # (points * tiles, side)
    kernel: Tensor  # (points, 3)
    back: Tensor  # (side, points * tiles)


class Winograd(nn.Conv2d):
    """For a plain convolution that it `suits`, with fixed weights. It uses torch's kernel where that is quicker."""

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        geometry = (layer.kernel_size, layer.stride, layer.padding)
        exact = layer.weight.dtype == torch.float32  # the transforms magnify rounding
        return exact and geometry == ((3, 3), (1, 1), (1, 1)) and layer.in_channels >= _FEWEST_CHANNELS

    def forward(self, inputs: Tensor) -> Tensor:
        count, channels, height, width = inputs.shape
        if not inputs.is_cpu or torch.is_grad_enabled() or max(height, width) * _CHANNELS_A_SIDE > channels:
            return super().forward(inputs)
        outputs = inputs.new_empty(count, height, width, self.out_channels)
        bias = 0 if self.bias is None else self.bias
        chunk = max(1, _CACHED_PIXELS // (height * width))
        for start in range(0, count, chunk):
            torch.add(self._convolve(inputs[start : start + chunk]), bias, out=outputs[start : start + chunk])
        return outputs.permute(0, 3, 1, 2)

    def _convolve(self, inputs: Tensor) -> Tensor:
        """(N, C, H, W) to (N, H, W, K). The axes are ordered so that no product needs a copy of the one before."""
        count, channels, height, width = inputs.shape
        down, across = _transforms(height), _transforms(width)
        kernel, points = self._kernel(down, across), len(down.kernel)

        columns = _each(down.into, inputs.permute(3, 2, 0, 1).reshape(width, height, -1))
        spread = _each(across.into, columns.view(width, points, -1).transpose(0, 1))
        mixed = spread.view(len(kernel), -1, channels).bmm(kernel).view(points, len(across.into), -1)
        columns = mixed.new_empty(width, points, mixed.shape[-1])
        _each(across.back, mixed, out=columns.transpose(0, 1))
        outputs = _each(down.back, columns.view(width, len(down.into), -1))
        return outputs.view(width, height, count, -1).permute(2, 1, 0, 3)

    @cached_property
    def _kernels(self) -> dict[tuple[int, int], Tensor]:
        return {}

    def _kernel(self, down: _Transforms, across: _Transforms) -> Tensor:
        if (points := (len(down.kernel), len(across.kernel))) not in self._kernels:
            kernel = torch.einsum("ai,bj,kcij->abck", down.kernel, across.kernel, self.weight)
            self._kernels[points] = kernel.flatten(0, 1).contiguous()
        return self._kernels[points]


def _each(matrix: Tensor, batch: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch, out=out)


@cache
def _transforms(side: int) -> _Transforms:
    with torch.device("cpu"):
        if side == 1:  # only the kernel's centre meets the pixel
            matrices = [torch.eye(1), torch.eye(3)[1:2], torch.eye(1)]
        elif side == 2:  # a 2x2 Toeplitz product, which takes three multiplications
            rows = [[1, 1], [0, 1], [1, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]], [[1, 1, 0], [1, 0, 1]]
            matrices = [torch.tensor(each) for each in rows]
        else:
            matrices = _tiled(side)
    return _Transforms(*(matrix.float().contiguous() for matrix in matrices))


def _tiled(side: int) -> list[Tensor]:
    """Toom-Cook on each tile: evaluate polynomials at _POINTS and at infinity."""

    def evaluation(terms: int) -> Tensor:
        finite = torch.vander(torch.tensor(_POINTS, dtype=torch.float64), terms, increasing=True)
        return torch.cat([finite, torch.eye(terms)[-1:]])

    windows = F.pad(torch.eye(side).double(), (1, 1 + -side % _TILE)).unfold(1, _TILE + 2, _TILE)
    into = torch.einsum("oa,pto->atp", evaluation(_TILE + 2).inverse(), windows)
    back = torch.einsum("ai,st->siat", evaluation(_TILE), torch.eye(windows.shape[1]))
    return [into.flatten(0, 1), evaluation(3), back.flatten(2).flatten(0, 1)[:side]]
