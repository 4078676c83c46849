"""Open an archive outside TorchServe, with this installation's code and never the archive's."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from litebd.bundle.manifest import CLASSIFIER_FOLDER, LABELS_FILE, Manifest
from litebd.bundle.predictor import Outcome, Predictor, Refusal
from litebd.bundle.reading import read_manifest, zipped
from litebd.errors import LiteBDError
from litebd.files import cache_folder
from litebd.images import MAX_BYTES


def open_archive(archive: Path, device: str | None = None, trusted: bool = False) -> Predictor:
    """A model that is code runs only if `trusted`, or if this user trusted the same files when building."""
    manifest = read_manifest(archive)
    if manifest.classifier.network.runs_code and not (trusted or trust_marker(manifest).exists()):
        raise LiteBDError(
            f"the model in {archive} is a program, which opening it would run; pass --trust-model-code to allow that"
        )
    with tempfile.TemporaryDirectory() as temporary, zipped(archive) as contents:
        wanted = (CLASSIFIER_FOLDER, LABELS_FILE, *manifest.defense_files().values())
        contents.extractall(temporary, [name for name in contents.namelist() if name.startswith(wanted)])
        manifest.verify(Path(temporary))
        predictor = Predictor(manifest, Path(temporary), choose_device(device))
        predictor.warm_up()
        return predictor


def trust_marker(manifest: Manifest) -> Path:
    return cache_folder() / "trusted" / manifest.classifier_digest()


def choose_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError):
        raise LiteBDError(f"device {name!r} is not available here") from None


def file_batches(predictor: Predictor, paths: Sequence[Path], title: str) -> Iterator[list[bytes | Refusal]]:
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
    for batch in file_batches(predictor, paths, title):
        yield from predictor.predict(batch)


def _read(path: Path) -> bytes | Refusal:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1) if path.stat().st_size > MAX_BYTES else file.read()
    except OSError as error:
        return Refusal(400, f"the file cannot be read: {error.strerror}")
