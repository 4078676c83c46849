"""Figures from the results file, formatted for the report."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from litebd.evaluation.rates import Rate
from litebd.lab.experiments.defenses import DEFENSES
from litebd.lab.experiments.plan import SWINIR
from litebd.lab.experiments.records import Key, Record
from litebd.lab.victims.store import NO_BACKDOOR, VictimId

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
    def ca_rate(self) -> Rate:
        """Every victim meets the same clean images, so they count once towards the interval."""
        images = self.records[0].clean["images"]
        return Rate(round(self.ca * images), images)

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
    def asr_rate(self) -> Rate:
        return self.pooled("on_target")

    @property
    def changed(self) -> float:
        return self.share("changed", "clean")

    @property
    def queries(self) -> float:
        return self.share("queries", "clean")

    @property
    def most_queries(self) -> int:
        return max(
            counts.get("most_queries", 0) for record in self.records for counts in (record.clean, record.triggered)
        )


class Tables:
    """`victim` is any further field of a VictimId."""

    def __init__(self, records: dict[Key, Record]) -> None:
        self.records = records
        # Miah and Bi, arXiv:2602.07197. A subject is a data set, or a model of their Table IV.
        with Path(__file__).with_name("published.csv").open() as file:
            rows = csv.DictReader(file)
            self._published = {(row.pop("subject"), row.pop("attack"), row.pop("defense")): row for row in rows}

    def get(self, dataset: str, attacks: str | Iterable[str], defense: str, **victim: Any) -> Figures | None:
        """None unless every one of the attacks has been run: a mean never covers only some."""
        which = VictimId(dataset, NO_BACKDOOR, **victim)
        keys = [
            (dataset, which.recipe.architecture, which.smoothing, attack, defense)
            for attack in ([attacks] if isinstance(attacks, str) else attacks)
        ]
        return Figures([self.records[key] for key in keys]) if all(key in self.records for key in keys) else None

    def text(self, layout: str, dataset: str, attacks: str | Iterable[str], defense: str, **victim: Any) -> str:
        """`layout` is a format string over `f`, the Figures. A missing row keeps its columns."""
        figures = self.get(dataset, attacks, defense, **victim)
        return layout.format(f=figures) if figures else MISSING + " |" * layout.count("|")

    def title(self, defense: str) -> str:
        """It says so where another network stood in for SwinIR."""
        entry = DEFENSES[defense]
        return entry.title + " stand-in" * (entry.upscaler == "swinir" and bool(self.stand_ins))

    @cached_property
    def stand_ins(self) -> list[str]:
        loaded = {record.upscaler for record in self.records.values() if record.defense in SWINIR}
        return sorted(name for name in loaded if name and name != "SwinIR")

    def published(self, subject: str, attack: str, defense: str) -> dict[str, float]:
        row = self._published.get((subject, attack, defense), {})
        return {key: float(value) for key, value in row.items() if value}

    def flags(self, dataset: str, attack: str, architecture: str | None = None, smoothing: float = 0.0) -> str:
        victim = self.get(dataset, attack, "none", architecture=architecture, smoothing=smoothing)
        twin = self.get(dataset, NO_BACKDOOR, "none", architecture=architecture)
        if victim is None:
            return ""
        return " †" * (victim.asr < WEAK_ASR) + " ‡" * bool(twin and twin.ca - victim.ca > WEAK_CA)
