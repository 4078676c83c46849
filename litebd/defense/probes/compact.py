"""The compact upscaler: a small U-Net that restores a downscaled image, minus what looks planted."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.probes.resample import round_trip

_STRIDE = 8
torch.fx.wrap("round_trip")  # lets the batch norms be folded


def convolution(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class CompactUpscaler(nn.Module):
    """Maps (N, 3, H, W) pixels and (N,) scales to restored pixels of the same shape, unclamped.

    The network sees only the downscaled image, stretched back, and adds a correction to it. In half precision,
    only the correction is rounded.
    """

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(convolution(13, 32), convolution(32, 32))
        self.middle = nn.Sequential(convolution(32, 56, stride=2), convolution(56, 56))
        self.coarse = nn.Sequential(convolution(56, 88, stride=2), convolution(88, 88), convolution(88, 88))
        self.from_coarse = convolution(88, 56, kernel=1)
        self.middle_out = convolution(56, 56)
        self.from_middle = convolution(56, 32, kernel=1)
        self.fine_out = nn.Sequential(convolution(32, 32), convolution(32, 32))
        self.head = nn.Conv2d(32, 12, 3, padding=1)
        self.sharpen = nn.Conv2d(13, 12, 3, padding=1)
        for parameter in (*self.head.parameters(), *self.sharpen.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, pixels: Tensor, scales: Tensor) -> Tensor:
        height, width = pixels.shape[-2], pixels.shape[-1]
        blurred = round_trip(pixels, scales)
        padded = F.pad(blurred, (0, -width % _STRIDE, 0, -height % _STRIDE), mode="replicate")
        blocks = F.pixel_unshuffle(padded, 2)
        scale_plane = scales.view(-1, 1, 1, 1).expand_as(blocks[:, :1])
        inputs = (torch.cat([blocks, scale_plane], 1) - 0.5).to(self.head.weight.dtype)
        inputs = inputs.contiguous(memory_format=torch.channels_last)

        fine = self.fine(inputs)
        middle = self.middle(fine)
        middle = self.middle_out(middle + F.interpolate(self.from_coarse(self.coarse(middle)), scale_factor=2))
        fine = self.fine_out(fine + F.interpolate(self.from_middle(middle), scale_factor=2))
        correction = 0.2 * self.head(fine) + self.sharpen(inputs)
        return blurred + F.pixel_shuffle(correction, 2)[..., :height, :width]
