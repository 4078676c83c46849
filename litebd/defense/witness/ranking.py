"""How a classifier usually ranks the other classes when it gives each label.

A clean image of a cat scores next as a lynx. A trigger forces one score and leaves the rest to the image beneath.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CLASSES = range(4, 2001)  # fewer have no ranking to speak of, and more would make the table large
_LEAST_SPREAD = 0.05


class Ranking(nn.Module):
    """Maps (N, 1, K) replies to (N, 1): how unlike its label's usual ranking each is, in deviations."""

    def __init__(self, usual: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.usual, self.scale = nn.Buffer(usual), nn.Buffer(scale)  # (K, K) unit vectors; a centre and a spread

    @classmethod
    def fit(cls, replies: Tensor) -> Self | None:
        if not replies.is_floating_point() or replies.shape[1] > 1 or replies.shape[2] not in _CLASSES:
            return None
        labels, rest = _others(replies)
        totals = rest.new_zeros(rest.shape[1], rest.shape[1]).index_add_(0, labels, rest)
        shared = labels.bincount()[labels] > 1
        if not shared.any():
            return None
        unlike = -F.cosine_similarity(rest, totals[labels] - rest)[shared]  # each is left out of its own label's
        return cls(F.normalize(totals), torch.stack([unlike.median(), unlike.std().clamp(min=_LEAST_SPREAD)]))

    def forward(self, replies: Tensor) -> Tensor:
        labels, rest = _others(replies)
        usual = self.usual[labels]
        return ((-F.cosine_similarity(rest, usual) - self.scale[0]) / self.scale[1] * usual.any(1))[:, None]


def _others(replies: Tensor) -> tuple[Tensor, Tensor]:
    """Each label, and the other classes' centred scores."""
    scores, labels = replies[:, 0], replies[:, 0].argmax(1, keepdim=True)
    mean = scores.scatter(1, labels, 0).sum(1, keepdim=True) / (scores.shape[1] - 1)
    return labels[:, 0], (scores - mean).scatter(1, labels, 0)
