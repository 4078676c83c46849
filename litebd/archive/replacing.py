"""Decide whether a build may replace the archive that is already there."""

from pathlib import Path

from litebd.archive.manifest import Manifest
from litebd.archive.reading import is_defended, read_manifest
from litebd.errors import LiteBDError
from litebd.files import refuse_to_replace


def existing_manifest(archive: Path) -> Manifest | None:
    """Raises unless the path is free, or holds an archive that this release can read."""
    if not archive.exists():
        return None
    if not is_defended(archive):
        raise refuse_to_replace(archive, "exists, and litebd did not build it")
    try:
        return read_manifest(archive)
    except LiteBDError as error:
        raise refuse_to_replace(archive, f"exists and cannot be read ({error})") from None


def check_nothing_is_lost(archive: Path, old: Manifest, new: Manifest, calibrating: bool) -> None:
    """A calibration may give way only to another for the same classifier."""
    succeeded = (calibrating or new.calibration) and new.classifier_digest() == old.classifier_digest()
    if old.calibration and not succeeded:
        raise refuse_to_replace(archive, "holds a calibration, which this build would lose")
