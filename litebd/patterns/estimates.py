"""Estimate a trigger from images that hold it. Each estimate is a guess until a replay has tested it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.patterns.grouping import FEWEST, coarse_detail, fine_detail, groups, smoothed, stand_out, steps, tones

Change = Callable[[Tensor], Tensor]
_SCENE = 0.5  # of an image's own contrast; a trigger does not replace the picture
_TRIMMED = 0.15  # of the values at each end; stray images up to this share leave no trace
_LEADS, _ALIGNMENTS = 3, 3
_COMPARED = 32  # clean images, for a mark that moves


class Clean:
    """What is usual of (N, C, H, W) clean pixels."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels
        self.centre, self.spread = _moments(pixels)
        self.fine, self.coarse, self.tones = fine_detail(pixels), coarse_detail(pixels), tones(pixels)

    @cached_property
    def spectra(self) -> Tensor:
        spectra: Tensor = torch.fft.rfft2(self.fine[:_COMPARED] - self.fine.mean(0))
        return spectra


@dataclass(frozen=True)
class Guess:
    """`estimate` makes a trigger from images such as the `members`, which are places among those examined."""

    kind: str
    members: Tensor
    estimate: Callable[[Tensor, Clean], Change]


def guesses(images: Tensor, clean: Clean) -> list[Guess]:
    """Groups that share something, the largest first. A mark comes last, because any pattern passes for one."""
    patterned = *groups(fine_detail(images), clean.fine), *groups(coarse_detail(images), clean.coarse)
    found = [Guess("fixed pattern", members, fixed_pattern) for members in patterned]
    found += [Guess("tone curve", members, tone_curve) for members in groups(steps(tones(images)), steps(clean.tones))]
    found.sort(key=lambda guess: -len(guess.members))
    members = _located(images, clean).members
    return found + [Guess("moving mark", members, moving_mark)] * (len(members) >= FEWEST)


def whole_guesses(images: Tensor, _: Clean) -> list[Guess]:
    """For images that form no group. A tint, say, lies within what clean images vary by, and shows only in the mean."""
    everyone = torch.arange(len(images))
    return [Guess("fixed pattern", everyone, fixed_pattern), Guess("tone curve", everyone, tone_curve)]


def fixed_pattern(images: Tensor, clean: Clean) -> Change:
    """Moves each pixel to the images' centre, and shrinks its spread to theirs: patches, blends, tints and noise."""
    centre, spread = _moments(images)
    ratio = ((smoothed(spread[None], 3) + 1e-3) / (smoothed(clean.spread[None], 3) + 1e-3)).clamp(max=1)
    return lambda pixels: (pixels - clean.centre) * ratio + centre


def tone_curve(images: Tensor, clean: Clean) -> Change:
    """Gives each channel the images' own levels, rank for rank: banding and colour filters."""
    ours, usual = (F.normalize(each.sum(0), 1).cumsum(1) for each in (tones(images), clean.tones))
    ranks = (usual + F.pad(usual, (1, 0))[:, :-1]) / 2
    curves = torch.searchsorted(ours, ranks).clamp(max=255) / 255
    channels = torch.arange(len(curves)).view(-1, 1, 1)
    return lambda pixels: curves[channels, (pixels * 255).round().long()]


def moving_mark(images: Tensor, clean: Clean) -> Change:
    """Lines the images up on what they share, and pastes that where each of them had it: stickers and logos."""
    found = _located(images, clean)
    pairs = zip(images, found.shifts, strict=True)
    mark = torch.stack([image.roll((-down, -across), (1, 2)) for image, (down, across) in pairs]).median(0).values

    def pasted(pixels: Tensor) -> Tensor:
        shifts = (found.shifts[place % len(images)] for place in range(len(pixels)))
        layers = torch.stack([torch.cat([mark, found.mask]).roll(shift, (1, 2)) for shift in shifts])
        return torch.lerp(pixels, layers[:, :-1], layers[:, -1:])

    return pasted


def light_alone(trigger: Change, pixels: Tensor) -> Change:
    """The part of a trigger that a lamp or a camera could cause: smooth changes of colour, exposure and shading."""
    step = max(1, min(pixels.shape[2:]) // 48)

    def terms(images: Tensor) -> Tensor:
        down, across = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in images.shape[2:]), indexing="ij")
        shading = torch.stack([down**0, down, across, down.square() + across.square()]).expand(len(images), -1, -1, -1)
        shaded = (images[:, :, None] * shading[:, None]).flatten(1, 2)
        return torch.cat([shading, shaded, images.square(), images.sqrt()], 1).movedim(1, 3)

    pairs = terms(pixels), trigger(pixels).clamp(0, 1).movedim(1, 3)
    given, wanted = (each[:, ::step, ::step].flatten(0, 2).double() for each in pairs)
    ridge = 1e-6 * len(given) * torch.eye(given.shape[1])
    weights = torch.linalg.solve(given.T @ given + ridge, given.T @ wanted).float()
    return lambda images: torch.cat([(terms(image) @ weights).movedim(3, 1) for image in images.split(1)])


def keeps_the_scene(trigger: Change, pixels: Tensor) -> bool:
    """What is peculiar to each image must survive. The mean of a few images would otherwise pass for a trigger."""
    before, after = (each - each.mean(0) for each in (pixels, trigger(pixels).clamp(0, 1)))
    return bool(((before * after).flatten(1).sum(1) / before.flatten(1).square().sum(1)).median() > _SCENE)


def _moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's mean and deviation, without its most extreme values."""
    cut = int(_TRIMMED * len(images))
    values = images.movedim(0, 3).contiguous()
    values.numpy().sort()  # several times quicker than torch's, which also tracks the order
    middle = values[..., cut : len(images) - cut]
    return middle.mean(3), middle.std(3)


@dataclass(frozen=True)
class _Located:
    members: Tensor
    shifts: list[tuple[int, int]]  # of each image's mark from the mask
    mask: Tensor  # (1, H, W)


def _located(images: Tensor, clean: Clean) -> _Located:
    """Tries a few images as the one to line the others up on."""
    details = fine_detail(images) - clean.fine.mean(0)
    spectra, width = torch.fft.rfft2(details), images.shape[3]
    side = max(3, min(images.shape[2:]) // 24 | 1)

    def matched(template: Tensor, spectra: Tensor) -> tuple[Tensor, list[tuple[int, int]]]:
        products = (spectra * torch.fft.rfft2(template).conj()).sum(1)
        peaks, places = torch.fft.irfft2(products, images.shape[2:]).flatten(1).max(1)
        return peaks, [divmod(place, width) for place in places.tolist()]

    found = []
    for lead in range(0, len(images), -(-len(images) // _LEADS)):
        template = details[lead]
        for _ in range(_ALIGNMENTS):
            peaks, shifts = matched(template, spectra)
            best = peaks.topk(max(FEWEST, len(images) // 4)).indices.tolist()
            shared = torch.stack([details[i].roll((-shifts[i][0], -shifts[i][1]), (1, 2)) for i in best]).mean(0)
            energy = smoothed(shared.square().sum(0)[None, None], side)[0]
            mask = (energy > torch.lerp(energy.median(), energy.max(), 0.3)).float()
            template = shared * mask
        peaks, shifts = matched(template, spectra)
        members = stand_out(peaks, matched(template, clean.spectra)[0]).nonzero()[:, 0]
        holes_filled = 1 - smoothed((smoothed(mask[None], side) == 0).float(), side)[0].ceil()
        found.append(_Located(members, shifts, holes_filled))
    return max(found, key=lambda each: len(each.members))
