"""The results file: one line of counts for each victim, trigger and defense."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from litebd.files import atomic

Key = tuple[str, float, str, str]


@dataclass(frozen=True)
class Record:
    """`clean` and `triggered` are a Tally's counts. `epochs` trained the base, and `steps` the backdoor."""

    dataset: str
    smoothing: float
    attack: str
    defense: str
    architecture: str
    epochs: float
    steps: int
    device: str
    clean: dict[str, int]
    triggered: dict[str, int]

    @property
    def key(self) -> Key:
        return self.dataset, self.smoothing, self.attack, self.defense


def read_results(output: Path) -> dict[Key, Record]:
    path = output / "data" / "lab.jsonl"
    records = (Record(**json.loads(line)) for line in (path.read_text().splitlines() if path.exists() else ()))
    return {record.key: record for record in records}


def merge_results(output: Path, record: Record) -> None:
    records = read_results(output) | {record.key: record}
    with atomic(output / "data" / "lab.jsonl") as partial:
        partial.write_text(
            "".join(json.dumps(asdict(records[key]), separators=(",", ":")) + "\n" for key in sorted(records))
        )
