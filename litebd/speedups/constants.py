"""Get values onto a device without making it wait."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


@lru_cache(maxsize=256)
def constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """Uploaded once, and shared: never change it. Indexing with a list would upload the list on every call."""
    return torch.tensor(values, device=device, dtype=dtype)


def uploaded(values: Tensor, device: torch.device | str | None) -> Tensor:
    """Through pinned memory, so that the host goes on while a GPU copies."""
    if values.is_cpu and device is not None and torch.device(device).type == "cuda":
        return values.contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device)
