"""Stage 2's filters: the paper's equations 3 to 7, and the choice of a band.

They work on the half spectrum that a real image needs.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

NO_BAND = -1
PEAK_RATIO = 3


def squared_radii(height: int, width: int, device: torch.device) -> Tensor:
    """Each `rfft2` bin's squared distance from the zero frequency, as integers."""
    rows = torch.arange(height, device=device)
    return torch.minimum(rows, height - rows)[:, None] ** 2 + torch.arange(width // 2 + 1, device=device) ** 2


@lru_cache(maxsize=8)
def band_masks(height: int, width: int, bands: int, device: torch.device) -> Tensor:
    """(bands, H, W // 2 + 1) booleans that are False inside each band, lowest band first.

    A bin on the edge between two bands is in both, as in equation 5; integers keep that exact.
    """
    radii = squared_radii(height, width, device) * bands**2
    edges = torch.arange(bands + 1, device=device).view(-1, 1, 1) ** 2 * ((height // 2) ** 2 + (width // 2) ** 2)
    return (radii < edges[:-1]) | (radii > edges[1:])


def filtered(pixels: Tensor, gains: Tensor) -> Tensor:
    """Multiply the spectrum by `gains`, which broadcast against it."""
    result: Tensor = torch.fft.irfft2(torch.fft.rfft2(pixels) * gains, pixels.shape[-2:])
    return result


def suspect_gains(pixels: Tensor, bands: int) -> tuple[Tensor, Tensor]:
    """Gains that damp each image's spectral peaks, and the band of its strongest one.

    Natural spectra fall off smoothly, so a bin far above its neighbours along both axes is suspect.
    Where there is none, the gains are all 1 and the band is NO_BAND.
    """
    height, width = pixels.shape[-2:]
    level = _log_amplitudes(pixels)
    around = [torch.stack([level.roll(step, axis) for step in (-2, -1, 1, 2)]).mean(0) for axis in (-2, -1)]
    excess = (level - torch.maximum(*around))[..., : width // 2 + 1]
    radii = squared_radii(height, width, pixels.device)
    # The more bins, the higher the tallest stands by chance.
    peaks = (excess > math.log(PEAK_RATIO * (height * width / 1024) ** 0.08)) & (radii > 5)
    strongest, place = (level[..., : width // 2 + 1].exp() * peaks).flatten(1).max(1)
    band = (bands * (radii.flatten()[place] / radii.max()).sqrt()).long().clamp(max=bands - 1)
    return torch.where(peaks, 0.5 * (-excess).exp(), 1.0), torch.where(strongest > 0, band, NO_BAND)


def loudest_band(pixels: Tensor, bands: int) -> Tensor:
    """Each image's band that stands highest over a power law fitted to the bands above the lowest tenth."""
    height, width = pixels.shape[-2:]
    members = (~band_masks(height, width, bands, pixels.device)).flatten(1).float()
    sizes = members.sum(1)
    level = _log_amplitudes(pixels)[..., : width // 2 + 1].flatten(1) @ members.T / sizes.clamp(min=1)
    position = (torch.arange(bands, device=pixels.device) + 0.5) / bands
    weight = sizes * (position > 0.1)
    share = weight / weight.sum()
    x, y = position.log() - position.log() @ share, level - (level @ share)[:, None]
    slope = (y * x) @ share / (x.square() @ share + 1e-9)
    return ((y - slope[:, None] * x) * weight.sqrt()).argmax(1)


def _log_amplitudes(pixels: Tensor) -> Tensor:
    power: Tensor = torch.view_as_real(torch.fft.fft2(pixels)).square().sum(-1).mean(1, keepdim=True)
    # The floor is the noise of rounding to 8 bits, below which a peak means nothing.
    return (power + pixels[0, 0].numel() / (12 * 255**2)).log() / 2
