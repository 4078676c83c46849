"""Tell which calibration images show the same scene. They would vouch for each other, and are no new evidence."""

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.witness.fitting import FOLDS

# How alike two images of one scene are: to an encoder, and as thumbnails. A narrow domain needs a stricter pair.
_LIKENESSES = ((0.7, 0.8), (0.8, 0.9), (0.9, 0.95))
_LARGEST = 0.1  # of the images; a larger scene may be a chain of different ones
_CELLS = 12


def scenes_of(levels: Tensor, summaries: Tensor | None = None) -> Tensor:
    """(N,) numbers from 0. Frames of a clip share one, as do resized, mirrored and turned copies."""
    cells = torch.cat([F.adaptive_avg_pool2d(batch.float().mean(1), _CELLS) for batch in levels.split(64)])
    cells -= cells.mean((1, 2), keepdim=True)
    usual = cells.mean(0)
    cells -= (usual + usual.flip(1)) / 2
    thumbnails, looks = F.normalize(cells.flatten(1)), torch.full((len(cells),) * 2, -1.0, device="cpu")
    for view in (side.rot90(turns, (1, 2)) for side in (cells, cells.flip(2)) for turns in range(4)):
        looks = torch.maximum(looks, thumbnails @ F.normalize(view.flatten(1)).T)
    if summaries is None:
        return _connected(looks > _LIKENESSES[-1][1])
    centred = F.normalize(summaries - summaries.mean(0)).cpu()
    shows = centred @ centred.T
    for in_content, in_look in _LIKENESSES:
        scenes = _connected((shows > in_content) & (looks > in_look))
        if scenes.bincount().max() <= _LARGEST * len(scenes):
            break
    return scenes


def folds_of(scenes: Tensor, labels: Tensor) -> Tensor:
    """(N,). Whole scenes are dealt in turn, by their (N,) labels, so that each fold has its share of every label."""
    by_scene = labels.new_zeros(int(scenes.max()) + 1).scatter_reduce(0, scenes, labels, "amax")
    return by_scene.argsort(stable=True).argsort()[scenes] % FOLDS


def _connected(alike: Tensor) -> Tensor:
    ends, roots = (alike | alike.T).nonzero().unbind(1), torch.arange(len(alike), device="cpu")
    while not (lower := roots.scatter_reduce(0, ends[0], roots[ends[1]], "amin")).equal(roots):
        roots = lower[lower]
    scenes: Tensor = roots.unique(return_inverse=True)[1]
    return scenes
