"""Folders of clients' images: only the server's user can read them, workers share them, and they fail no request."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

logger = logging.getLogger(__name__)


class PrivateFolder:
    """`title` names it in the log, which tells once of each spell of failures. `failure` tells of the present one."""

    def __init__(self, path: Path, title: str, lock: str) -> None:
        self.path, self._title, self._lock = path, title, lock
        self.failure: str | None = None

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        """A full or unwritable disk ends the block, and raises nothing."""
        try:
            yield
            self.failure = None
        except OSError as error:
            known, self.failure = self.failure, f"{self._title} cannot be written: {error}"
            if not known:
                logger.error("litebd: %s", self.failure)

    @contextmanager
    def locked(self) -> Iterator[IO[bytes]]:
        """Yields the lock's own file."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        with open_private(self.path / self._lock, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file


def open_private(path: Path, mode: str) -> IO[bytes]:
    return open(path, mode, buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_whole(file: IO[bytes], content: bytes) -> None:
    if file.write(content) < len(content):
        raise OSError("the disk is full")


def save(path: Path, content: bytes) -> None:
    """A reader sees all of it or none. The caller holds the folder's lock."""
    partial = path.with_name(".litebd-partial")
    try:
        with open_private(partial, "wb") as file:
            write_whole(file, content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
