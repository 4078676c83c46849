"""Give an archive with no calibration a witness from its labels' names, where one can be had, and a policy."""

import json
from collections.abc import Callable
from pathlib import Path

from litebd.archive.manifest import LABELS_FILE, NAMES_FILE, Manifest
from litebd.defense.policies import is_large_size, uncalibrated
from litebd.defense.witness.encoders import FetchError
from litebd.defense.witness.names import NameWitness
from litebd.files import sha256


def with_name_witness(
    manifest: Manifest, folder: Path, earlier: Manifest | None, stored: Path, note: Callable[[str], None]
) -> Manifest:
    """It is written to `folder`. With the same labels, the `earlier` archive's stays, from `stored`, or its lack."""
    if not _can_hear_one(manifest):
        return manifest
    if earlier and _can_hear_one(earlier) and earlier.checksums[LABELS_FILE] == manifest.checksums[LABELS_FILE]:
        if origin := earlier.name_witness:
            stored.rename(folder / NAMES_FILE)
    else:
        origin = _fetched(folder, note)
    if origin is None:
        return manifest
    return manifest.with_witness(sha256(folder / NAMES_FILE), NAMES_FILE).model_copy(update={"name_witness": origin})


def with_uncalibrated_policy(manifest: Manifest, earlier: Manifest | None) -> Manifest:
    """The shipped one that suits it, unless the `earlier` archive was such a one too: then its own stays."""
    if manifest.calibration:
        return manifest
    if earlier and not earlier.calibration and _situation(earlier) == _situation(manifest):
        return manifest.model_copy(update={"policy": earlier.policy, "rule_version": earlier.rule_version})
    return manifest.model_copy(update={"policy": uncalibrated(*_situation(manifest)), "rule_version": None})


def _situation(manifest: Manifest) -> tuple[bool, bool, str | None]:
    large = is_large_size(manifest.classifier.preprocessing.size)
    return large, large and manifest.settings.repairer != "none", manifest.name_witness


def _fetched(folder: Path, note: Callable[[str], None]) -> str | None:
    try:
        witness = NameWitness.of(json.loads((folder / LABELS_FILE).read_bytes()))
    except FetchError as error:  # a model from a file can be built with no network
        note(f"there is no witness from the labels' names, because {error.name} could not be fetched from Hugging Face")
        return None
    if witness:
        witness.save(folder / NAMES_FILE)
    return witness.encoder.spec.origin if witness else None


def _can_hear_one(manifest: Manifest) -> bool:
    settings = manifest.settings
    repairs = settings.repairer != "none"
    wanted = (settings.rule, settings.witness) == ("guarded", "auto") and not settings.outputs.startswith("multi")
    return wanted and repairs and not manifest.calibration and is_large_size(manifest.classifier.preprocessing.size)
