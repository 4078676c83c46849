"""Score ready-made suspects as a user would: build each one's archive, then evaluate it.

A suspect's folder holds `flags.txt` for `litebd archive`, `calibration/`, `clean/CLASS/`, `triggered/KIND/CLASS/`,
and `targets.json`, which gives each kind's target.
"""

import fcntl
import json
import shutil
import tempfile
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from litebd.archive.building import Order, build_archive
from litebd.archive.opening import open_archive
from litebd.defense import policies
from litebd.evaluation.scoring import evaluate
from litebd.files import atomic
from litebd.images import find_images
from litebd.serving.predictor import Predictor

POISONED_SHARE = 0.05


@dataclass(frozen=True)
class Variant:
    title: str
    calibrated: bool = True
    poisoned: bool = False  # with images of one trigger, which alone is then scored
    settings: dict[str, Any] = field(default_factory=dict)


VARIANTS = {
    "calibrated": Variant("Calibrated"),
    "uncalibrated": Variant("With no clean images", calibrated=False),
    "probes-alone": Variant("With no clean images, `witness=none`", calibrated=False, settings={"witness": "none"}),
    "no-witness": Variant("Calibrated, `witness=none`", settings={"witness": "none"}),
    "labels-only": Variant("Calibrated, labels only", settings={"outputs": "labels"}),
    "poisoned": Variant("Calibrated on traffic with 5% triggered", poisoned=True),
}


def score_suspect(folder: Path, order: Order, variant: Variant) -> dict[str, Any]:
    """A Tally's counts for the clean images and for each trigger. `order` is what the folder's flags ask for."""
    targets: dict[str, str] = json.loads((folder / "targets.json").read_bytes())
    with tempfile.TemporaryDirectory() as temporary:
        images = folder / "calibration" if variant.calibrated else None
        if variant.poisoned:
            kind = sorted(targets)[zlib.crc32(folder.name.encode()) % len(targets)]
            targets, images = {kind: targets[kind]}, _poisoned(folder, kind, Path(temporary) / "traffic")
        settings = order.settings | {"seed": "report"} | variant.settings
        order = replace(order, name="suspect", calibration=images, settings=settings)
        archive, manifest = build_archive(order, Path(temporary))
        predictor = Predictor(open_archive(archive, order.device, order.source.trusted))

    def counts(images: Path, target: str | None) -> dict[str, int]:
        return dict(evaluate(predictor, images, None, target)["clean"].tally.counts)

    return {
        "rule": policies.digest(),
        "calibration": manifest.calibration and manifest.calibration.model_dump(mode="json", exclude={"made_with"}),
        "clean": counts(folder / "clean", None),
        "triggers": {kind: counts(folder / "triggered" / kind, target) for kind, target in targets.items()},
    }


def read_suspects(output: Path) -> dict[tuple[str, str, str], dict[str, Any]]:
    """By group, suspect and variant."""
    path = output / "data" / "suspects.jsonl"
    records = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(record["group"], record["suspect"], record["variant"]): record for record in records}


def merge_suspect(output: Path, key: tuple[str, str, str], record: dict[str, Any], lock: Path) -> None:
    """Several runs may share the work."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        records = read_suspects(output) | {key: dict(zip(("group", "suspect", "variant"), key, strict=True)) | record}
        with atomic(output / "data" / "suspects.jsonl") as partial:
            partial.write_text("".join(json.dumps(records[k], separators=(",", ":")) + "\n" for k in sorted(records)))


def _poisoned(folder: Path, kind: str, traffic: Path) -> Path:
    clean = find_images([folder / "calibration"])
    count = round(POISONED_SHARE * len(clean))
    triggered = sorted(find_images([folder / "triggered" / kind]), key=lambda path: path.name)[:count]
    traffic.mkdir()
    for path in clean[count:]:
        shutil.copyfile(path, traffic / f"clean-{path.name}")
    for path in triggered:
        shutil.copyfile(path, traffic / f"triggered-{path.name}")
    return traffic
