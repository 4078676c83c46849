"""Count a defense's answers into CA, PA and ASR."""

from collections import Counter
from dataclasses import dataclass, field

from litebd.evaluation.rates import Rate


@dataclass
class Tally:
    """Running counts for one set of images, in memory that does not grow with it."""

    counts: Counter[str] = field(default_factory=Counter)
    changed_from: Counter[int] = field(default_factory=Counter)

    def add(self, original: int, answer: int, stage: int, queries: int, truth: int | None, target: int | None) -> None:
        events = {
            "images": True,
            "labelled": truth is not None,
            "correct_before": original == truth,
            "correct": answer == truth,
            "on_target_before": original == target,
            "on_target": answer == target,
            "moved_to_target": original != answer == target != truth,
            "changed": answer != original,
            "stage_1": stage == 1,
            "stage_2": stage == 2,
        }
        self.counts.update({name: int(happened) for name, happened in events.items()}, queries=queries)
        self.counts["most_queries"] = max(self.counts["most_queries"], queries)
        if answer != original:
            self.changed_from[original] += 1

    def rate(self, name: str) -> Rate | None:
        """None where there is nothing to divide by."""
        total = self.counts["labelled" if name.startswith("correct") else "images"]
        return Rate(self.counts[name], total) if total else None
