"""A record of each purified request, within a size cap."""

import fcntl
import json
import logging
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from litebd.images import encode_png
from litebd.serving.predictor import Prediction
from litebd.serving.responses import details, names_on

CURRENT, PREVIOUS, LINES = "litebd-current", "litebd-previous", "requests.jsonl"
logger = logging.getLogger(__name__)


class AuditLog:
    """Writes to `litebd-current/`, which becomes `litebd-previous/` at half the cap. Workers may share the folder."""

    def __init__(self, folder: Path, megabytes: float, labels: list[str]) -> None:
        self._folder = folder
        self._limit = megabytes * 1e6 / 2 - 16  # the rest is for the file that counts
        self._labels = labels
        self._failing = False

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
        try:
            self._append(name, encode_png(prediction.original_pixels, "audit"), f"{json.dumps(entry)}\n".encode())
            self._failing = False
        except OSError as error:
            if not self._failing:
                logger.error("litebd: the audit log cannot be written: %s", error)
            self._failing = True

    def _append(self, name: str, image: bytes, line: bytes) -> None:
        size = len(image) + len(line)
        if size > self._limit:
            raise OSError("one entry is over half of audit_megabytes")
        current, previous = self._folder / CURRENT, self._folder / PREVIOUS
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with _private(self._folder / ".litebd-size", "a+b") as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            counter.seek(0)
            used = int.from_bytes(counter.read())
            if used + size > self._limit:
                if current.exists():
                    shutil.rmtree(previous, ignore_errors=True)
                    current.rename(previous)
                used = 0
                _set(counter, used)
            current.mkdir(0o700, exist_ok=True)
            for folder in (current, previous):  # an earlier release left them open to all
                with suppress(OSError):
                    folder.chmod(0o700)
            with _private(current / LINES, "ab") as log:
                length = log.seek(0, os.SEEK_END)
                try:
                    with _private(current / name, "wb") as file:
                        _write(file, image)
                    _write(log, line)
                    _set(counter, used + size)
                except OSError:
                    (current / name).unlink(missing_ok=True)
                    with suppress(OSError):
                        log.truncate(length)
                    raise


def _private(path: Path, mode: str) -> IO[bytes]:
    return open(path, mode, buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def _write(file: IO[bytes], content: bytes) -> None:
    if file.write(content) < len(content):
        raise OSError("the disk is full")


def _set(counter: IO[bytes], used: int) -> None:
    counter.truncate(0)
    _write(counter, used.to_bytes(8))
