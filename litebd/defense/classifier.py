"""The only door to the classifier: pixels go in, scores or labels come out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.options import Outputs
from litebd.errors import DefenseError

_CPU_ROWS = 2**11
_SUREST = 20  # a sigmoid has long saturated; one larger logit would dwarf every other label's evidence
_CPU_PIXELS, _GPU_PIXELS = 2**18, 2**22
_BROKEN = "the classifier or the defense's networks returned NaN, infinity, or a negative label or probability"


def chunk_size(pixels: Tensor) -> int:
    """On a CPU, 64 images at 32x32 and 5 at 224x224: fewer read the weights too often, and more only take memory."""
    area = pixels.shape[-2] * pixels.shape[-1]
    return max(1, min(_CPU_ROWS // math.isqrt(area), _CPU_PIXELS // area) if pixels.is_cpu else _GPU_PIXELS // area)


def labels_of(scores: Tensor) -> Tensor:
    return scores.argmax(-1) if scores.is_floating_point() else scores


def looks_like_probabilities(scores: Tensor) -> bool:
    return bool(((scores >= 0).all(1) & ((scores.sum(1) - 1).abs() < 0.02)).all())


def guess_outputs(scores: Tensor, bounded: Callable[[], bool]) -> Outputs:
    """What (N, K) float scores seem to be. `bounded` says whether the classifier's always lie in 0-1."""
    if scores.shape[1] == 1:
        return "probabilities" if bounded() else "logits"
    if looks_like_probabilities(scores):
        return "probabilities"
    return "multi-probabilities" if bounded() else "logits"


def refuse_nan(*values: Tensor) -> None:
    """NaN passes no threshold, so it would otherwise switch the defense off."""
    if torch.stack([each.amax() for each in values]).isnan().any():
        raise DefenseError(_BROKEN)


class BlackBox:
    """Returns (N, classes) float scores as the classifier gave them, or (N,) integer labels.

    A single score is a binary classifier's, and becomes the second of two. `twin` is a quicker copy of the
    classifier, whose scores are only close to its own.
    """

    def __init__(
        self, classifier: Callable[[Tensor], Any], outputs: Outputs, twin: Callable[[Tensor], Any] | None = None
    ) -> None:
        self.exact, self.twin = classifier, twin
        self._outputs = outputs
        self._bounded: bool | None = None

    def __call__(self, pixels: Tensor, use_twin: bool = False) -> Tensor:
        classifier = self.twin if use_twin and self.twin is not None else self.exact
        chunks = pixels.tensor_split(math.ceil(len(pixels) / chunk_size(pixels)))
        # Copies, because a classifier may normalise in place.
        return torch.cat([self._query(classifier, chunk.clone()) for chunk in chunks])

    def checked(self, pixels: Tensor, use_twin: bool = False) -> Tensor:
        """Raises unless the pixels and the scores are all usable."""
        scores = self(pixels, use_twin)
        if (scores < 0 if scores.ndim == 1 else ~scores.amax(1).isfinite()).any() | pixels.sum().isnan():
            raise DefenseError(_BROKEN)
        return scores

    @property
    def multi_label(self) -> bool:
        return self._outputs.startswith("multi")

    def probabilities(self, scores: Tensor) -> Tensor:
        if self._outputs == "multi-logits":
            return scores.sigmoid()
        return scores.softmax(-1) if self._outputs == "logits" else scores

    def replies(self, scores: Tensor) -> Tensor:
        """(N, queries, ...) scores in the form that `Findings` describes."""
        if not scores.is_floating_point():
            return scores[:, None]
        if self.multi_label:
            logits = (scores.clamp(-_SUREST, _SUREST) if self._outputs == "multi-logits" else scores.logit(1e-7)).mT
            return F.logsigmoid(torch.stack([-logits, logits], 3))
        logs = (scores if self._outputs == "logits" else scores.log()).log_softmax(-1)
        # A probability that was rounded to zero is put just below the smallest other.
        lost = logs < -1e3
        floor = logs.masked_fill(lost, -9).amin(-1, keepdim=True) - 1
        return torch.where(lost, floor, logs)[:, None]

    def scores(self, reply: Tensor) -> Tensor:
        """The inverse of `replies`, for one (N, H, ...) reply."""
        if not reply.is_floating_point():
            return reply[:, 0]
        if self.multi_label:
            return reply.diff()[..., 0] if self._outputs == "multi-logits" else reply[..., 1].exp()
        return reply[:, 0] if self._outputs == "logits" else reply[:, 0].exp()

    def _query(self, classifier: Callable[[Tensor], Any], pixels: Tensor) -> Tensor:
        scores = torch.as_tensor(classifier(pixels), device=pixels.device)
        if scores.ndim not in (1, 2) or len(scores) != len(pixels) or not scores.numel():
            raise DefenseError(
                f"the classifier returned shape {list(scores.shape)} for {len(pixels)} images; "
                "it must return a score for each class, one score, or one integer label an image"
            )
        if scores.numel() == len(pixels) and not scores.is_floating_point():
            return scores.reshape(-1).long()
        scores = scores.float().reshape(len(pixels), -1)
        single, kind = scores.shape[1] == 1 and not self.multi_label, self._outputs
        if (kind == "auto" or (single and kind == "labels")) and scores.isfinite().all():
            kind = guess_outputs(scores, partial(self._gives_sigmoids, scores, pixels))
            # Several logits can pass for probabilities by chance, but never the reverse.
            if self._outputs == "auto" and (single or kind != "probabilities"):
                self._outputs = kind
        if single:
            scores = torch.cat([1 - scores if kind == "probabilities" else torch.zeros_like(scores), scores], 1)
        if self._outputs == "labels":
            return scores.argmax(1).masked_fill(scores.isnan().any(1), -1)
        # What cannot be right is made NaN, which fails the request.
        if self._outputs == "probabilities":
            wrong = (scores.amin(1, keepdim=True) < 0) | (scores.amax(1, keepdim=True) == 0)
            return scores.masked_fill(wrong, torch.nan)
        if self._outputs == "multi-probabilities":
            return scores.masked_fill((scores < 0) | (scores > 1), torch.nan)
        return scores

    def _gives_sigmoids(self, scores: Tensor, pixels: Tensor) -> bool:
        """A few logits may lie in 0-1 by chance, so it is settled once, on very different images."""
        if self._bounded is None:
            self._bounded = _within_unit(scores) and _within_unit(torch.as_tensor(self.exact(_extremes(pixels))))
        return self._bounded


def _within_unit(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _extremes(pixels: Tensor) -> Tensor:
    image = pixels[0].clamp(0, 1)
    stripes = (torch.arange(image.shape[-1], device=image.device) % 8 < 4).float().expand_as(image)
    return torch.stack([image, 1 - image, image.flip(-2).round(), image * 0, image * 0 + 1, stripes, stripes * image])
