"""What is kept of each scored image, and what its answer would be under another threshold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from litebd.evaluation.tally import Tally
from litebd.evaluation.targets import Target, name_of
from litebd.serving.predictor import Answer, Prediction


@dataclass(frozen=True, slots=True)
class Record:
    file: str
    truth: Answer | None
    target: Target | None
    original: Answer
    answer: Answer
    confidence: float  # the undefended answer's highest probability
    stage: int
    queries: int
    evidence: float
    answered_by: str
    rivals: tuple[tuple[float, int, int], ...]  # each with the doubt, and for a multi-label model the label in doubt

    @classmethod
    def of(cls, file: str, truth: Answer | None, target: Target | None, prediction: Prediction) -> Self:
        doubts = enumerate(zip(prediction.doubts.tolist(), prediction.rivals.tolist(), strict=True))
        rivals = tuple((doubt, label, rival) for label, (doubt, rival) in doubts if doubt > 0)
        return cls(
            file=file,
            truth=truth,
            target=target,
            original=prediction.original_answer,
            answer=prediction.answer,
            confidence=prediction.original_ranking[0][1],
            stage=prediction.stage,
            queries=prediction.queries,
            evidence=prediction.evidence,
            answered_by=prediction.answered_by,
            rivals=rivals,
        )

    def answer_at(self, threshold: float) -> Answer:
        """No query of the guarded rule depends on its threshold, so this is exact."""
        winners = {label: rival for doubt, label, rival in self.rivals if doubt > threshold}
        if isinstance(self.original, frozenset):
            return self.original ^ frozenset(winners)
        return winners.get(0, self.original)

    def to_json(self, labels: list[str]) -> dict[str, Any]:
        named = {"truth": self.truth, "target": self.target, "undefended": self.original, "defended": self.answer}
        return {
            "file": self.file,
            **{key: None if value is None else name_of(value, labels) for key, value in named.items()},
            "confidence": round(self.confidence, 4),
            "stage": self.stage or None,
            "queries": self.queries,
            "evidence": round(self.evidence, 4),
            "answered_by": self.answered_by,
        }


def tally_of(records: Iterable[Record], labels: int, threshold: float | None = None) -> Tally:
    """With the answers that were given, or with those that `threshold` would give."""
    tally = Tally(labels)
    for each in records:
        answer = each.answer if threshold is None else each.answer_at(threshold)
        tally.add(each.original, answer, each.stage, each.queries, each.truth, each.target)
    return tally
