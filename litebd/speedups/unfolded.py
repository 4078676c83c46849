"""Convolutions with few output pixels, as one matrix product.

torch's CPU kernels rearrange the weights on every call, which then takes longer than the convolution.
"""

import math

from torch import Tensor, nn
from torch.nn import functional as F

_FEWEST_CHANNELS = 64
_PIXELS_A_FILTER = 2


class Unfolded(nn.Module):
    """Stands in for a plain convolution that it `suits`, and calls that layer where it is quicker, as on a GPU."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        return layer.in_channels >= _FEWEST_CHANNELS

    def forward(self, inputs: Tensor) -> Tensor:
        layer, (count, _, height, width) = self.layer, inputs.shape
        if not inputs.is_cpu or count * height * width > _PIXELS_A_FILTER * layer.out_channels * math.prod(
            layer.stride
        ):
            direct: Tensor = layer(inputs)
            return direct
        windows, (above, beside) = inputs.permute(0, 2, 3, 1), map(int, layer.padding)
        if above or beside:
            windows = F.pad(windows, (0, 0, beside, beside, above, above))
        for axis, size, step in zip((1, 2), layer.kernel_size, layer.stride, strict=True):
            windows = windows.unfold(axis, size, step)
        filters = layer.weight.movedim(1, -1).flatten(1)  # no copy, if it is stored channels-last
        return F.linear(windows.movedim(3, -1).flatten(3).contiguous(), filters, layer.bias).permute(0, 3, 1, 2)
