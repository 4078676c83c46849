"""Decide whether a build may replace the archive that is already there, and keep that one."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from litebd.archive.manifest import Manifest
from litebd.archive.reading import is_defended, read_manifest
from litebd.archive.revising import Revision
from litebd.archive.settings import Settings
from litebd.errors import LiteBDError
from litebd.files import atomic, is_sealed, locked, refuse_to_replace, remove_abandoned

_CHOSEN = sorted({*Settings.model_fields} - {"seed", "outputs"})


@dataclass
class Destination:
    """Where an archive goes. `existing` is what was there when the build began."""

    archive: Path
    revision: Revision | None
    calibrating: bool
    force: bool
    note: Callable[[str], None]
    existing: Manifest | None = field(init=False)

    def __post_init__(self) -> None:
        self.existing = self._read()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields where to write the archive. Its folder is scratch space, which the next build removes at worst."""
        remove_abandoned(self.archive.parent)
        with atomic(self.archive, self._replacing) as partial:
            yield partial

    def check(self, new: Manifest) -> None:
        """Raises if the server would get an older or a less protected archive than it has."""
        if not (old := self.existing) or self.force:
            return
        if _order_of(old.version) > _order_of(new.version):
            raise refuse_to_replace(self.archive, f"is version {old.version}, which is newer than {new.version}")
        if not old.calibration or (self.revision and self.revision.earlier == old):
            return
        if new.classifier_digest() != old.classifier_digest():
            advice = f"for new weights with its settings, pass --like {self.archive} --calibrate DIR"
            raise refuse_to_replace(self.archive, f"holds a calibration of another model ({advice})")
        if not self.calibrating and new.calibration != old.calibration:
            raise refuse_to_replace(self.archive, "holds a calibration, which this build would lose")

    @contextmanager
    def _replacing(self, partial: Path) -> Iterator[None]:
        """Builds take turns here, and each looks again at what it would replace."""
        with locked(self.archive.parent):
            new, began_with, self.existing = read_manifest(partial), self.existing, self._read()
            if old := self.existing:
                if old != began_with and (old.calibration or self.revision) and not self.force:
                    raise refuse_to_replace(self.archive, "was built anew while this build ran")
                self.check(new)
                self._keep(old, new)
            yield

    def _keep(self, old: Manifest, new: Manifest) -> None:
        if old == new.model_copy(update={"settings": new.settings.model_copy(update={"seed": old.settings.seed})}):
            return
        kept, config = self._next_kept(), self.archive.with_suffix(".config.properties")
        with atomic(kept) as partial:
            shutil.copy2(self.archive, partial)
        if config.is_file() and not is_sealed(config):  # `litebd serve` looks for edits beside the archive
            text = config.read_bytes().replace(self.archive.name.encode(), kept.name.encode())
            kept.with_suffix(".config.properties").write_bytes(text)
        self.note(f"kept the previous archive, version {old.version}, as {kept}")
        unset = Settings().model_dump()
        reset = [key for key in _CHOSEN if getattr(old.settings, key) != getattr(new.settings, key) == unset[key]]
        if reset and not self.revision:
            self.note(f"{', '.join(reset)} went back to the default; --like {kept} keeps its settings")

    def _next_kept(self) -> Path:
        """In a folder of its own, since a server may be told to load every archive in the store."""
        folder, name = self.archive.with_name("previous"), self.archive.stem
        found = (re.fullmatch(rf"{re.escape(name)}-(\d+)", path.stem) for path in folder.glob("*.mar"))
        return folder / f"{name}-{max((int(each[1]) for each in found if each), default=0) + 1}.mar"

    def _read(self) -> Manifest | None:
        """Without `force`, raises unless the path is free, or holds an archive that this release can read."""
        if not self.archive.exists():
            return None
        try:
            return read_manifest(self.archive)
        except LiteBDError as error:
            if self.force:
                return None
            foreign = not is_defended(self.archive)
            reason = "exists, and litebd did not build it" if foreign else f"exists and cannot be read ({error})"
            raise refuse_to_replace(self.archive, reason) from None


def _order_of(version: str) -> list[int]:
    """By its numbers, so that 1.10 follows 1.9, and 1 equals 1.0."""
    numbers = list(map(int, re.findall(r"\d+", version)))
    while numbers and not numbers[-1]:
        numbers.pop()
    return numbers
