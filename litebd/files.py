"""Where the project's files are, and how they are written."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from litebd.errors import LiteBDError

PACKAGE = Path(__file__).parent
ASSETS = PACKAGE / "assets"
DEMO = ASSETS / "demo"


def serving_file(name: str) -> Path:
    """Such as `handlers` or `LICENSE`: inside an installed wheel, or at the top of a checkout."""
    return ASSETS / name if (ASSETS / name).exists() else PACKAGE.parent / name


def cache_folder() -> Path:
    """Where downloads and the lab's victims are kept: `$LITEBD_CACHE`, or `~/.cache/litebd`."""
    return Path(os.environ.get("LITEBD_CACHE") or Path.home() / ".cache" / "litebd")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial = Path(folder) / path.name
        yield partial
        partial.replace(path)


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
