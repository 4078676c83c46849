"""The files of one `litebd predict`, and which are done. The lists are on disk, so memory does not grow with them."""

import os
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from enum import StrEnum
from pathlib import Path
from typing import IO, Self

from litebd.errors import LiteBDError
from litebd.images.folders import Skipped, walk
from litebd.progress import Progress

SAVE_SECONDS = 1.0  # the most work that an interruption loses
_TABLES = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA temp_store = FILE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS saved (about TEXT, size INTEGER, checksum INTEGER, finished INTEGER);
CREATE TABLE IF NOT EXISTS done (key BLOB PRIMARY KEY, status TEXT) WITHOUT ROWID;
CREATE TEMP TABLE found (place, parts, key UNIQUE, inode, PRIMARY KEY (place, parts)) WITHOUT ROWID;
CREATE INDEX temp.inodes ON found (inode);
COMMIT;
"""


class Status(StrEnum):
    UNCHANGED = "unchanged"
    FLAGGED = "flagged"
    FAILED = "failed"


class Sweep:
    """With an `output`, it keeps a ledger beside that, by which a later sweep goes on from where this one stopped.

    The ledger takes a file as done only with the length of the output that holds its line. Whatever lies beyond
    that length is cut off on resuming, so each file has exactly one line however the sweep was stopped.
    """

    def __init__(self, output: Path | None = None) -> None:
        self.skipped, self._output = Skipped(), output
        self._file: IO[bytes] | None = None
        self._checksum, self._saved_at, self._about = 0, 0.0, ""

    def __enter__(self) -> Self:
        with ExitStack() as opened:
            try:
                self._ledger = opened.enter_context(
                    closing(sqlite3.connect(ledger_of(self._output) if self._output else "", timeout=0))
                )
                self._ledger.executescript(_TABLES)
            except sqlite3.Error as error:
                busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
                raise self._failure("another sweep is writing to it" if busy else error) from None
            self._opened = opened.pop_all()
        return self

    def __exit__(self, _: object, error: object, __: object) -> None:
        with self._opened:
            if error is None:
                self._save(finished=True)
        if isinstance(error, sqlite3.Error):
            raise self._failure(error) from None

    def find(self, paths: Iterable[Path], is_output: Callable[[Path], bool]) -> None:
        """Each file is taken once. They keep the order given, and are sorted within a folder."""
        own = {_key(self._output) + end for end in (b"", b".ledger", b".ledger-journal")} if self._output else set()
        with Progress("listing", unit="file") as listed:
            for place, root in enumerate(paths):
                for path, why in walk(root):
                    listed.advance()
                    if (key := _key(path)) in own or is_output(path):
                        continue
                    if why:
                        self.skipped.add(path, why)
                    else:
                        row = place, os.fsencode(path).replace(b"/", b"\0"), key, _inode(path)
                        self._ledger.execute("INSERT OR IGNORE INTO found VALUES (?, ?, ?, ?)", row)

    def paths(self, pending: bool = False) -> Iterator[Path]:
        query = f"SELECT parts FROM found {'WHERE key NOT IN (SELECT key FROM done)' * pending} ORDER BY place, parts"
        return (Path(os.fsdecode(parts.replace(b"\0", b"/"))) for (parts,) in self._ledger.execute(query))

    def __contains__(self, path: Path) -> bool:
        return bool(self._ledger.execute("SELECT 1 FROM found WHERE key = ?", [_key(path)]).fetchone())

    def reads(self, path: Path) -> bool:
        """Whether that file is among those found, by any name."""
        return bool(self._ledger.execute("SELECT 1 FROM found WHERE inode = ?", [_inode(path)]).fetchone())

    def counts(self) -> Counter[Status | None]:
        """Of the files found, with earlier runs' answers. None stands for those still to do."""
        rows = self._ledger.execute("SELECT status, COUNT(*) FROM found LEFT JOIN done USING (key) GROUP BY status")
        return Counter({status and Status(status): count for status, count in rows})

    def begin(self, about: str, resume: bool) -> None:
        """Open the output. `about` stands for all that its lines depend on."""
        if not self._output:
            return
        resume &= self._output.exists()
        self._about, self._file = about, self._opened.enter_context(self._output.open("r+b" if resume else "wb"))
        if resume and (saved := self._ledger.execute("SELECT * FROM saved").fetchone()):
            self._cut_back(self._file, *saved)
        elif resume and self._file.read(1):
            raise self._cannot_resume(f"its ledger, {ledger_of(self._output).name}, is gone")
        else:
            self._ledger.execute("DELETE FROM done")
        self._save()

    def record(self, path: Path, status: Status, line: str | None) -> None:
        if line and self._file:
            self._file.write(data := f"{line}\n".encode())
            self._checksum = zlib.crc32(data, self._checksum)
        self._ledger.execute("INSERT INTO done VALUES (?, ?)", (_key(path), status))
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self._save()

    def _cut_back(self, file: IO[bytes], about: str, size: int, checksum: int, finished: bool) -> None:
        if about != self._about:
            raise self._cannot_resume("it was begun with another archive, or another choice of --flagged or --save")
        while block := file.read(min(2**20, size - file.tell())):
            self._checksum = zlib.crc32(block, self._checksum)
        if (file.tell(), self._checksum) != (size, checksum) or (finished and file.read(1)):
            raise self._cannot_resume("it has been edited")
        file.truncate(file.seek(size))

    def _save(self, finished: bool = False) -> None:
        if self._file:
            self._file.flush()
            os.fsync(self._file)
            self._ledger.execute("DELETE FROM saved")
            row = self._about, self._file.tell(), self._checksum, finished
            self._ledger.execute("INSERT INTO saved VALUES (?, ?, ?, ?)", row)
        self._ledger.commit()
        self._saved_at = time.monotonic()

    def _cannot_resume(self, why: str) -> LiteBDError:
        return LiteBDError(f"{self._output} cannot be resumed: {why}; pass --force in place of --resume to start again")

    def _failure(self, why: object) -> LiteBDError:
        return LiteBDError(f"{ledger_of(self._output) if self._output else 'the list of files'} cannot be kept: {why}")


def ledger_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.ledger")


def _key(path: Path) -> bytes:
    """The same from any working folder."""
    return os.fsencode(os.path.normpath(path.absolute()))


def _inode(path: Path) -> str | None:
    with suppress(OSError):
        status = path.stat()
        return f"{status.st_dev}:{status.st_ino}"
    return None
