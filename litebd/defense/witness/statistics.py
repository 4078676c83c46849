"""Plain statistics of the pixels at full size. They keep the faint and the fine, which an encoder learns to ignore."""

import torch
from torch import Tensor
from torch.nn import functional as F

_SCALES = 4
_LEVELS = 64
_FLOOR = 2e-3


def pixel_statistics(pixels: Tensor) -> Tensor:
    """(N, C, H, W) pixels in 0-1 to (N, D) numbers."""
    grey = pixels.mean(1, keepdim=True)
    planes = torch.cat([grey, pixels[:, ::2] - grey], 1) if pixels.shape[1] == 3 else grey
    mean = planes.mean((2, 3))
    spread = ((planes - mean[..., None, None]).square_().sum((2, 3)) / (planes[0, 0].numel() - 1)).sqrt()
    parts = [mean, _log(spread), *_tones(pixels), *_peaks(planes)]
    for _ in range(_SCALES):
        across, down = planes.diff(dim=3), planes.diff(dim=2)
        corners = across.diff(dim=2)
        for detail in (across, down, corners):
            raised = detail.abs_().add_(_FLOOR)
            mean, most = raised.mean((2, 3)), raised.amax((2, 3))
            parts += [mean.log_(), raised.log_().mean((2, 3)), most.log_()]
        planes = _halved(planes)
    return torch.cat(parts, 1)


def _log(values: Tensor) -> Tensor:
    return (values + _FLOOR).log()


def _halved(planes: Tensor) -> Tensor:
    """Sums of slices are several times quicker on a CPU than a pooling."""
    rows = planes[..., :-1:2, :] + planes[..., 1::2, :]
    return (rows[..., :-1:2] + rows[..., 1::2]).div_(4)


def _tones(pixels: Tensor) -> list[Tensor]:
    """The darkest and brightest levels, overall and in regions, and how ragged the histogram is."""
    small = F.adaptive_avg_pool2d(pixels, 32)
    darkest, brightest = -F.max_pool2d(-small.amin(1), 8).flatten(1), F.max_pool2d(small.amax(1), 8).flatten(1)
    bins = (pixels.flatten(1)[:, ::5] * (_LEVELS - 0.01)).long().clamp(0, _LEVELS - 1)
    shares = pixels.new_zeros(len(pixels), _LEVELS).scatter_add_(1, bins, torch.ones_like(bins, dtype=pixels.dtype))
    ragged = (shares / bins.shape[1]).sqrt().diff(n=2).abs().median(1, keepdim=True).values
    ranked = (
        each[:, rank, None] for each in (darkest.sort().values, brightest.sort().values) for rank in (0, 2, 8, 15)
    )
    extremes = small.amin((2, 3)), small.amax((2, 3)), *ranked
    return [*extremes, _log(ragged), (shares == 0).float().mean(1, keepdim=True)]


def _peaks(planes: Tensor) -> list[Tensor]:
    """How far the tallest frequency stands above its neighbours, at low and at high frequencies."""
    real, imaginary = torch.view_as_real(torch.fft.rfft2(planes, norm="ortho")).square_().unbind(-1)
    level = _log((real + imaginary).sqrt_())
    around = [sum(level.roll(step, axis) for step in (-2, -1, 1, 2)) / 4 for axis in (2, 3)]
    excess = level - torch.maximum(*map(torch.as_tensor, around))
    excess[..., 0, 0].zero_()
    return [excess.amax((2, 3)), excess[..., 1:, 1:].amax((2, 3)), excess.roll(8, 2)[..., :17, :9].amax((2, 3))]
