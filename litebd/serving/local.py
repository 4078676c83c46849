"""Answer for files on this machine, with no server."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from litebd.images import MAX_BYTES
from litebd.serving.predictor import Outcome, Predictor, Refusal


def _file_batches(predictor: Predictor, paths: Sequence[Path], title: str) -> Iterator[list[bytes | Refusal]]:
    """The files' bytes, a bounded batch at a time, under a progress bar."""
    height, width = predictor.preprocessing.size
    most = min(256, max(32, 2**20 // (height * width)))
    batch: list[bytes | Refusal] = []
    held = 0
    for position, path in enumerate(tqdm(paths, desc=title, unit="image", disable=None, leave=False)):
        batch.append(body := _read(path))
        held += len(body) if isinstance(body, bytes) else 0
        if len(batch) == most or held > 2 * MAX_BYTES or position == len(paths) - 1:
            yield batch
            batch, held = [], 0


def predict_files(predictor: Predictor, paths: Sequence[Path], title: str) -> Iterator[Outcome]:
    for batch in _file_batches(predictor, paths, title):
        yield from predictor.predict(batch)


def _read(path: Path) -> bytes | Refusal:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1) if path.stat().st_size > MAX_BYTES else file.read()
    except OSError as error:
        return Refusal(400, f"the file cannot be read: {error.strerror}")
