"""3x3 convolutions on small feature maps by Winograd's minimal filtering (Lavin and Gray, 2016).

The deep layers of a classifier for small images are most of its cost, and torch's CPU kernels
compute them directly. This takes a half to a third of the multiplications.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}  # by tile size
_SIDES = (1, 2, 4, 8)
_CACHED_PIXELS = 2048


def suits(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or layer.padding_mode != "zeros" or not layer.weight.is_cpu:
        return False
    geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.in_channels >= 128


class Winograd(nn.Module):
    """Stands in for a layer that it `suits`, and calls that layer for the shapes where it is no quicker."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer
        self._plans: dict[int, tuple[Tensor, Tensor, Tensor]] = {}

    def forward(self, inputs: Tensor) -> Tensor:
        side, width = inputs.shape[-2:]
        if side != width or side not in _SIDES:
            direct: Tensor = self.layer(inputs)
            return direct
        if side not in self._plans:
            self._plans[side] = _plan(self.layer.weight.detach(), side)
        parts = [self._convolve(part, *self._plans[side]) for part in inputs.split(_CACHED_PIXELS // side**2)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _convolve(self, inputs: Tensor, into: Tensor, weights: Tensor, back: Tensor) -> Tensor:
        count, channels, side, _ = inputs.shape
        spread = into @ inputs.permute(2, 3, 0, 1).reshape(side * side, -1)
        mixed = spread.view(len(weights), -1, channels) @ weights
        outputs = (back @ mixed.view(len(into), -1)).view(side, side, count, -1)
        if self.layer.bias is not None:
            outputs += self.layer.bias
        return outputs.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _plan(weight: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The input transform of a whole feature map, the transformed weights, and the output transform."""
    if side == 1:  # only the kernel's centre meets a pixel
        return torch.eye(1), weight[None, ..., 1, 1].mT.contiguous(), torch.eye(1)
    tile = min(side, 4)
    outputs, kernel, inputs = _matrices(tile)
    windows = F.pad(torch.eye(side), (1, 1)).unfold(1, tile + 2, tile)  # (pixel, tile, offset)
    into = torch.einsum("ao,pto->atp", inputs, windows)
    back = torch.einsum("ia,st->sita", outputs, torch.eye(side // tile)).flatten(0, 1)
    return (
        torch.einsum("atp,buq->abtupq", into, into).reshape(-1, side * side),
        torch.einsum("ai,bj,kcij->abck", kernel, kernel, weight).flatten(0, 1).contiguous(),
        torch.einsum("pta,qub->pqabtu", back, back).reshape(side * side, -1),
    )


def _matrices(tile: int) -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's three transforms, from evaluating polynomials at _POINTS and at infinity."""
    points = torch.tensor(_POINTS[tile], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms, dtype=torch.float64)[-1:]])

    return evaluation(tile).T.float(), evaluation(3).float(), evaluation(tile + 2).inverse().T.float()
