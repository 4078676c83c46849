"""Open an archive outside TorchServe, with this installation's code and never the archive's."""

import tempfile
from pathlib import Path

import torch

from litebd.archive.contents import Contents
from litebd.archive.manifest import Manifest
from litebd.archive.reading import read_manifest, zipped
from litebd.errors import LiteBDError
from litebd.files import cache_folder


def open_archive(archive: Path, device: str | None = None, trusted: bool = False) -> Contents:
    manifest = read_manifest(archive)
    with tempfile.TemporaryDirectory() as temporary:
        unpack(archive, manifest, Path(temporary), trusted)
        return Contents(manifest, Path(temporary), choose_device(device))


def unpack(archive: Path, manifest: Manifest, folder: Path, trusted: bool) -> None:
    """Extract and verify all but the serving code.

    A model that is code is let out only if `trusted`, or if this user trusted the same files when building.
    """
    if manifest.classifier.network.runs_code and not (trusted or trust_marker(manifest).exists()):
        raise LiteBDError(
            f"the model in {archive} is a program, which opening it would run; "
            "to allow that, pass --trust-model-code, or trust_model_code=True in Python"
        )
    with zipped(archive) as members:
        members.extractall(folder, set(members.namelist()) & set(manifest.checksums))
    manifest.verify(folder)


def trust_marker(manifest: Manifest) -> Path:
    return cache_folder() / "trusted" / manifest.classifier_digest()


def choose_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except RuntimeError, AssertionError:
        raise LiteBDError(f"device {name!r} is not available here") from None
