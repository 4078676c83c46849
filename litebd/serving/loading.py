"""`litebd.load`: an archive's answers from Python."""

import os
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from litebd.archive.opening import open_archive
from litebd.errors import LiteBDError
from litebd.serving.local import detailed, read_file
from litebd.serving.predictor import Body, Predictor

type Input = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image


class Fields(dict[str, Any]):
    """A JSON object whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in type(self).__annotations__:
            raise AttributeError(name)
        return self.get(name)


class Result(Fields):
    """One image's detailed response, with its evidence. A field that the response lacks is None."""

    label: str | None
    class_index: int | None
    probabilities: dict[str, float] | None
    labels: list[str] | None  # those that are on, for a multi-label model
    verdict: str | None
    defense: Fields | None
    evidence: float | None
    code: int | None  # these three are set where there is no answer
    type: str | None
    message: str | None


class DefendedModel:
    """An open archive. Threads may share it. Pickled, it carries the archive, so the other side needs no file."""

    def __init__(self, archive: Path, trusted: bool, device: str | None) -> None:
        self._file = archive.open("rb")  # these bytes stay ours when a build replaces the archive
        weakref.finalize(self, self._file.close)
        self._stamp = _stamp(os.fstat(self._file.fileno()))
        self._predictor = Predictor(open_archive(archive, device, trusted))
        if _stamp(archive.stat()) != self._stamp:
            raise LiteBDError(f"{archive} changed while it was being opened; load it again")
        self._device, self._id, self._lock = device, uuid.uuid4(), threading.Lock()
        self.labels = self._predictor.labels

    def predict(self, images: Iterable[Input]) -> list[Result]:
        """A result for each path, file's bytes or PIL image. One that gets no answer does not harm the others."""
        if isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
            raise LiteBDError("predict takes a list of images; for one, write predict([image])[0]")
        settings = self._predictor.manifest.settings
        with self._lock:
            outcomes = self._predictor.stream(map(_body, images))
            results = [Result(detailed(outcome, settings, self.labels).body) for outcome in outcomes]
        for result in results:
            if result.defense:
                result["defense"] = Fields(result.defense)
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            self._file.seek(0)
            content = self._file.read()
        if _stamp(os.fstat(self._file.fileno())) != self._stamp:
            raise LiteBDError(f"{self._file.name} has been overwritten since it was opened; load it again")
        return _received, (self._id, content, self._device)


def load(archive: str | os.PathLike[str], trust_model_code: bool = False, device: str | None = None) -> DefendedModel:
    """Open a `.mar` with this installation's code. `device` is a GPU if there is one, unless given."""
    return DefendedModel(Path(archive).expanduser(), trust_model_code, device)


_last_received: dict[uuid.UUID, DefendedModel] = {}  # a pool sends the same one with every task


def _received(identity: uuid.UUID, content: bytes, device: str | None) -> DefendedModel:
    if (model := _last_received.get(identity)) is None:
        with tempfile.NamedTemporaryFile(suffix=".mar") as copy:
            copy.write(content)
            copy.flush()
            model = DefendedModel(Path(copy.name), True, device)  # the sender has chosen to trust it
        _last_received.clear()
        _last_received[identity] = model
    return model


def _body(image: Input) -> Body:
    if isinstance(image, str | os.PathLike):
        return read_file(Path(image).expanduser())
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return image
    raise LiteBDError(
        f"an image is a path, a file's bytes or a PIL image, not {type(image).__name__}; "
        "for an array, use PIL.Image.fromarray"
    )


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
