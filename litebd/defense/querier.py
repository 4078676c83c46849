"""One batch on its way through a rule, and the answers that come out."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from litebd.defense.bands import NO_BAND
from litebd.defense.oracle import Oracle, labels_of
from litebd.defense.stopwatch import Stopwatch
from litebd.errors import DefenseError


@dataclass(frozen=True)
class Answers:
    """One row an image. The probabilities are None for a classifier that gives labels only."""

    labels: Tensor  # the class with the highest score
    probabilities: Tensor | None
    pixels: Tensor  # the images that `labels` and `probabilities` describe; under `consensus`, Stage 1's
    original_labels: Tensor
    original_probabilities: Tensor | None
    stage: Tensor  # 1 or 2, or 0 where the image was left alone
    band: Tensor  # counted from the lowest, or NO_BAND
    queries: Tensor
    evidence: Tensor  # the guarded rule's case against the first answer; 0 where it has none
    doubts: Tensor  # (N, H): that case for each of a multi-label classifier's H labels; otherwise H is 1
    rivals: Tensor  # (N, H): the class, or 1 for on and 0 for off, that wins where the threshold is below the doubt
    consensus: Tensor  # where the answer is not the classifier's own on one image, but what the evidence supports
    multi_label: bool  # each probability is then a sigmoid of its own
    seconds: dict[str, float]  # the whole batch's, by step

    @property
    def purified(self) -> Tensor:
        return self.stage > 0

    @property
    def on(self) -> Tensor | None:
        """(N, classes) booleans for a multi-label classifier: the labels that are on."""
        return self.probabilities > 0.5 if self.multi_label and self.probabilities is not None else None


def as_saved(pixels: Tensor) -> Tensor:
    """Round to what an 8-bit file holds, so that a returned image gives the reported label again."""
    return pixels.clamp(0, 1).mul_(255).round_().div_(255)


class Querier:
    """Counts a rule's queries, which begin with `ask_first`, and records what it accepts.

    If `rough`, probes go to the oracle's twin.
    """

    def __init__(self, oracle: Oracle, pixels: Tensor, rough: bool = False) -> None:
        self.rough = rough and oracle.twin is not None
        self.oracle = oracle
        self.pixels = pixels
        self.everyone = torch.arange(len(pixels), device=pixels.device)
        self.evidence = torch.zeros(len(pixels), device=pixels.device)
        self.stopwatch = Stopwatch(pixels.device)
        self._queries = torch.zeros_like(self.everyone)
        self._stage = torch.zeros_like(self.everyone)
        self._band = torch.full_like(self.everyone, NO_BAND)
        self._consensus = torch.zeros_like(self.everyone, dtype=torch.bool)
        self._broken = torch.zeros_like(self._consensus)

    def records(self) -> dict[str, Tensor]:
        """All that it has found, with a row an image."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return {name: value for name, value in tensors.items() if name not in ("pixels", "everyone")}

    def resumed(self, records: dict[str, Tensor], stopwatch: Stopwatch) -> Querier:
        """A querier of some of the images alone, from their rows of the records and their "pixels"."""
        part = copy.copy(self)
        vars(part).update(records, stopwatch=stopwatch)
        part.everyone = torch.arange(len(part.pixels), device=part.pixels.device)
        return part

    def absorb(self, rows: Tensor | None, records: dict[str, Tensor]) -> None:
        """Take back such a part's records. None is every row."""
        for name, values in records.items():
            if rows is None:
                setattr(self, name, values)
            else:
                getattr(self, name)[rows] = values

    def ask_first(self, *probes: Tensor) -> Tensor:
        """Query the images themselves, then each (N, C, H, W) probe of them. Returns (N, 1 + probes, ...) scores.

        They share a pass unless they go to the twin, because a small batch spends most of its time reading weights.
        """
        shared = () if self.rough else probes
        with self.stopwatch.timing("first query", *["probe queries"] * len(shared)):
            scores = self._query(self.everyone, torch.stack([self.pixels, *shared], 1))
        if probes and self.rough:
            scores = torch.cat([scores, self.ask(self.everyone, torch.stack(probes, 1))], 1)
        self.first = scores[:, 0]
        self.first_labels = labels_of(self.first)
        self.doubted = self.first_labels.clone()  # the label that `evidence` is against
        self.doubts = self.evidence.new_zeros(len(scores), self.first.shape[1] if self.oracle.multi_label else 1)
        self.rivals = torch.zeros_like(self.doubts, dtype=torch.long)
        self._scores, self._returned = self.first.clone(), self.pixels.clone()
        return scores

    def ask(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """Query (R, K, C, H, W) candidates, K for each of the images in `rows`, in one pass."""
        with self.stopwatch.timing("probe queries"):
            return self._query(rows, candidates, self.rough)

    def exact(self, pixels: Tensor, scores: Tensor) -> Tensor:
        """The classifier's own scores for (R, C, H, W) probes to which `ask` gave `scores`. They are counted once."""
        if not self.rough:
            return scores
        with self.stopwatch.timing("probe queries"):
            return self._checked(self.oracle(pixels))

    def _checked(self, scores: Tensor) -> Tensor:
        invalid = scores < 0 if scores.ndim == 1 else ~scores.amax(1).isfinite()
        self._broken |= invalid.any()
        return scores

    def _query(self, rows: Tensor, candidates: Tensor, rough: bool = False) -> Tensor:
        scores = self._checked(self.oracle(candidates.flatten(0, 1), rough))
        self.fail_on_nan(candidates.sum())
        self._queries[rows] += candidates.shape[1]
        return scores.view(*candidates.shape[:2], *scores.shape[1:])

    def fail_on_nan(self, values: Tensor) -> None:
        """`check` then raises. NaN passes no threshold, so it would otherwise switch the defense off."""
        self._broken |= values.isnan().any()

    def changed(self, rows: Tensor, scores: Tensor) -> Tensor:
        """(R, K): whether each of the replies that `ask` returned differs from its image's first answer."""
        first = labels_of(self.oracle.replies(self.first[rows, None]))
        return (labels_of(self.oracle.replies(scores)) != first).any(1)

    def accept(self, rows: Tensor, pixels: Tensor, scores: Tensor, stage: int, band: Tensor | int = NO_BAND) -> None:
        self._returned[rows], self._scores[rows], self._stage[rows], self._band[rows] = pixels, scores, stage, band

    def accept_where(
        self, chosen: Tensor, pixels: Tensor, scores: Tensor, stage: Tensor | int, band: Tensor | int, consensus: bool
    ) -> None:
        """As `accept`, but each argument has a row for every image, so that no shape depends on which are `chosen`."""
        values: dict[str, Any]
        values = {"_returned": pixels, "_scores": scores, "_stage": stage, "_band": band, "_consensus": consensus}
        for name, new in values.items():
            old = getattr(self, name)
            setattr(self, name, torch.where(chosen.view(-1, *[1] * (old.ndim - 1)), new, old))

    def check(self) -> None:
        if self._broken.any():
            raise DefenseError(
                "the classifier or the defense's networks returned NaN, infinity, or a negative label or probability"
            )

    def answers(self) -> Answers:
        self.check()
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
            doubts=self.doubts,
            rivals=self.rivals,
            consensus=self._consensus,
            multi_label=self.oracle.multi_label,
            seconds=self.stopwatch.seconds(),
        )
