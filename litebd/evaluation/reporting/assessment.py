"""Everything that one run of `evaluate` or `drill` measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from litebd.archive.manifest import Manifest
from litebd.evaluation.drill.attacks import Attack
from litebd.evaluation.everyday import ChangeCost
from litebd.evaluation.records import Record, tally_of
from litebd.evaluation.scoring import Scored
from litebd.evaluation.sheet import Example
from litebd.evaluation.tally import Tally

_SHOWN = 24


@dataclass(frozen=True)
class Assessment:
    """`evaluate` may have `triggered` images, and a drill has `attacks`."""

    archive: Path
    manifest: Manifest
    labels: list[str]
    clean: Scored
    target: str | None = None
    triggered: Scored | None = None
    attacks: Sequence[Attack] = ()
    planted_on: Sequence[Path] = ()
    changes: Sequence[ChangeCost] = ()  # the costliest first

    @cached_property
    def worst_first(self) -> list[Attack]:
        """The planted backdoors that took."""
        return sorted((attack for attack in self.attacks if attack.took), key=lambda attack: -attack.defended.value)

    @cached_property
    def attacked(self) -> list[Record]:
        """The triggered images that count."""
        return [record for scored in self._attacked_sets for record in scored.records]

    @cached_property
    def clean_tally(self) -> Tally:
        return self.clean.tally

    @cached_property
    def attacked_tally(self) -> Tally:
        return tally_of(self.attacked, len(self.labels))

    @property
    def sets(self) -> dict[str, Scored]:
        given = {"triggered": self.triggered} if self.triggered else {}
        return {"clean": self.clean, **given, **{attack.name: attack.scored for attack in self.attacks}}

    @property
    def unreadable(self) -> dict[str, str]:
        return {path: why for scored in self.sets.values() for path, why in scored.unreadable.items()}

    @property
    def through(self) -> Sequence[tuple[str | None, Example]]:
        """Pictures of images that got through, each with its planted trigger. The worst trigger's come first."""
        if self.triggered:
            return [(None, example) for example in self.triggered.through.kept]
        leaking = [attack for attack in self.worst_first if attack.scored.through.kept]
        each = max(3, _SHOWN // max(1, len(leaking)))
        return [(attack.name, example) for attack in leaking for example in attack.scored.through.kept[:each]][:_SHOWN]

    @property
    def accuracy_loss(self) -> float:
        """The most that can have been lost. An unlabelled image counts if it changed, and an unread one always."""
        counts, unread = self.clean_tally.counts, len(self.clean.unreadable)
        unknown = sum(record.truth is None and record.answer != record.original for record in self.clean.records)
        return (counts["correct_before"] - counts["correct"] + unknown + unread) / (counts["images"] + unread)

    @property
    def worst_asr(self) -> float | None:
        """Of the worst trigger, since an attacker chooses, and with unread images as hits. None if no attack worked."""
        if not self.attacked_tally.counts["on_target_before"]:
            return None
        return max(
            (scored.tally.counts["on_target"] + len(scored.unreadable)) / (len(scored.records) + len(scored.unreadable))
            for scored in self._attacked_sets
        )

    @property
    def _attacked_sets(self) -> list[Scored]:
        return [self.triggered] if self.triggered else [attack.scored for attack in self.worst_first]
