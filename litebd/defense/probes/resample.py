"""Bilinear resampling in which each image of a batch has its own geometry."""

import torch
from torch import Tensor
from torch.nn import functional as F


def reduced_sizes(pixels: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 1: each image's height and width after downscaling, as floats of shape (N,)."""
    height, width = pixels.shape[-2:]
    return (scales * height).floor().clamp(min=1), (scales * width).floor().clamp(min=1)


def round_trip(pixels: Tensor, scales: Tensor) -> Tensor:
    """Downscale each image by its own scale and stretch it back, with no shape that varies."""
    (down_rows, up_rows), (down_columns, up_columns) = (
        _positions(full, small) for full, small in zip(pixels.shape[-2:], reduced_sizes(pixels, scales), strict=True)
    )
    return sample(sample(pixels, down_rows, down_columns), up_rows, up_columns)


def sample(pixels: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Read (N, C, H, W) pixels at fractional `rows` (N, h) and `columns` (N, w)."""
    height, width = pixels.shape[-2:]
    y = (2 * rows + 1) / height - 1
    x = (2 * columns + 1) / width - 1
    grid = torch.stack([x[:, None, :].expand(-1, y.shape[1], -1), y[:, :, None].expand(-1, -1, x.shape[1])], -1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _positions(full: int, small: Tensor) -> tuple[Tensor, Tensor]:
    # The small image sits in the corner of a full-size canvas.
    centres = torch.arange(full, device=small.device) + 0.5
    ratio = small[:, None] / full
    return centres / ratio - 0.5, torch.minimum(centres * ratio - 0.5, small[:, None] - 1)
