"""Pictures on which a quick path is compared with the plain one."""

import torch
from torch import Tensor
from torch.nn import functional as F


def sample_images(count: int, channels: int, size: tuple[int, int]) -> Tensor:
    """(count, channels, H, W) uint8 clouds on the CPU, always the same. Like photos, they have detail at every size."""
    generator = torch.Generator().manual_seed(0)
    fields = (torch.rand(count, channels, 2**n, 2**n, generator=generator, device="cpu") - 0.5 for n in range(1, 8))
    clouds = torch.stack([F.interpolate(field, size, mode="bilinear") * 0.75**n for n, field in enumerate(fields)])
    return (clouds.sum(0) + 0.5).clamp(0, 1).mul(255).round().byte()
