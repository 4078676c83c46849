"""Answer for files on this machine, with no server."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from litebd.images import MAX_BYTES
from litebd.progress import progress
from litebd.serving.predictor import Outcome, Predictor, Refusal


def predict_files(predictor: Predictor, paths: Sequence[Path], title: str) -> Iterator[Outcome]:
    return predictor.stream(map(_read, progress(paths, title)))


def _read(path: Path) -> bytes | Refusal:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1) if path.stat().st_size > MAX_BYTES else file.read()
    except OSError as error:
        return Refusal(400, f"the file cannot be read: {error.strerror}")
