"""Figures from the results file, formatted for the report."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from litebd.evaluation.rates import Rate
from litebd.lab.results import Key, Record
from litebd.lab.victims import NO_BACKDOOR

MISSING = "not run"
WEAK_ASR = 0.9
WEAK_CA = 0.03


@dataclass(frozen=True)
class Figures:
    """Means over one or more victims. Each cell's undefended figures come from the same images."""

    records: list[Record]

    def share(self, name: str, images: str = "triggered") -> float:
        counts: list[dict[str, int]] = [getattr(record, images) for record in self.records]
        return fmean(each[name] / each["images"] for each in counts)

    def pooled(self, name: str, images: str = "triggered") -> Rate:
        return Rate(*(sum(getattr(record, images)[key] for record in self.records) for key in (name, "images")))

    @property
    def ca(self) -> float:
        return self.share("correct", "clean")

    @property
    def ca_lost(self) -> float:
        """In points."""
        return 100 * (self.share("correct_before", "clean") - self.ca)

    @property
    def pa(self) -> float:
        return self.share("correct")

    @property
    def pa_kept(self) -> float:
        return self.pa / max(self.share("correct_before", "clean"), 1e-9)

    @property
    def asr(self) -> float:
        return self.share("on_target")

    @property
    def queries(self) -> float:
        return self.share("queries", "clean")

    @property
    def most_queries(self) -> int:
        return max(
            counts.get("most_queries", 0) for record in self.records for counts in (record.clean, record.triggered)
        )


class Tables:
    def __init__(self, records: dict[Key, Record]) -> None:
        self.records = records
        # Miah and Bi, arXiv:2602.07197, Tables I and III.
        with Path(__file__).with_name("published.csv").open() as file:
            self._published = {(row["dataset"], row["attack"], row["defense"]): row for row in csv.DictReader(file)}

    def get(self, dataset: str, attacks: str | Iterable[str], defense: str, smoothing: float = 0.0) -> Figures | None:
        """None unless every one of the attacks has been run: a mean never covers only some."""
        keys = [
            (dataset, smoothing, attack, defense) for attack in ([attacks] if isinstance(attacks, str) else attacks)
        ]
        return Figures([self.records[key] for key in keys]) if all(key in self.records for key in keys) else None

    def text(
        self, layout: str, dataset: str, attacks: str | Iterable[str], defense: str, smoothing: float = 0.0
    ) -> str:
        """`layout` is a format string over `f`, the Figures. A missing row keeps its columns."""
        figures = self.get(dataset, attacks, defense, smoothing)
        return layout.format(f=figures) if figures else MISSING + " |" * layout.count("|")

    def published(self, dataset: str, attack: str, defense: str) -> dict[str, float]:
        row = self._published.get((dataset, attack, defense), {})
        return {key: float(row[key]) for key in ("ca", "pa", "asr") if row.get(key)}

    def flags(self, dataset: str, attack: str, smoothing: float = 0.0) -> str:
        victim, twin = self.get(dataset, attack, "none", smoothing), self.get(dataset, NO_BACKDOOR, "none")
        if victim is None:
            return ""
        return " †" * (victim.asr < WEAK_ASR) + " ‡" * bool(twin and twin.ca - victim.ca > WEAK_CA)
