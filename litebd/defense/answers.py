"""One batch on its way through a rule, and the answers that come out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from litebd.defense.bands import NO_BAND
from litebd.defense.classifier import BlackBox, labels_of, refuse_nan
from litebd.defense.stopwatch import Stopwatch
from litebd.defense.witness.witness import Reading, Witness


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
    oddness: Tensor  # how far the image lies from the calibration images, in deviations; 0 with no fitted witness
    witness_labels: Tensor  # (N, H): the witness's own choice, or -1 with none
    multi_label: bool  # each probability is then a sigmoid of its own
    seconds: dict[str, float]  # the whole batch's, by step

    @property
    def purified(self) -> Tensor:
        return self.stage > 0

    @property
    def on(self) -> Tensor | None:
        """(N, classes) booleans for a multi-label classifier: the labels that are on."""
        return self.probabilities > 0.5 if self.multi_label and self.probabilities is not None else None


class Batch:
    """Counts a rule's queries, which begin with `ask_first`, and records what it accepts.

    With `use_twin`, probes go to the classifier's twin, if it has one.
    """

    def __init__(self, classifier: BlackBox, pixels: Tensor, use_twin: bool = False) -> None:
        self.classifier, self.pixels = classifier, pixels
        self.everyone = torch.arange(len(pixels), device=pixels.device)
        self.stopwatch = Stopwatch(pixels.device)
        self._use_twin = use_twin and classifier.twin is not None
        self._queries, self._stage = self.everyone.new_zeros(2, len(pixels))
        self._band = torch.full_like(self.everyone, NO_BAND)
        self._consensus = torch.zeros_like(self.everyone, dtype=torch.bool)
        self._oddness = pixels.new_zeros(len(pixels))

    def ask_first(self, *probes: Tensor) -> Tensor:
        """Query the images themselves, then each (N, C, H, W) probe of them. Returns (N, 1 + probes, ...) scores.

        They share a pass unless they go to the twin, because a small batch spends most of its time reading weights.
        """
        shared = () if self._use_twin else probes
        with self.stopwatch.timing("first query", *["probe queries"] * len(shared)):
            scores = self._query(self.everyone, torch.stack([self.pixels, *shared], 1))
        if probes and self._use_twin:
            scores = torch.cat([scores, self.ask(self.everyone, torch.stack(probes, 1))], 1)
        self.first = scores[:, 0]
        self.doubts = self.pixels.new_zeros(len(scores), self.first.shape[1] if self.classifier.multi_label else 1)
        self.rivals = torch.zeros_like(self.doubts, dtype=torch.long)
        self._witness_labels = self.rivals - 1
        self._scores, self._returned = self.first.clone(), self.pixels.clone()
        return scores

    def ask(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """Query (R, K, C, H, W) candidates, K for each of the images in `rows`, in one pass."""
        with self.stopwatch.timing("probe queries"):
            return self._query(rows, candidates, self._use_twin)

    def confirm(self, pixels: Tensor, scores: Tensor) -> Tensor:
        """The classifier's own scores for (R, C, H, W) probes to which `ask` gave `scores`. They are counted once."""
        if not self._use_twin:
            return scores
        with self.stopwatch.timing("probe queries"):
            return self.classifier.checked(pixels)

    def read(self, witness: Witness, first: Tensor) -> Reading:
        with self.stopwatch.timing("witness"):
            reading: Reading = witness(self.pixels, first)
        refuse_nan(reading.opinion, *reading.signs.values())
        self._witness_labels = (reading.opinion if first.is_floating_point() else reading.opinion[..., :-1]).argmax(2)
        if odd := [values for name, values in reading.signs.items() if name.startswith("odd ")]:
            self._oddness = torch.cat(odd, 1).amax(1)
        return reading

    def _query(self, rows: Tensor, candidates: Tensor, use_twin: bool = False) -> Tensor:
        scores = self.classifier.checked(candidates.flatten(0, 1), use_twin)
        self._queries[rows] += candidates.shape[1]
        return scores.unflatten(0, candidates.shape[:2])  # type: ignore[no-any-return]

    def changed(self, rows: Tensor, scores: Tensor) -> Tensor:
        """(R, K): whether each of the replies that `ask` returned differs from its image's first answer."""
        first = labels_of(self.classifier.replies(self.first[rows, None]))
        return (labels_of(self.classifier.replies(scores)) != first).any(1)

    def accept(
        self,
        rows: Tensor,
        pixels: Tensor,
        scores: Tensor,
        stage: Tensor | int,
        band: Tensor | int = NO_BAND,
        consensus: bool = False,
    ) -> None:
        self._returned[rows], self._scores[rows], self._stage[rows], self._band[rows] = pixels, scores, stage, band
        self._consensus[rows] = consensus

    def answers(self) -> Answers:
        scored = self.first.is_floating_point()
        return Answers(
            labels=labels_of(self._scores),
            probabilities=self.classifier.probabilities(self._scores) if scored else None,
            pixels=self._returned,
            original_labels=labels_of(self.first),
            original_probabilities=self.classifier.probabilities(self.first) if scored else None,
            stage=self._stage,
            band=self._band,
            queries=self._queries,
            evidence=self.doubts.amax(1),
            doubts=self.doubts,
            rivals=self.rivals,
            consensus=self._consensus,
            oddness=self._oddness,
            witness_labels=self._witness_labels,
            multi_label=self.classifier.multi_label,
            seconds=self.stopwatch.seconds(),
        )
