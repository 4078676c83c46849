"""Look inside a `.mar` without loading its networks."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from litebd.archive.manifest import CONFIG_FILE, Manifest
from litebd.errors import LiteBDError


def read_manifest(archive: Path) -> Manifest:
    with zipped(archive) as contents:
        if CONFIG_FILE not in contents.namelist():
            raise LiteBDError(
                f"litebd did not build {archive}; to defend its model, run `litebd archive --model` on it"
            )
        return Manifest.from_yaml(contents.read(CONFIG_FILE))


def is_defended(path: Path) -> bool:
    """Whether it is an archive that litebd built, whole or not. TorchServe's own may have a configuration too."""
    with suppress(Exception), zipfile.ZipFile(path) as contents:
        return contents.read(CONFIG_FILE).startswith(b"litebd:")
    return False


@contextmanager
def zipped(archive: Path) -> Iterator[zipfile.ZipFile]:
    """Every member is checked first, so that damage is named here and not by TorchServe."""
    with archive.open("rb") as file:
        try:
            contents = zipfile.ZipFile(file)
            if broken := contents.testzip():
                raise zipfile.BadZipFile(f"{broken!r} does not match its checksum")
        except Exception as error:  # a changed header can ask for any feature of the format
            raise LiteBDError(f"{archive} is damaged, or is not an archive: {error}") from None
        yield contents
