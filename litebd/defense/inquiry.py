"""One batch on its way through a rule, and the answers that come out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.defense.bands import NO_BAND
from litebd.defense.oracle import Oracle, labels_of
from litebd.defense.stopwatch import Stopwatch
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
    return pixels.clamp(0, 1).mul_(255).round_().div_(255)


class Inquiry:
    """Counts a rule's queries, which begin with `ask_first`, and records what it accepts."""

    def __init__(self, oracle: Oracle, pixels: Tensor) -> None:
        self.oracle = oracle
        self.pixels = pixels
        self.everyone = torch.arange(len(pixels), device=pixels.device)
        self.evidence = torch.zeros(len(pixels), device=pixels.device)
        self.stopwatch = Stopwatch(pixels.device)
        self._queries = torch.zeros_like(self.everyone)
        self._stage = torch.zeros_like(self.everyone)
        self._band = torch.full_like(self.everyone, NO_BAND)
        self._broken = torch.zeros((), dtype=torch.bool, device=pixels.device)

    def ask_first(self, *probes: Tensor) -> Tensor:
        """Query the images themselves, then each (N, C, H, W) probe of them. Returns (N, 1 + probes, ...) scores.

        They share a pass, because a small batch spends most of its time reading the classifier's weights.
        """
        with self.stopwatch.timing("first query", *["probe queries"] * len(probes)):
            scores = self._query(self.everyone, torch.stack([self.pixels, *probes], 1))
        self.first = scores[:, 0]
        self.first_labels = labels_of(self.first)
        self._scores, self._returned = self.first.clone(), self.pixels.clone()
        return scores

    def ask(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """Query (R, K, C, H, W) candidates, K for each of the images in `rows`, in one pass."""
        with self.stopwatch.timing("probe queries"):
            return self._query(rows, candidates)

    def _query(self, rows: Tensor, candidates: Tensor) -> Tensor:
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
            seconds=self.stopwatch.seconds(),
        )
