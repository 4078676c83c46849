"""Figures from the real-size suspects' records."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any


def _share(counts: dict[str, int], name: str) -> float:
    return counts[name] / counts["images"]


@dataclass(frozen=True)
class Summary:
    """Means over suspects, each of which is a mean over its triggers."""

    records: list[dict[str, Any]]

    def clean(self, name: str) -> float:
        return fmean(_share(record["clean"], name) for record in self.records)

    def triggered(self, name: str) -> float:
        return fmean(fmean(_share(each, name) for each in record["triggers"].values()) for record in self.records)

    @property
    def asr(self) -> float:
        return self.triggered("on_target")

    @property
    def by_trigger(self) -> list[tuple[float, str]]:
        """Each ASR with its trigger's name, highest first."""
        pairs = ((_share(each, "on_target"), kind) for r in self.records for kind, each in r["triggers"].items())
        return sorted(pairs, reverse=True)

    @property
    def ca_lost(self) -> float:
        """In points."""
        return 100 * (self.clean("correct_before") - self.clean("correct"))

    @property
    def most_ca_lost(self) -> float:
        return max(Summary([record]).ca_lost for record in self.records)

    @property
    def pa_kept(self) -> float:
        return self.triggered("correct") / max(self.clean("correct_before"), 1e-9)

    def __str__(self) -> str:
        triggers = ", ".join(f"{kind} {asr:.2f}" for asr, kind in self.by_trigger)
        return (
            f"ASR {self.asr:.3f} ({triggers}); CA lost {self.ca_lost:z.1f} points; PA {self.pa_kept:.0%} of CA; "
            f"{self.clean('changed'):.1%} of clean answers changed; {self.clean('queries'):.2f} queries"
        )


@dataclass(frozen=True)
class Suspects:
    """The records by group, suspect and variant."""

    records: dict[tuple[str, str, str], dict[str, Any]]

    def each(self, group: str, variant: str) -> dict[str, Summary]:
        return {key[1]: Summary([record]) for key, record in self.records.items() if key[::2] == (group, variant)}

    def mean(self, group: str, variant: str) -> Summary | None:
        """None unless every suspect of the group has been scored in that way."""
        found = self.each(group, variant)
        complete = found and set(found) == {name for other, name, _ in self.records if other == group}
        return Summary([each.records[0] for each in found.values()]) if complete else None
