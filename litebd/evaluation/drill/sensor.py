"""A small network that notices triggers, and its training. It needs nothing from any classifier."""

import math
import random
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from litebd.defense.probes.enhance import as_saved
from litebd.evaluation.drill.matching import Grain, Matcher
from litebd.evaluation.optimizers import optimizers_for
from litebd.evaluation.triggers import FINE, Trigger
from litebd.progress import progress
from litebd.speedups.precision import has_bfloat16

_GRID = 64  # the network sees at most this many cells along the short side
_IMAGES = 7  # a step
_MAP = 56  # the side of a map of where a trigger is
_MATCHED = 2**22  # pixels of the images on which each trigger's mean effect is measured
_MOST_ZOOM = 0.25
_SPARED = 0.998  # of the clean images end with log-odds of 0 or less


class Sensor(nn.Module):
    """Maps (N, 1 or 3, H, W) pixels in 0-1 to (N, kinds) log-odds that each trigger is there.

    `fine` says of each kind whether it lives in the finest detail, and `size` is the images' (H, W).
    """

    def __init__(self, fine: Sequence[bool], size: Sequence[int]) -> None:
        super().__init__()
        kinds = len(fine)
        layers = _layer(13, 24, 1), _layer(24, 48, 2), _layer(48, 64, 2), _layer(64, 96, 2), _layer(96, 96, 1)
        self.regions = nn.Sequential(*layers, nn.Conv2d(96, kinds + 1, 1)).to(memory_format=torch.channels_last)
        self.mix = nn.Parameter(torch.ones(2, kinds + 1))
        cells = _thumbnails(torch.zeros(1, 1, *size)).shape[-2:]
        self.matcher, self.grain = Matcher(kinds - sum(fine), cells), Grain(sum(fine), cells)
        # From the matcher's columns and then the grain's, to the kinds.
        self.places = nn.Buffer(torch.eye(kinds, kinds + 1)[sorted(range(kinds), key=fine.__getitem__)])
        self.trust = nn.Parameter(torch.full((kinds,), 0.2))
        self.margins = nn.Buffer(torch.zeros(kinds))

    def forward(self, pixels: Tensor) -> Tensor:
        logits = self.logits(pixels)[0]
        others = logits[:, None] - 1e4 * torch.eye(logits.shape[1], device=pixels.device)
        return (logits - others.logsumexp(2))[:, :-1] - self.margins

    def logits(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """(N, kinds + 1) for each image, and (N, kinds + 1, h, w) for its regions. The last means no trigger."""
        inputs = _described(pixels, thumbnails := _thumbnails(pixels))
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=has_bfloat16(pixels.device)):
            regions = self.regions(inputs.contiguous(memory_format=torch.channels_last)).float()
        regions = regions - regions[:, -1:]
        pooled = self.mix[0] * regions.mean((2, 3)) + self.mix[1] * regions.amax((2, 3)) / 2
        matches = torch.cat([self.matcher(thumbnails), self.grain(inputs[:, :2])], 1).clamp(min=0)
        return pooled + 30 * self.trust * matches @ self.places, regions


def _layer(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


def train_sensor(
    levels: Tensor,
    triggers: Sequence[Trigger],
    steps: int | None = None,
    fine: Collection[Trigger] = FINE,
    device: torch.device | str = "cpu",
) -> Sensor:
    """Learn the triggers on (N, 1 or 3, H, W) uint8 images. The same arguments give the same sensor.

    Triggers go on before augmentation, as in poisoned data, so the sensor notices them through zooms, flips and
    resampling. Those in `fine` go on after it.
    """
    steps, chance = steps or 200 + 60 * len(triggers), random.Random(0)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        sensor = Sensor([trigger in fine for trigger in triggers], levels.shape[-2:]).to(device)
        clean = levels[: max(8, _MATCHED // levels[0, 0].numel())].to(device) / 255
        marked = [_thumbnails(triggered(clean, trigger)) for trigger in triggers if trigger not in fine]
        sensor.matcher.fit(_thumbnails(clean), marked)
        sensor.grain.fit(_details(clean), [_details(triggered(clean, each)) for each in triggers if each in fine])
        optimizers, schedules = optimizers_for(sensor, steps)
        # The harder a trigger or a clean image is, the more often it is shown.
        losses, alarms = [1.0] * len(triggers), [0.5] * len(levels)
        for _ in progress(range(steps), "planting", "step"):
            kinds = chance.choices(range(len(triggers)), [loss + 0.2 for loss in losses], k=2 * _IMAGES)
            # Each image is shown with two triggers and with none, so that its content cancels out of the gradient.
            rows = chance.choices(range(len(levels)), [alarm + 0.1 for alarm in alarms], k=_IMAGES)
            sources = [(levels[row], chance.random()) for row in rows] * 3
            shown = zip(sources, [*(triggers[kind] for kind in kinds), *[None] * _IMAGES], strict=True)
            examples = [_example(image, each, each in fine, random.Random(seed)) for (image, seed), each in shown]
            pixels, touched = (torch.cat(parts).to(device) for parts in zip(*examples, strict=True))
            wanted = torch.tensor(kinds + [len(triggers)] * _IMAGES, device=device)
            whole, local = _losses(sensor, pixels, touched, wanted)
            sensor.zero_grad()
            (whole + local).mean().backward()
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
            for kind, value in zip(kinds, whole.tolist(), strict=False):
                losses[kind] += 0.03 * (min(value, 1) - losses[kind])
            for row, value in zip(rows, (whole + local)[-_IMAGES:].tolist(), strict=True):
                alarms[row] = min(value, 1)
    sensor.eval().requires_grad_(False)
    odds = torch.cat([sensor(batch.to(device) / 255) for batch in levels.split(3 * _IMAGES)])
    sensor.margins.copy_(odds.quantile(_SPARED, 0).clamp(min=0))
    return sensor


def triggered(pixels: Tensor, trigger: Trigger) -> Tensor:
    """(N, 1 or 3, H, W) pixels in 0-1 with the trigger on them, as an 8-bit file would hold them."""
    marked = trigger(pixels.expand(-1, 3, -1, -1))
    return as_saved(marked if pixels.shape[1] == 3 else marked.mean(1, keepdim=True))


def _losses(sensor: Sensor, pixels: Tensor, touched: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Each is (N,). The regions that a trigger touched are taught too, or a small one would go unnoticed."""
    whole, regions = sensor.logits(pixels)
    shares = F.adaptive_avg_pool2d(touched, (regions.shape[2], regions.shape[3]))[:, 0].square() + 1e-6
    local = F.cross_entropy(regions, wanted.view(-1, 1, 1).expand_as(shares), reduction="none")
    return F.cross_entropy(whole, wanted, reduction="none"), (local * shares).sum((1, 2)) / shares.sum((1, 2))


def _example(levels: Tensor, trigger: Trigger | None, fine: bool, chance: random.Random) -> tuple[Tensor, Tensor]:
    """(1, C, H, W) pixels, and a (1, 1, _MAP, _MAP) map of where the trigger is."""
    levels = levels.flip([axis for axis in (-2, -1) if chance.random() < 0.5])  # so that a few images go further
    if levels.shape[-2] == levels.shape[-1] and chance.random() < 0.5:
        levels = levels.mT
    clean = pixels = levels.contiguous()[None] / 255
    touched = torch.ones(1, 1, _MAP, _MAP)
    if trigger and not fine:
        pixels = triggered(clean, trigger)
        before, after = (F.interpolate(each, _MAP, mode="nearest-exact") for each in (clean, pixels))
        touched = (before != after).any(1, keepdim=True).float()
    if chance.random() < 0.5:
        pixels, touched = pixels.flip(-1), touched.flip(-1)
    if chance.random() < 0.7:  # the rest are not resampled, or that would be a cue
        view = 1 - _MOST_ZOOM * chance.random(), chance.random(), chance.random()
        touched = _zoomed(touched, *view)
        pixels = _zoomed(pixels, *view, detail=min(1, chance.uniform(0.4, 1.4)))
        pixels = as_saved(pixels * chance.uniform(0.85, 1.15))
    return triggered(pixels, trigger) if trigger and fine else pixels, touched


def _zoomed(pixels: Tensor, share: float, top: float, left: float, detail: float = 1) -> Tensor:
    size = pixels.shape[-2:]
    for axis, side, place in zip((-2, -1), size, (top, left), strict=True):
        kept = round(side * share)
        pixels = pixels.narrow(axis, round(place * (side - kept)), kept)
    if detail < 1:
        pixels = F.interpolate(pixels, scale_factor=detail, mode="bilinear", antialias=True)
    zoomed: Tensor = F.interpolate(pixels, size, mode="bilinear")
    return zoomed


def _planes(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Brightness and hue apart. Photos vary far less in hue, so that is where a faint trigger shows."""
    red, green, blue = pixels.expand(-1, 3, -1, -1).split(1, 1)
    return green, red - green, blue - green


def _cells(plane: Tensor) -> Tensor:
    return F.avg_pool2d(plane, math.ceil(min(plane.shape[-2:]) / _GRID))


def _thumbnails(pixels: Tensor) -> Tensor:
    return torch.cat(_planes(_cells(pixels)), 1)


def _details(pixels: Tensor) -> Tensor:
    return _described(pixels, _thumbnails(pixels))[:, :2]


def _described(pixels: Tensor, colours: Tensor) -> Tensor:
    """For each cell: how much fine detail it holds, its colour, and how that differs from its neighbours'."""
    planes, details = _planes(pixels), []
    for plane, axis in zip((planes[0], *planes), (-1, -2, -1, -2), strict=True):
        bends = F.pad(plane.diff(2, axis), (1, 1) if axis == -1 else (0, 0, 1, 1))
        details.append(_cells(bends.abs_().add_(0.004).log_()) + 4)
    near = F.avg_pool2d(colours, 3, 1, 1, count_include_pad=False)
    far = F.interpolate(F.avg_pool2d(near, 4), colours.shape[-2:], mode="bilinear")
    contrast = torch.cat([colours - near, (near - far) / 2], 1)
    usual, middle = pixels.new_tensor([0.02, 0.008, 0.008] * 2), pixels.new_tensor([0.5, 0, 0])
    squashed = 3 * contrast / (contrast.abs() + usual.view(-1, 1, 1))
    return torch.cat([*details, 4 * (colours - middle.view(-1, 1, 1)), squashed], 1)
