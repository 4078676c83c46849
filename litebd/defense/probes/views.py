"""The images that several probes share. Each is computed once, when a probe first needs it."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from litebd.defense.bands import filtered, loudest_band, suspect_gains
from litebd.defense.options import Options
from litebd.defense.probes.edits import filled, flattened, without_lowest_band
from litebd.defense.probes.repairer import Repair, Repairer
from litebd.defense.probes.upscalers import Upscaler

_OVERDONE = 1.5  # the repairer errs towards nothing, and a remnant of a trigger still works
_LEAST_ODDS = -1


class Views:
    """Every tensor has a row an image. `pixels` are (N, C, H, W) in 0-1, and `scales` are Stage 1's."""

    def __init__(
        self,
        pixels: Tensor,
        scales: Tensor,
        options: Options,
        upscaler: Upscaler,
        detector: Callable[[Tensor], Tensor],
        repairer: Repairer | None,
    ) -> None:
        self.pixels, self.scales = pixels, scales
        self.options, self.upscaler, self.detector, self.repairer = options, upscaler, detector, repairer

    @property
    def source(self) -> Tensor:
        """What Stage 1 starts from."""
        return self.pixels

    @cached_property
    def restored(self) -> Tensor:
        restored = self.source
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


class RepairedViews(Views):
    """Of large images, where every probe starts from the repairer's work."""

    def __init__(self, views: Views) -> None:
        super().__init__(views.pixels, views.scales, views.options, views.upscaler, views.detector, views.repairer)

    @cached_property
    def repair(self) -> Repair:
        assert self.repairer
        return self.repairer(self.pixels)

    @cached_property
    def source(self) -> Tensor:
        """Without what the repairer thinks was added, and with any foreign region painted over."""
        cleared = self.pixels - _OVERDONE * self.repair.added_to(self.pixels)
        return filled(cleared.clamp(0, 1), self.repair.region > _LEAST_ODDS)
