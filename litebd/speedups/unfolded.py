"""Convolutions with few output pixels, as one matrix product.

torch's CPU kernels rearrange the weights on every call, which then takes longer than the convolution.
"""

import math

from torch import Tensor, nn
from torch.nn import functional as F

_FEWEST_CHANNELS = 64
_PIXELS_A_FILTER = 2


class Unfolded(nn.Conv2d):
    """For a plain convolution that it `suits`. It uses torch's kernel where that is quicker."""

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        return layer.in_channels >= _FEWEST_CHANNELS

    def forward(self, inputs: Tensor) -> Tensor:
        count, _, height, width = inputs.shape
        output_pixels = count * height * width / math.prod(self.stride)
        if not inputs.is_cpu or output_pixels > _PIXELS_A_FILTER * self.out_channels:
            return super().forward(inputs)
        windows, (above, beside) = inputs.permute(0, 2, 3, 1), map(int, self.padding)
        if above or beside:
            windows = F.pad(windows, (0, 0, beside, beside, above, above))
        for axis, size, step in zip((1, 2), self.kernel_size, self.stride, strict=True):
            windows = windows.unfold(axis, size, step)
        filters = self.weight.movedim(1, -1).flatten(1)  # no copy, if it is stored channels-last
        return F.linear(windows.movedim(3, -1).flatten(3).contiguous(), filters, self.bias).permute(0, 3, 1, 2)
