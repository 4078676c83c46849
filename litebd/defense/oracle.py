"""The only door to the classifier: pixels go in, scores or labels come out."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from litebd.defense.options import Outputs
from litebd.errors import DefenseError

_CPU_ROWS = 2**11
_GPU_PIXELS = 2**22


def chunk_size(pixels: Tensor) -> int:
    """On a CPU, 64 images at 32x32 and 9 at 224x224: fewer read the weights too often, and more outgrow the cache."""
    area = pixels.shape[-2] * pixels.shape[-1]
    return max(1, _CPU_ROWS // math.isqrt(area) if pixels.is_cpu else _GPU_PIXELS // area)


def labels_of(scores: Tensor) -> Tensor:
    return scores if scores.ndim == 1 else scores.argmax(-1)


def looks_like_probabilities(scores: Tensor) -> bool:
    return bool(((scores >= 0).all(1) & ((scores.sum(1) - 1).abs() < 0.02)).all())


class Oracle:
    """Returns (N, classes) float scores as the classifier gave them, or (N,) integer labels."""

    def __init__(self, classifier: Callable[[Tensor], Any], outputs: Outputs) -> None:
        self._classifier = classifier
        self._outputs = outputs

    def __call__(self, pixels: Tensor) -> Tensor:
        chunks = pixels.tensor_split(math.ceil(len(pixels) / chunk_size(pixels)))
        # Copies, because a classifier may normalise in place.
        return torch.cat([self._query(chunk.clone()) for chunk in chunks])

    def probabilities(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1) if self._outputs == "logits" else scores

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """Labels pass through. A probability that was rounded to zero is put just below the smallest other."""
        if not scores.is_floating_point():
            return scores
        logs = (scores if self._outputs == "logits" else scores.log()).log_softmax(-1)
        lost = logs < -1e3
        floor = logs.masked_fill(lost, -9).amin(-1, keepdim=True) - 1
        return torch.where(lost, floor, logs)

    def _query(self, pixels: Tensor) -> Tensor:
        scores = torch.as_tensor(self._classifier(pixels), device=pixels.device)
        if scores.shape in ((len(pixels),), (len(pixels), 1)) and not scores.is_floating_point():
            return scores.reshape(-1).long()
        if scores.ndim != 2 or len(scores) != len(pixels) or scores.shape[1] < 2:
            raise DefenseError(
                f"the classifier returned shape {list(scores.shape)} for {len(pixels)} images; "
                "it must return a score for each of two or more classes, or one integer label an image"
            )
        scores = scores.float()
        if self._outputs == "labels":
            return scores.argmax(1).masked_fill(scores.isnan().any(1), -1)
        if self._outputs == "probabilities":  # anything else is made NaN, which fails the request
            return scores.masked_fill(
                (scores.amin(1, keepdim=True) < 0) | (scores.amax(1, keepdim=True) == 0), torch.nan
            )
        # Logits can pass for probabilities by chance, but never the reverse.
        if self._outputs == "auto" and scores.isfinite().all() and not looks_like_probabilities(scores):
            self._outputs = "logits"
        return scores
