"""Decide at start-up whether a defense may replay its rounds from graphs."""

import logging

import torch
from torch import Tensor

from litebd.defense.defense import Defense
from litebd.defense.querier import Answers
from litebd.defense.replays import Replays
from litebd.speedups.graphs import Capture
from litebd.speedups.rewriting import attempt
from litebd.speedups.samples import sample_images

_BATCHES = (1, 3, 8, 16, 32)  # one for each bucket that the default batching fills
_LEAST_AGREEMENT = 0.9  # the samples show no class, so rounding tips many more of them than of real images
_MOST_PIXELS = 2**21
logger = logging.getLogger(__name__)


def try_replays(defense: Defense, capture: Capture, channels: int, size: tuple[int, int]) -> None:
    """The graphs are compared with the plain path on other images than those they were captured on."""
    sizes = [count for count in _BATCHES if count == 1 or count * size[0] * size[1] <= _MOST_PIXELS]
    batches = sample_images(sum(sizes), channels, size).split(sizes)
    replays, kept = Replays(capture), None
    with attempt("CUDA graphs"):
        plain = [defense(batch) for batch in batches]
        defense.replays = replays
        for batch in batches:
            defense(255 - batch)
        same = torch.cat([_same(defense(batch), expected) for batch, expected in zip(batches, plain, strict=True)])
        if (share := float(same.float().mean())) < _LEAST_AGREEMENT:
            raise ArithmeticError(f"only {share:.0%} of their answers are the plain path's")
        kept = replays if any(replays.graphs.values()) else None
    defense.replays = kept
    logger.info("litebd: the rounds run %s", "as CUDA graphs" if kept else "plainly")


def _same(found: Answers, expected: Answers) -> Tensor:
    same = (found.labels == expected.labels) & (found.queries == expected.queries)
    if found.original_probabilities is None or expected.original_probabilities is None:
        return same
    return same & found.original_probabilities.isclose(expected.original_probabilities, rtol=0.05, atol=1e-3).all(1)
