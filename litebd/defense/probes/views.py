"""The images that several probes share. Each is computed once, when a probe first needs it."""

import copy
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from litebd.defense.bands import filtered, loudest_band, suspect_gains
from litebd.defense.options import Options
from litebd.defense.probes.edits import flattened, without_lowest_band
from litebd.defense.probes.upscalers import Upscaler


class Views:
    """Every tensor has a row an image. `pixels` are (N, C, H, W) in 0-1, and `scales` are Stage 1's."""

    def __init__(
        self, pixels: Tensor, scales: Tensor, options: Options, upscaler: Upscaler, detector: Callable[[Tensor], Tensor]
    ) -> None:
        self.pixels, self.scales = pixels, scales
        self.options, self.upscaler, self.detector = options, upscaler, detector

    def __getitem__(self, rows: Tensor) -> "Views":
        """Those images alone, with what has been computed of them."""
        part = copy.copy(self)
        vars(part).update({name: value[rows] for name, value in vars(self).items() if isinstance(value, Tensor)})
        return part

    @cached_property
    def restored(self) -> Tensor:
        restored = self.pixels
        for exponent in self.upscaler.steps:
            restored = self.upscaler(restored, self.scales**exponent)
        return restored

    @cached_property
    def gains(self) -> Tensor:
        """What damps the spectral peaks."""
        gains, self._peak_band = suspect_gains(self.pixels, self.options.bands)
        return gains

    @cached_property
    def has_peak(self) -> Tensor:
        return (self.gains != 1).flatten(1).any(1)

    @cached_property
    def band(self) -> Tensor:
        """That of the strongest peak, or else the one that stands highest."""
        return torch.where(self.has_peak, self._peak_band, loudest_band(self.pixels, self.options.bands))

    @cached_property
    def stripped(self) -> Tensor:
        """Restored, then without its peaks and its lowest band."""
        return without_lowest_band(filtered(self.restored, self.gains).clamp(0, 1))

    @cached_property
    def flat(self) -> Tensor:
        """(N, 1, H, W): restored, then without colour and faint detail."""
        return flattened(self.restored)
