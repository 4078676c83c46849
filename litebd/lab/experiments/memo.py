"""Remember a network's output for each image, so that defenses which ask the same question pay once."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Memo(nn.Module):
    """Wraps a function whose arguments and result all have one row an image."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function
        self.known: dict[bytes, Tensor] = {}

    def forward(self, *batches: Tensor) -> Tensor:
        rows = zip(*(batch.cpu().contiguous().numpy() for batch in batches), strict=True)
        keys = [hashlib.sha256(b"".join(part.tobytes() for part in row)).digest() for row in rows]
        if new := {key: index for index, key in enumerate(keys) if key not in self.known}:
            results = self.function(*(batch[list(new.values())] for batch in batches))
            self.known.update(zip(new, results, strict=True))
        return torch.stack([self.known[key] for key in keys])
