"""3x3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016).

They are most of a convolutional network's cost, and torch's CPU kernels compute them directly.
This takes a half to a quarter of the multiplications.
"""

from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}  # by tile size
_WHOLE_SIDES = (1, 2, 4, 8)  # maps so small that one matrix transforms all their tiles
_CACHED_PIXELS = 2048
_FEWEST_CHANNELS = 128  # below this, the transforms cost more than they save
_eye = partial(torch.eye, device="cpu")


def suits(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or layer.padding_mode != "zeros" or not layer.weight.is_cpu:
        return False
    geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.in_channels >= _FEWEST_CHANNELS


class Winograd(nn.Module):
    """Stands in for a layer that it `suits`."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer
        self._kernels: dict[int, Tensor] = {}

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_cpu:  # the network was moved, and a GPU's own kernels are quicker
            direct: Tensor = self.layer(inputs)
            return direct
        height, width = inputs.shape[-2:]
        convolve = self._whole if height == width and width in _WHOLE_SIDES else self._tiled
        parts = [convolve(part) for part in inputs.split(max(1, _CACHED_PIXELS // (height * width)))]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _whole(self, inputs: Tensor) -> Tensor:
        count, channels, side, _ = inputs.shape
        (into, back), kernel = _whole_transforms(side), self._kernel(min(side, 4))
        spread = into @ inputs.permute(2, 3, 0, 1).reshape(side * side, -1)
        mixed = spread.view(len(kernel), -1, channels) @ kernel
        outputs = self._biased((back @ mixed.view(len(into), -1)).view(side, side, count, -1))
        return outputs.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)

    def _tiled(self, inputs: Tensor) -> Tensor:
        count, channels, height, width = inputs.shape
        back, _, into = _matrices(4)
        padded = F.pad(inputs.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)  # (6, 6, N, rows, columns, C)
        spread = into @ (into @ tiles.reshape(6, -1)).view(6, 6, -1)
        mixed = spread.view(36, -1, channels) @ self._kernel(4)
        outputs = (back @ (back @ mixed.view(6, 6, -1)).view(6, -1)).view(4, 4, *tiles.shape[2:5], -1)
        whole = (
            self._biased(outputs).permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * tiles.shape[3], 4 * tiles.shape[4], -1)
        )
        return whole[:, :height, :width].permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)

    def _biased(self, outputs: Tensor) -> Tensor:
        return outputs if self.layer.bias is None else outputs.add_(self.layer.bias)

    def _kernel(self, tile: int) -> Tensor:
        if tile not in self._kernels:
            # On a map of one pixel, only the kernel's centre meets it.
            matrix = _matrices(tile)[1] if tile > 1 else self.layer.weight.new_tensor([[0, 1, 0]])
            kernel = torch.einsum("ai,bj,kcij->abck", matrix, matrix, self.layer.weight.detach())
            self._kernels[tile] = kernel.flatten(0, 1).contiguous()
        return self._kernels[tile]


@cache
def _whole_transforms(side: int) -> tuple[Tensor, Tensor]:
    """The input transform of a whole feature map, and the output transform."""
    if side == 1:
        return _eye(1), _eye(1)
    tile = min(side, 4)
    outputs, _, inputs = _matrices(tile)
    windows = F.pad(_eye(side), (1, 1)).unfold(1, tile + 2, tile)  # (pixel, tile, offset)
    into = torch.einsum("ao,pto->atp", inputs, windows)
    back = torch.einsum("ia,st->sita", outputs, _eye(side // tile)).flatten(0, 1)
    return (
        torch.einsum("atp,buq->abtupq", into, into).reshape(-1, side * side),
        torch.einsum("pta,qub->pqabtu", back, back).reshape(side * side, -1),
    )


@cache
def _matrices(tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's output, kernel and input transforms, from evaluating polynomials at _POINTS and at infinity."""
    points = torch.tensor(_POINTS[tile], dtype=torch.float64, device="cpu")

    def evaluation(terms: int) -> Tensor:
        return torch.cat([torch.vander(points, terms, increasing=True), _eye(terms)[-1:]])

    outputs, kernel, inputs = evaluation(tile).T, evaluation(3), evaluation(tile + 2).inverse().T
    return outputs.float().contiguous(), kernel.float(), inputs.float().contiguous()
