"""An archive carries its release's handler, which today's libraries may not run."""

import shlex
from pathlib import Path

from packaging.version import Version

import litebd
from litebd.archive.manifest import Manifest
from litebd.errors import LiteBDError

_LOADS_SCRIPTS_FROM = Version("0.4")


def check_handler_can_start(archive: Path, manifest: Manifest) -> None:
    if manifest.classifier.network.format == "torchscript" and Version(manifest.litebd_version) < _LOADS_SCRIPTS_FROM:
        raise LiteBDError(
            f"the handler in {archive} loads its model with torch.jit.load, which torch no longer has."
            f"{how_to_rebuild(archive, manifest)}"
        )


def how_to_rebuild(archive: Path, manifest: Manifest) -> str:
    """Nothing if it has today's handler. Naming the version keeps its rule, and so its calibration."""
    if Version(manifest.litebd_version) >= Version(litebd.__version__):
        return ""
    command = ["litebd", "archive", "--model", str(archive), "--version", manifest.version]
    command += ["--export-path", str(archive.parent), *["--trust-model-code"] * manifest.classifier.network.runs_code]
    return (
        f"\n{archive} is from litebd {manifest.litebd_version}. This writes it as {manifest.name}.mar with today's "
        f"handler, and keeps its settings and calibration:\n  {shlex.join(command)}"
    )
