"""A record of each purified request, within a size cap."""

import fcntl
import json
import logging
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

from litebd.images import encode_png
from litebd.serving.predictor import Prediction
from litebd.serving.responses import details

logger = logging.getLogger(__name__)


class AuditLog:
    """Writes to `litebd-current/`, which becomes `litebd-previous/` at half the cap. Workers may share the folder."""

    def __init__(self, folder: Path, megabytes: float, labels: list[str]) -> None:
        self._folder = folder
        self._limit = megabytes * 1e6 / 2 - 16  # the rest is for the file that counts
        self._labels = labels
        self._failing = False

    def record(self, prediction: Prediction, request_id: str) -> None:
        """Never raises for a full or unwritable disk."""
        name = f"{uuid.uuid4().hex}.png"
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "request_id": request_id,
            "image": name,
            "label": self._labels[prediction.index],
            **details(prediction, self._labels),
        }
        try:
            self._append(name, encode_png(prediction.original_pixels), f"{json.dumps(entry)}\n".encode())
            self._failing = False
        except OSError as error:
            if not self._failing:
                logger.error("litebd: the audit log cannot be written: %s", error)
            self._failing = True

    def _append(self, name: str, image: bytes, line: bytes) -> None:
        size = len(image) + len(line)
        if size > self._limit:
            raise OSError("one entry is over half of audit_megabytes")
        current, previous = self._folder / "litebd-current", self._folder / "litebd-previous"
        current.mkdir(parents=True, exist_ok=True)
        with (self._folder / ".litebd-size").open("a+b") as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            counter.seek(0)
            used = int.from_bytes(counter.read())
            if used + size > self._limit:
                shutil.rmtree(previous, ignore_errors=True)
                current.rename(previous)
                current.mkdir()
                used = 0
            counter.truncate(0)
            counter.write((used + size).to_bytes(8))
            counter.flush()
            (current / name).write_bytes(image)
            with (current / "requests.jsonl").open("ab") as log:
                log.write(line)
