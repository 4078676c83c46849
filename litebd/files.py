"""Where the project's files are, and how they are written."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from litebd.errors import LiteBDError

PACKAGE = Path(__file__).parent
ASSETS = PACKAGE / "assets"
DEMO = ASSETS / "demo"
_PARTIAL = ".partial-"


def serving_file(name: str) -> Path:
    """Such as `handlers` or `LICENSE`: inside an installed wheel, or at the top of a checkout."""
    return ASSETS / name if (ASSETS / name).exists() else PACKAGE.parent / name


def cache_folder() -> Path:
    """Where downloads and the lab's victims are kept: `$LITEBD_CACHE`, or `~/.cache/litebd`."""
    return Path(os.environ.get("LITEBD_CACHE") or Path.home() / ".cache" / "litebd")


@contextmanager
def atomic(path: Path, around: Callable[[Path], AbstractContextManager[object]] = nullcontext) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` only if the block succeeds, and within `around` of that path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=_PARTIAL) as folder, ExitStack() as held:
            with suppress(FileNotFoundError):
                held.enter_context(locked(Path(folder)))
            if Path(folder).exists():  # or else `remove_abandoned` came just before the lock
                yield (partial := Path(folder) / path.name)
                with around(partial):
                    partial.replace(path)
                return


def remove_abandoned(parent: Path) -> None:
    """Delete what killed processes left of `atomic`. A living one holds its folder's lock."""
    for folder in parent.glob(f"{_PARTIAL}*/"):
        with suppress(OSError), locked(folder, fcntl.LOCK_NB):
            shutil.rmtree(folder)


@contextmanager
def locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


def refuse_to_replace(path: Path, reason: str) -> LiteBDError:
    return LiteBDError(f"{path} {reason}; choose another name, or pass --force to replace it")


def seal(path: Path) -> None:
    """End a file of settings with a comment by which `is_sealed` knows that nobody has edited it."""
    with path.open("ab") as file:
        file.write(_seal_for(path.read_bytes()))


def is_sealed(path: Path) -> bool:
    text = path.read_bytes()
    return text.endswith(_seal_for(text[: -len(_seal_for(b""))]))


def _seal_for(text: bytes) -> bytes:
    return f"# litebd rewrites this file until you edit it: {hashlib.sha256(text).hexdigest()[:16]}\n".encode()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
