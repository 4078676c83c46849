"""Open an archive outside TorchServe, with this installation's code and never the archive's."""

import tempfile
from pathlib import Path

import torch

from litebd.archive.contents import Contents
from litebd.archive.manifest import CLASSIFIER_FOLDER, LABELS_FILE, Manifest
from litebd.archive.reading import read_manifest, zipped
from litebd.errors import LiteBDError
from litebd.files import cache_folder


def open_archive(archive: Path, device: str | None = None, trusted: bool = False) -> Contents:
    """A model that is code runs only if `trusted`, or if this user trusted the same files when building."""
    manifest = read_manifest(archive)
    if manifest.classifier.network.runs_code and not (trusted or trust_marker(manifest).exists()):
        raise LiteBDError(
            f"the model in {archive} is a program, which opening it would run; pass --trust-model-code to allow that"
        )
    with tempfile.TemporaryDirectory() as temporary, zipped(archive) as members:
        wanted = (CLASSIFIER_FOLDER, LABELS_FILE, *manifest.defense_files().values())
        members.extractall(temporary, [name for name in members.namelist() if name.startswith(wanted)])
        manifest.verify(Path(temporary))
        return Contents(manifest, Path(temporary), choose_device(device))


def trust_marker(manifest: Manifest) -> Path:
    return cache_folder() / "trusted" / manifest.classifier_digest()


def choose_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError):
        raise LiteBDError(f"device {name!r} is not available here") from None
