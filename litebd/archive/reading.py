"""Look inside a `.mar` without loading its networks."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from litebd.archive.manifest import CONFIG_FILE, Manifest
from litebd.errors import LiteBDError


def read_manifest(archive: Path) -> Manifest:
    with zipped(archive) as contents:
        return Manifest.from_yaml(contents.read(CONFIG_FILE))


@contextmanager
def zipped(archive: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(archive) as contents:
            if CONFIG_FILE not in contents.namelist():
                raise LiteBDError(
                    f"litebd did not build {archive}; to defend its model, run `litebd archive --model` on it"
                )
            yield contents
    except (zipfile.BadZipFile, zlib.error) as error:
        raise LiteBDError(f"{archive} is damaged, or is not an archive: {error}") from None
