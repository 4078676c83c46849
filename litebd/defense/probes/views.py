"""The images that several probes share. Each is computed once, when a probe first needs it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from litebd.defense.bands import filtered, loudest_band, suspect_gains
from litebd.defense.draws import keyed_draws
from litebd.defense.options import Options
from litebd.defense.probes.edits import filled, flattened, without_lowest_band
from litebd.defense.probes.enhance import as_saved, enhance
from litebd.defense.probes.repairer import Repair, Repairer
from litebd.defense.probes.upscalers import Upscaler
from litebd.speedups.constants import uploaded

_OVERDONE = 1.5  # the repairer errs towards nothing, and a remnant of a trigger still works
_LEAST_ODDS = -1


@dataclass(frozen=True)
class Networks:
    upscaler: Upscaler
    detector: Callable[[Tensor], Tensor]
    repairer: Repairer | None


class Views:
    """Every tensor has a row an image. `pixels` are (N, C, H, W) in 0-1."""

    def __init__(self, pixels: Tensor, options: Options, networks: Networks, repairs: bool = False) -> None:
        self.pixels, self.options, self.networks, self._repairs = pixels, options, networks, repairs

    def __getitem__(self, rows: Tensor) -> Views:
        """Of some of the images, with what has been computed so far."""
        part = copy.copy(self)
        vars(part).update({name: each[rows] for name, each in vars(self).items() if isinstance(each, Tensor | Repair)})
        return part

    def finished(self, pixels: Tensor) -> Tensor:
        return as_saved(enhance(pixels, self.options.enhance))

    @cached_property
    def scales(self) -> Tensor:
        """Stage 1's."""
        draws = keyed_draws((self.pixels * 255).round().byte(), self.options.seed)
        return self.options.scales(uploaded(draws, self.pixels.device))

    @cached_property
    def repair(self) -> Repair:
        assert self.networks.repairer
        return self.networks.repairer(self.pixels)

    @cached_property
    def repaired(self) -> Tensor:
        """Without what the repairer thinks was added, and with any foreign region painted over."""
        cleared = self.pixels - _OVERDONE * self.repair.added_to(self.pixels)
        return filled(cleared.clamp(0, 1), self.repair.region > _LEAST_ODDS)

    @property
    def source(self) -> Tensor:
        """What Stage 1 starts from."""
        return self.repaired if self._repairs else self.pixels

    @cached_property
    def restored(self) -> Tensor:
        restored = self.source
        for exponent in self.networks.upscaler.steps:
            restored = self.networks.upscaler(restored, self.scales**exponent)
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
