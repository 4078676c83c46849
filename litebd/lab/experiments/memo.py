"""Remember a network's output for each image, so that defenses which ask the same question pay once."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Memo(nn.Module):
    """Wraps a function whose arguments and results all have one row an image."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.known: dict[bytes, Any] = {}

    def forward(self, *batches: Tensor, **options: Any) -> Any:
        rows = zip(*(batch.cpu().contiguous().numpy() for batch in batches), strict=True)
        keys = [
            hashlib.sha256(b"".join([repr(options).encode(), *(p.tobytes() for p in row)])).digest() for row in rows
        ]
        if new := {key: index for index, key in enumerate(keys) if key not in self.known}:
            results = self.function(*(batch[list(new.values())] for batch in batches), **options)
            each = zip(*results, strict=True) if isinstance(results, tuple) else results
            self.known.update(zip(new, each, strict=True))
        found = [self.known[key] for key in keys]
        return tuple(map(torch.stack, zip(*found, strict=True))) if isinstance(found[0], tuple) else torch.stack(found)
