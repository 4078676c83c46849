"""Find the images that share something which clean images lack. Images are (N, C, H, W) pixels in 0-1."""

from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

FEWEST = 7  # different images; fewer cannot average their content out
_SEEDS = 4  # images start a group; being chosen for their likeness, they alone show nothing
_SAME_SCENE = 0.12  # of the usual distance between two clean images
_GROUPS = 5  # for each way of describing the images
_ROUNDS = 6
_DEVIATIONS = 3.5  # by which a member matches its group better than clean images do
_COARSE = 40  # cells a side


def distinct(images: Tensor, clean: Tensor) -> Tensor:
    """For each image, the place of the first that shows the same scene. A repeated one would pass for a trigger."""
    ours, theirs = (F.adaptive_avg_pool2d(each, 24).flatten(1) for each in (images, clean))
    same = torch.cdist(ours, ours).fill_diagonal_(0) <= _SAME_SCENE * F.pdist(theirs).median()
    first = same.int().argmax(1)
    while not first.equal(first[first]):
        first = first[first]
    return first


def fine_detail(images: Tensor) -> Tensor:
    """Local contrast at one strength everywhere, so that a scene's own edges do not drown a faint pattern."""
    if images.shape[1] == 3:  # photos vary far less in hue than in brightness
        red, green, blue = images.split(1, 1)
        images = torch.cat([green, red - green, blue - green], 1)
    contrast = images - smoothed(images, 3)
    return contrast * (smoothed(contrast.square(), 5) + 1e-5).rsqrt()


def coarse_detail(images: Tensor) -> Tensor:
    height, width = (min(_COARSE, side // 2) for side in images.shape[2:])
    return fine_detail(F.adaptive_avg_pool2d(images, (height, width)))


def tones(images: Tensor) -> Tensor:
    """How often each level occurs in each channel."""
    levels = (images * 255).round().long().flatten(2)
    return images.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, images.new_ones(levels.shape))


def steps(counts: Tensor) -> Tensor:
    """Where `tones` rise and fall abruptly. Scenes differ in the broad shape, and a tone curve leaves gaps and ends."""
    logs = counts.log1p()[:, :, None]
    return (logs - smoothed(logs, 9)).flatten(1)


def smoothed(maps: Tensor, side: int) -> Tensor:
    """The mean over a square of an odd side."""
    maps = F.pad(maps, (side // 2,) * 4, "replicate")
    for axis in (2, 3):  # whole shifted copies add up far sooner than windows do
        first, *rest = maps.unfold(axis, side, 1).unbind(4)
        maps = reduce(Tensor.add_, rest, first.clone(memory_format=torch.contiguous_format))
    return maps.div_(side**2)


def groups(described: Tensor, clean: Tensor) -> Iterator[Tensor]:
    """The places of each group's members, from descriptions of the images and of clean ones."""
    # Whatever is measured from one mean shares that mean's error, so the clean images that compare stay out of it.
    usual = clean[::2].mean(0)
    ours, theirs = (F.normalize((each - usual).flatten(1)) for each in (described, clean[1::2]))
    squares = ours.square()
    within, free = (ours @ ours.T).fill_diagonal_(-1), torch.ones(len(ours), dtype=torch.bool)
    for _ in range(_GROUPS):
        if free.sum() < FEWEST:
            return
        nearest = within.masked_fill(~free, -1).topk(_SEEDS - 1)
        centre = nearest.values[:, -1].masked_fill(~free, -1).argmax()
        seeds = torch.zeros_like(free).index_fill_(0, torch.cat([nearest.indices[centre], centre[None]]), True)
        members = seeds
        for _ in range(_ROUNDS):
            total = members.float() @ ours
            weights = _where_shared(total, members.float() @ squares, usual.shape)
            # No image may vouch for itself.
            matches = (ours @ (weights * total) - members * (squares @ weights)) / (members.sum() - members.int())
            earlier, members = members, free & stand_out(matches, theirs @ (weights * total) / members.sum())
            if members.sum() < FEWEST or members.equal(earlier):
                break
        if members.sum() >= FEWEST:
            yield members.nonzero()[:, 0]
        free &= ~(members | seeds)


def _where_shared(total: Tensor, squares: Tensor, shape: torch.Size) -> Tensor:
    """Weights for a description's parts, by how well different members agree there. A small patch is all in one."""
    if len(shape) < 3:
        return torch.ones_like(total)
    agreement = (total.square() - squares).view(1, *shape)
    return smoothed(agreement, max(3, min(shape[1:]) // 12 | 1)).clamp(min=0).flatten()


def stand_out(matches: Tensor, clean: Tensor) -> Tensor:
    """Which matches lie well above the clean images' own, and are not far weaker than the rest of those."""
    low, middle, high = clean.quantile(clean.new_tensor([0.16, 0.5, 0.84]))
    above = matches > middle + _DEVIATIONS * (high - low) / 2
    return torch.logical_and(above, matches - middle > (matches[above].median() - middle) / 4)
