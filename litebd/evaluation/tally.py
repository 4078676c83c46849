"""Count a defense's answers into CA, PA and ASR."""

from collections import Counter
from dataclasses import dataclass, field

from litebd.evaluation.rates import Rate
from litebd.evaluation.targets import Target, meets
from litebd.serving.predictor import Answer


@dataclass
class Tally:
    """Running counts for one set of images, in memory that does not grow with it.

    Of a multi-label classifier with `labels` labels, an image is correct by the share of them that are right.
    """

    labels: int = 1
    counts: Counter[str] = field(default_factory=Counter)
    changed_from: Counter[int] = field(default_factory=Counter)

    def add(
        self, original: Answer, answer: Answer, stage: int, queries: int, truth: Answer | None, target: Target | None
    ) -> None:
        before, after = meets(original, target), meets(answer, target)
        events: dict[str, float] = {
            "images": True,
            "labelled": truth is not None,
            "correct_before": self.correct(original, truth),
            "correct": self.correct(answer, truth),
            "on_target_before": before,
            "on_target": after,
            "moved_to_target": after and not before and not meets(truth, target),
            "changed": answer != original,
            "stage_1": stage == 1,
            "stage_2": stage == 2,
        }
        for name, share in (events | {"queries": queries}).items():
            self.counts[name] += share  # type: ignore[assignment]  # whole, but for a multi-label `correct`
        self.counts["most_queries"] = max(self.counts["most_queries"], queries)
        if isinstance(original, frozenset) and isinstance(answer, frozenset):
            self.changed_from.update(original ^ answer)
        elif isinstance(original, int) and answer != original:
            self.changed_from[original] += 1

    def correct(self, answer: Answer, truth: Answer | None) -> float:
        if isinstance(answer, frozenset) and isinstance(truth, frozenset):
            return 1 - len(answer ^ truth) / self.labels
        return answer == truth

    def rate(self, name: str) -> Rate | None:
        """None where there is nothing to divide by."""
        total = self.counts["labelled" if name.startswith("correct") else "images"]
        return Rate(self.counts[name], total) if total else None
