"""Zip an archive's files with the serving code, using TorchServe's own archiver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from litebd.archive.manifest import CONFIG_FILE, Manifest
from litebd.archive.notices import write_notices
from litebd.archive.requirements import requirements_of
from litebd.errors import LiteBDError
from litebd.files import PACKAGE, serving_file

_NEVER_SERVED = ("lab", "evaluation", "cli", "assets", "__pycache__", "__main__.py")


def pack(manifest: Manifest, folder: Path, archive: Path) -> None:
    """`folder`'s parent is used as scratch space."""
    scratch = folder.parent
    shutil.copytree(PACKAGE, folder / "litebd", ignore=shutil.ignore_patterns(*_NEVER_SERVED))
    shutil.copytree(
        serving_file("handlers"), folder / "handlers", ignore=shutil.ignore_patterns("__pycache__", "*.xml")
    )
    handler = (folder / "handlers" / "litebd_handler.py").rename(scratch / "litebd_handler.py")
    (scratch / CONFIG_FILE).write_text(manifest.to_yaml())
    (scratch / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements_of(manifest.packages)))
    write_notices(manifest, folder)
    (scratch / "tmp").mkdir()
    command = [
        *(sys.executable, "-m", "model_archiver.model_packaging", "--model-name", manifest.name),
        *("--version", manifest.version),
        *("--handler", handler.name, "--extra-files", folder.name, "--config-file", CONFIG_FILE),
        *("--requirements-file", "requirements.txt", "--export-path", ".", "--archive-format", "zip-store"),
    ]
    # The archiver deletes $TMPDIR/NAME, so it gets a TMPDIR of its own.
    result = subprocess.run(
        command, cwd=scratch, env=os.environ | {"TMPDIR": str(scratch / "tmp")}, capture_output=True, text=True
    )
    if result.returncode:
        raise LiteBDError(f"torch-model-archiver failed: {result.stderr.strip().splitlines()[-1]}")
    (scratch / archive.name).chmod(0o600)  # it holds the seed
    shutil.move(scratch / archive.name, archive)
