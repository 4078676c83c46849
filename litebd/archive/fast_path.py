"""Decide at start-up whether a defense's networks may run as graphs."""

import logging
from typing import Any

import torch
from torch import Tensor

from litebd.defense.answers import Answers
from litebd.defense.defense import Defense
from litebd.speedups.graphs import Capture, Graphed
from litebd.speedups.rewriting import attempt
from litebd.speedups.samples import sample_images

_BATCHES = (1, 3, 8, 16, 32)  # one for each bucket that the default batching fills
_LEAST_AGREEMENT = 0.9  # the samples show no class, so rounding tips many more of them than of real images
_MOST_PIXELS = 2**21
logger = logging.getLogger(__name__)


def use_graphs(defense: Defense, capture: Capture, channels: int, size: tuple[int, int]) -> list[Graphed]:
    """They are compared with the plain path on other images than those they were captured on."""
    sizes = [count for count in _BATCHES if count == 1 or count * size[0] * size[1] <= _MOST_PIXELS]
    batches = sample_images(sum(sizes), channels, size).split(sizes)
    passes, agree = [], False
    with attempt("CUDA graphs"):
        plain = [defense(batch) for batch in batches]
        for name, (owner, attribute) in _forward_passes(defense).items():
            passes.append(Graphed(name, getattr(owner, attribute), capture))
            setattr(owner, attribute, passes[-1])
        for batch in batches:
            defense(255 - batch)
        same = torch.cat([_same(defense(batch), expected) for batch, expected in zip(batches, plain, strict=True)])
        if not (agree := (share := float(same.float().mean())) >= _LEAST_AGREEMENT):
            raise ArithmeticError(f"only {share:.0%} of their answers are the plain path's")
    for each in passes:
        each.enabled &= agree
    names = [each.name for each in passes if each.enabled and each.graphs]
    logger.info("litebd: CUDA graphs run %s", ", ".join(names) or "nothing")
    return passes


def _forward_passes(defense: Defense) -> dict[str, tuple[Any, str]]:
    found: dict[str, tuple[Any, str]] = {"the classifier": (defense.classifier, "exact")}
    if defense.classifier.twin is not None:
        found["its twin"] = defense.classifier, "twin"
    if defense.options.rule == "guarded":
        if defense.upscaler.twin is not defense.upscaler:
            found["the upscaler's twin"] = defense.upscaler.twin, "forward"
        found["the upscaler"] = defense.upscaler, "forward"
        if defense.witness is not None:
            found["the witness"] = defense.witness, "forward"
    return found


def _same(found: Answers, expected: Answers) -> Tensor:
    same = (found.labels == expected.labels) & (found.queries == expected.queries)
    if found.original_probabilities is None or expected.original_probabilities is None:
        return same
    return same & found.original_probabilities.isclose(expected.original_probabilities, rtol=0.05, atol=1e-3).all(1)
