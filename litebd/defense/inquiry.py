"""One batch on its way through a rule, and the answers that come out."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from litebd.defense.bands import NO_BAND
from litebd.defense.oracle import Oracle, labels_of
from litebd.errors import DefenseError


@dataclass(frozen=True)
class Answers:
    """One row an image. The probabilities are None for a classifier that gives labels only."""

    labels: Tensor
    probabilities: Tensor | None
    pixels: Tensor  # the images that `labels` and `probabilities` describe
    original_labels: Tensor
    original_probabilities: Tensor | None
    stage: Tensor  # 1 or 2, or 0 where the image was left alone
    band: Tensor  # counted from the lowest, or NO_BAND
    queries: Tensor
    evidence: Tensor  # the guarded rule's case against the first answer; 0 where it has none
    seconds: dict[str, float]  # the whole batch's, by step

    @property
    def purified(self) -> Tensor:
        return self.stage > 0


def as_saved(pixels: Tensor) -> Tensor:
    """Round to what an 8-bit file holds, so that a returned image gives the reported label again."""
    return (pixels.clamp(0, 1) * 255).round() / 255


class Inquiry:
    """Makes the first query, then counts a rule's further ones and records what it accepts."""

    def __init__(self, oracle: Oracle, pixels: Tensor) -> None:
        self.oracle = oracle
        self.pixels = pixels
        self.everyone = torch.arange(len(pixels), device=pixels.device)
        self.evidence = torch.zeros(len(pixels), device=pixels.device)
        self._spans: list[tuple[str, Any, Any]] = []
        self._queries = torch.zeros_like(self.everyone)
        self._stage = torch.zeros_like(self.everyone)
        self._band = torch.full_like(self.everyone, NO_BAND)
        self._broken = torch.zeros((), dtype=torch.bool, device=pixels.device)
        with self.timing("first query"):
            self.first = self.ask(self.everyone, pixels[:, None])[:, 0]
        self.first_labels = labels_of(self.first)
        self._scores, self._returned = self.first.clone(), pixels.clone()

    def ask(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """Query (R, K, C, H, W) candidates, K for each of the images in `rows`, in one pass."""
        scores = self.oracle(candidates.flatten(0, 1))
        invalid = scores < 0 if scores.ndim == 1 else ~scores.amax(1).isfinite()
        self._broken |= invalid.any()
        self.fail_on_nan(candidates.sum())
        self._queries[rows] += candidates.shape[1]
        return scores.view(*candidates.shape[:2], *scores.shape[1:])

    def fail_on_nan(self, values: Tensor) -> None:
        """`answers` then raises. NaN passes no threshold, so it would otherwise switch the defense off."""
        self._broken |= values.isnan().any()

    def labels(self, scores: Tensor) -> Tensor:
        """The labels of what `ask` returned."""
        return scores if self.first.ndim == 1 else scores.argmax(-1)

    def accept(
        self, rows: Tensor, pixels: Tensor, scores: Tensor, stage: Tensor | int, band: Tensor | int = NO_BAND
    ) -> None:
        self._returned[rows], self._scores[rows], self._stage[rows], self._band[rows] = pixels, scores, stage, band

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        start = self._now()
        yield
        self._spans.append((step, start, self._now()))

    def _now(self) -> Any:
        if not self.pixels.is_cuda:
            return time.perf_counter()
        return torch.cuda.current_stream(self.pixels.device).record_event(torch.cuda.Event(enable_timing=True))

    def _seconds(self) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        for step, start, end in self._spans:
            if self.pixels.is_cuda:
                end.synchronize()
            seconds[step] += start.elapsed_time(end) / 1e3 if self.pixels.is_cuda else end - start
        return dict(seconds)

    def answers(self) -> Answers:
        if self._broken:
            raise DefenseError(
                "the classifier, upscaler or detector returned NaN, infinity, or a negative label or probability"
            )
        scored = self.first.ndim == 2
        return Answers(
            labels=labels_of(self._scores),
            probabilities=self.oracle.probabilities(self._scores) if scored else None,
            pixels=self._returned,
            original_labels=self.first_labels,
            original_probabilities=self.oracle.probabilities(self.first) if scored else None,
            stage=self._stage,
            band=self._band,
            queries=self._queries,
            evidence=self.evidence,
            seconds=self._seconds(),
        )
