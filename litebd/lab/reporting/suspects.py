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
        return fmean(fmean(_share(each, name) for each in record["triggers"].values()) for record in self.attacked)

    @property
    def attacked(self) -> list[dict[str, Any]]:
        return [record for record in self.records if record["triggers"]]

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
    def pa_kept(self) -> float:
        return self.triggered("correct") / max(self.clean("correct_before"), 1e-9)

    @property
    def spoiled(self) -> dict[str, float]:
        """The share of right answers that the defense spoils under each everyday change, over all the suspects."""
        changed = [record["changes"] for record in self.records if record["changes"]]
        return {
            name: sum(each[name][0] for each in changed) / max(1, sum(each[name][1] for each in changed))
            for name in (changed[0] if changed else ())
        }

    @property
    def mean_spoiled(self) -> float:
        return fmean(self.spoiled.values())

    @property
    def set_aside(self) -> int:
        return sum(len(record["calibration"]["set_aside"]) for record in self.records if record["calibration"])

    def __str__(self) -> str:
        parts = [
            f"CA {self.clean('correct_before'):.3f}, less {self.ca_lost:z.1f} points",
            f"{self.clean('changed'):.1%} of clean answers changed",
            f"{self.clean('queries'):.2f} queries",
        ]
        if self.attacked:
            triggers = ", ".join(f"{kind} {asr:.2f}" for asr, kind in self.by_trigger)
            parts = [f"ASR {self.asr:.3f} ({triggers})", f"PA {self.pa_kept:.0%} of CA", *parts]
        if self.spoiled:
            parts.append(f"{self.mean_spoiled:.1%} spoiled under changes (at most {max(self.spoiled.values()):.0%})")
        return "; ".join(parts)


@dataclass(frozen=True)
class Suspects:
    """The records by group, suspect and variant."""

    records: dict[tuple[str, str, str], dict[str, Any]]

    def each(self, group: str, variant: str) -> dict[str, Summary]:
        return {key[1]: Summary([record]) for key, record in self.records.items() if key[::2] == (group, variant)}

    def all(self, group: str, variant: str) -> Summary:
        return Summary([each.records[0] for each in self.each(group, variant).values()])
