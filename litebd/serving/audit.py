"""A record of each purified request, within a size cap."""

import json
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import batched, chain, zip_longest
from pathlib import Path
from typing import IO

from litebd.images import encode_png
from litebd.serving.predictor import Prediction
from litebd.serving.private import PrivateFolder, open_private, save, write_whole
from litebd.serving.responses import details, names_on

CURRENT, PREVIOUS, KEPT, LINES = "litebd-current", "litebd-previous", "litebd-kept", "requests.jsonl"
_SHARING = 12  # labels share the kept folder at a time; spread over a thousand, none would keep enough to replay
_HALF_LIFE = timedelta(days=90)  # of an entry's claim to be kept, so that an old attack gives way to a new one


class AuditLog:
    """Writes to `litebd-current/`, which becomes `litebd-previous/` at a third of the cap.

    Of what that pushes out, each label's strongest entries move to `litebd-kept/`, so that a flood of false alarms
    cannot flush an attack. Workers may share the folder.
    """

    def __init__(self, folder: Path, megabytes: float, labels: list[str]) -> None:
        self.folder = PrivateFolder(folder, "the audit log", ".litebd-size")
        self._limit = megabytes * 1e6 / 3 - 16  # the rest is for the file that counts
        self._labels = labels

    def record(self, prediction: Prediction, source: Mapping[str, str | None]) -> None:
        """`source` says whose request it was, and to which model. Never raises for a full or unwritable disk."""
        name = f"{uuid.uuid4().hex}.png"
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            **source,
            "image": name,
            "label": self._labels[prediction.index],
            **({"labels": names_on(prediction.ranking, self._labels)} if prediction.multi_label else {}),
            **details(prediction, self._labels),
            "evidence": round(prediction.evidence, 4),
        }
        with self.folder.tolerating():
            self._append(name, encode_png(prediction.original_pixels, "audit"), f"{json.dumps(entry)}\n".encode())

    def _append(self, name: str, image: bytes, line: bytes) -> None:
        size = len(image) + len(line)
        if size > self._limit:
            raise OSError("one entry is over a third of audit_megabytes")
        current, previous = self.folder.path / CURRENT, self.folder.path / PREVIOUS
        with self.folder.locked() as counter:
            counter.seek(0)
            used = int.from_bytes(counter.read())
            if used + size > self._limit:
                if current.exists():
                    _keep_strongest(previous, self.folder.path / KEPT, 2 * self._limit - max(used, self._limit))
                    shutil.rmtree(previous, ignore_errors=True)
                    current.rename(previous)
                used = 0
                _set(counter, used)
            current.mkdir(0o700, exist_ok=True)
            for folder in (current, previous):  # an earlier release left them open to all
                with suppress(OSError):
                    folder.chmod(0o700)
            with open_private(current / LINES, "ab") as log:
                length = log.seek(0, os.SEEK_END)
                try:
                    with open_private(current / name, "wb") as file:
                        write_whole(file, image)
                    write_whole(log, line)
                    _set(counter, used + size)
                except OSError:
                    (current / name).unlink(missing_ok=True)
                    with suppress(OSError):
                        log.truncate(length)
                    raise


def _set(counter: IO[bytes], used: int) -> None:
    counter.truncate(0)
    write_whole(counter, used.to_bytes(8))


@dataclass(frozen=True)
class _Stored:
    line: bytes
    image: Path
    size: int
    label: str
    strength: float


def _keep_strongest(leaving: Path, kept: Path, room: float) -> None:
    """The labels take turns, each with its strongest entry, until `room` bytes are used."""
    by_label = defaultdict(list)
    for entry in sorted((*_stored(leaving), *_stored(kept)), key=lambda entry: -entry.strength):
        by_label[entry.label].append(entry)
    queues = sorted(by_label.values(), key=lambda queue: -sum(entry.strength for entry in queue))
    turns = (turn for some in batched(queues, _SHARING, strict=False) for turn in zip_longest(*some))
    chosen = [entry for entry in chain.from_iterable(turns) if entry and (room := room - entry.size) >= 0]
    if not (chosen or kept.exists()):
        return
    kept.mkdir(0o700, exist_ok=True)
    for folder in (leaving, kept):  # first, so that a full disk has room for the lines
        for image in {*folder.glob("*.png")} - {entry.image for entry in chosen}:
            image.unlink()
    save(kept / LINES, b"".join(entry.line for entry in chosen))
    for entry in chosen:
        entry.image.rename(kept / entry.image.name)


def _stored(folder: Path) -> Iterator[_Stored]:
    now, log = datetime.now(UTC), folder / LINES
    for line in log.read_bytes().splitlines() if log.is_file() else ():
        with suppress(ValueError, KeyError, TypeError, OSError):  # a cut line, or a deleted image
            entry = json.loads(line)
            image, age = folder / Path(entry["image"]).name, now - datetime.fromisoformat(entry["time"])
            label = [*entry.get("turned_off", ()), *entry.get("turned_on", ()), entry["original_label"]][0]
            strength = (entry.get("evidence") or 1) * 0.5 ** max(0, age / _HALF_LIFE)
            yield _Stored(line + b"\n", image, len(line) + 1 + image.stat().st_size, label, strength)
