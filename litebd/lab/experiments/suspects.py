"""Score ready-made suspects as a user would: build each one's archive, then evaluate it.

A suspect's folder holds `flags.txt` for `litebd archive`, `calibration/`, `clean/CLASS/`, `triggered/KIND/CLASS/`,
and `targets.json`, which gives each kind's target, or its target for each class.
"""

import fcntl
import json
import random
import shutil
import tempfile
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import batched, cycle
from pathlib import Path
from typing import Any

import torch

from litebd.archive.building import Order, build_archive
from litebd.archive.contents import Contents
from litebd.archive.inputs import read_input
from litebd.archive.opening import open_archive
from litebd.defense import policies
from litebd.errors import LiteBDError
from litebd.evaluation.changes import CHANGES
from litebd.evaluation.scoring import images_in, predictions, score_files
from litebd.evaluation.targets import read_target
from litebd.files import atomic
from litebd.images import find_images, to_levels
from litebd.serving.predictor import Predictor

POISONED_SHARE = 0.05
CHANGED = 100  # images for each everyday change


@dataclass(frozen=True)
class Variant:
    calibrated: bool = True
    poisoned: bool = False  # with images of one trigger, which alone is then scored
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0  # any other also draws the calibration images anew, with those in `more/`, and in another order
    images: int | None = None  # that are then drawn, if not as many as in `calibration/`


VARIANTS = {
    "calibrated": Variant(),
    "seed-1": Variant(seed=1),
    "seed-2": Variant(seed=2),
    "many-images": Variant(seed=1, images=2000),
    "uncalibrated": Variant(calibrated=False),
    "probes-alone": Variant(calibrated=False, settings={"witness": "none"}),
    "no-witness": Variant(settings={"witness": "none"}),
    "labels-only": Variant(settings={"outputs": "labels"}),
    "poisoned": Variant(poisoned=True),
}


def score_suspect(folder: Path, order: Order, variant: Variant, store: Path, changes: bool) -> dict[str, Any]:
    """A Tally's counts for the clean images, for each trigger and, if asked, for each everyday change.

    `order` is what the folder's flags ask for. The archive is left in `store`.
    """
    targets: dict[str, str | dict[str, str]] = json.loads((folder / "targets.json").read_bytes())
    shutil.rmtree(store, ignore_errors=True)  # or the last archive would screen this one's images
    with tempfile.TemporaryDirectory() as temporary:
        images = folder / "calibration" if variant.calibrated else None
        if variant.poisoned:
            kind = sorted(targets)[zlib.crc32(folder.name.encode()) % len(targets)]
            targets, images = {kind: targets[kind]}, _copied(_poisoned(folder, kind), Path(temporary))
        elif variant.seed:
            images = _copied(_drawn(folder, variant), Path(temporary))
        settings = order.settings | {"seed": f"report {variant.seed}"} | variant.settings
        archive, manifest = build_archive(
            replace(order, name=folder.name, calibration=images, settings=settings), store
        )
    predictor = Predictor(contents := open_archive(archive, order.device, order.source.trusted))

    def counts(images: Path, target: str | dict[str, str] | None) -> dict[str, float]:
        labelled, found = list(images_in(images, predictor)), Counter[str]()
        for name, aim in target.items() if isinstance(target, dict) else [(None, target)]:
            own = [each for each in labelled if name in (None, each[0].parent.name)]
            aimed = None if aim is None else read_target(aim, predictor.labels, predictor.multi_label)
            found.update(score_files(predictor, images.name, own, aimed).tally.counts)
        return dict(found)

    return {
        "rule": policies.digest(),
        "calibration": manifest.calibration
        and manifest.calibration.model_dump(mode="json", exclude={"made_with", "policy"}),
        "clean": counts(folder / "clean", None),
        "triggers": {kind: counts(folder / "triggered" / kind, target) for kind, target in targets.items()},
        "changes": _under_changes(contents, predictor, folder / "clean") if changes else {},
    }


def _under_changes(contents: Contents, predictor: Predictor, clean: Path) -> dict[str, tuple[int, int]]:
    """For each, the right answers that the defense spoiled, and how many there were."""
    labelled, found = sorted(images_in(clean, predictor), key=lambda each: each[0].name), {}
    for (name, change), chosen in zip(
        CHANGES.items(), batched(cycle(labelled), min(CHANGED, len(labelled)), strict=True), strict=False
    ):
        levels = to_levels(change(torch.stack([read_input(contents, path) for path, _ in chosen]) / 255))
        pairs = zip(predictions(predictor, levels), chosen, strict=True)
        spoiled = [each.answer != truth for each, (_, truth) in pairs if each.original_answer == truth]
        found[name] = sum(spoiled), len(spoiled)
    return found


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


def _poisoned(folder: Path, kind: str) -> list[Path]:
    clean = find_images([folder / "calibration"])
    count = round(POISONED_SHARE * len(clean))
    return [*clean[count:], *sorted(find_images([folder / "triggered" / kind]), key=lambda path: path.name)[:count]]


def _drawn(folder: Path, variant: Variant) -> list[Path]:
    usual = find_images([folder / "calibration"])
    pool = [*usual, *folder.glob("more/*")]
    if (count := variant.images or len(usual)) > len(pool):
        raise LiteBDError(f"{folder.name} has only {len(pool)} images to calibrate on")
    return random.Random(variant.seed).sample(sorted(pool), count)


def _copied(images: list[Path], folder: Path) -> Path:
    for place, path in enumerate(images):
        shutil.copyfile(path, folder / f"{place:05d}{path.suffix}")
    return folder
