"""The results file: one line of counts for each victim, trigger and defense."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from litebd.files import atomic

Key = tuple[str, str, float, str, str]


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
    upscaler: str | None = None  # the network that was loaded for one of the paper's two
    psnr: float | None = None  # of the clean images that a diffusion baseline returned

    @property
    def key(self) -> Key:
        return self.dataset, self.architecture, self.smoothing, self.attack, self.defense


def read_results(output: Path) -> dict[Key, Record]:
    path = output / "data" / "lab.jsonl"
    records = (Record(**json.loads(line)) for line in (path.read_text().splitlines() if path.exists() else ()))
    return {record.key: record for record in records}


def merge_results(output: Path, record: Record) -> None:
    records = read_results(output) | {record.key: record}
    with atomic(output / "data" / "lab.jsonl") as partial:
        partial.write_text("".join(_line(records[key]) for key in sorted(records)))


def _line(record: Record) -> str:
    fields = {name: value for name, value in asdict(record).items() if value is not None}
    return json.dumps(fields, separators=(",", ":")) + "\n"
