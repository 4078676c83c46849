"""The report's tables of figures."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from litebd.evaluation.rates import Rate
from litebd.evaluation.reporting.assessment import Assessment
from litebd.serving.predictor import Answer

Figure = Rate | float | None


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    undefended: Figure
    defended: Figure

    @property
    def cells(self) -> list[str]:
        figures = (self.undefended, self.defended)
        return [self.title, *("" if x is None else f"{x:.2f}" if isinstance(x, float) else str(x) for x in figures)]


@dataclass(frozen=True)
class Recall:
    label: str
    images: int
    undefended: float
    defended: float

    @property
    def lost(self) -> bool:
        return self.defended < self.undefended


def figures(found: Assessment) -> list[Row]:
    clean, rate = found.clean_tally, found.attacked_tally.rate
    rows = [
        Row("ca", "Clean accuracy (CA)", clean.rate("correct_before"), clean.rate("correct")),
        Row("pa", "Accuracy on triggered images (PA)", rate("correct_before"), rate("correct")),
        Row("asr", "Attack success rate (ASR)", rate("on_target_before"), rate("on_target")),
    ]
    if found.target is not None:
        rows.append(Row("moved_to_target", "Clean: moved to the target", None, clean.rate("moved_to_target")))
    for name, tally, timed in (("clean", clean, found.clean), ("triggered", found.attacked_tally, found.triggered)):
        if not (images := tally.counts["images"]):
            continue
        title = name.capitalize()
        rows += [
            Row(f"{name}_images", f"{title}: images", images, images),
            Row(f"{name}_changed", f"{title}: answers changed", None, tally.rate("changed")),
            *(Row(f"{name}_stage_{n}", f"{title}: Stage {n} acted", None, tally.rate(f"stage_{n}")) for n in (1, 2)),
            Row(f"{name}_queries", f"{title}: queries an image", 1.0, tally.counts["queries"] / images),
        ]
        if timed:
            times = (1e3 * seconds / images for seconds in (timed.undefended_seconds, timed.seconds))
            rows.append(Row(f"{name}_ms", f"{title}: ms an image", *times))
    return [row for row in rows if row.defended is not None]


def recalls(found: Assessment) -> list[Recall]:
    """For each class that a labelled clean image has, the one that loses the most images first."""
    images, before, after = Counter[int](), Counter[int](), Counter[int]()
    for record in found.clean.records:
        images.update(truth := _classes(record.truth))
        before.update(truth & _classes(record.original))
        after.update(truth & _classes(record.answer))
    order = sorted(images, key=lambda label: (after[label] - before[label], label))
    return [Recall(found.labels[k], images[k], before[k] / images[k], after[k] / images[k]) for k in order]


def as_text(lines: Iterable[Sequence[str]]) -> str:
    lines = list(lines)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines)


def _classes(answer: Answer | None) -> frozenset[int]:
    return frozenset([answer]) if isinstance(answer, int) else answer or frozenset()
