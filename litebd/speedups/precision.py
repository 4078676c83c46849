"""Where half precision is quicker than full, and whether it is close enough."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

_MOST_ERROR = 0.1  # of the scores' spread
_LEAST_SPREAD = 0.5


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Elsewhere it is emulated, and many times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def tf32(device: torch.device, allowed: bool) -> Iterator[None]:
    """Whether a GPU may round fp32 products to 10 bits. torch's default is yes in convolutions, and no elsewhere."""
    switches: tuple[Any, ...] = (torch.backends.cudnn, torch.backends.cuda.matmul) if device.type == "cuda" else ()
    try:
        before = [(each, each.allow_tf32) for each in switches]
    except RuntimeError:  # the program has chosen through `fp32_precision`, and torch forbids mixing the two
        before = []
    try:
        for each, _ in before:
            each.allow_tf32 = allowed
        yield
    finally:
        for each, value in before:
            each.allow_tf32 = value


def scores_agree(rough: Tensor, exact: Tensor) -> bool:
    """Whether a classifier's outputs in lower precision can stand in for those in full precision."""
    if rough.shape != exact.shape or not exact.is_floating_point():
        return rough.equal(exact)
    rough, exact = (scores.float().reshape(len(scores), -1) for scores in (rough, exact))
    if ((exact >= 0) & (exact <= 1)).all():
        if exact.shape[1] == 1 or (exact.sum(1) - 1).abs().max() > 0.02:
            return False  # bfloat16 rounds every sigmoid above 0.998 to 1, which hides how sure it is
        rough, exact = (scores.clamp(min=1e-20).log() for scores in (rough, exact))
    spread = (exact - exact.mean()).square().mean().sqrt().clamp(min=_LEAST_SPREAD)
    return bool((rough - exact).square().mean().sqrt() <= _MOST_ERROR * spread)
