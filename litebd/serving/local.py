"""Answer for files on this machine, with no server."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, tee
from pathlib import Path

from litebd.archive.contents import Contents
from litebd.archive.inputs import is_model_input
from litebd.archive.settings import Settings
from litebd.images import MAX_BYTES
from litebd.progress import progress
from litebd.serving.predictor import Outcome, Predictor, Refusal
from litebd.serving.responses import Response, details, respond


def predict_files(predictor: Predictor, paths: Sequence[Path], title: str) -> Iterator[Outcome]:
    return predictor.stream(map(read_file, progress(paths, title)))


def answer_files(contents: Contents, paths: Iterable[Path]) -> Iterator[tuple[Path, Outcome]]:
    """Any number of them. An image that litebd saved as the classifier's input is not cropped again."""
    predictor = Predictor(contents)
    for are_inputs, alike in groupby(paths, is_model_input):
        contents.takes_inputs = are_inputs
        named, read = tee(alike)
        yield from zip(named, predictor.stream(map(read_file, read)), strict=True)


def read_file(path: Path) -> bytes | Refusal:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1) if path.stat().st_size > MAX_BYTES else file.read()
    except OSError as error:
        cause = "it is a folder that cannot be listed" if path.is_dir() else error.strerror
        return Refusal(400, f"the file cannot be read: {cause}")


def detailed(outcome: Outcome, settings: Settings, labels: list[str]) -> Response:
    """The detailed response, and what only the operator may see: the evidence, and why an image was rejected."""
    response = respond(outcome, settings.model_copy(update={"response": "detailed"}), labels)
    if isinstance(outcome, Refusal):
        return response
    rejected = {} if response.status == 200 else {"defense": details(outcome, labels)}
    return replace(response, body=response.body | rejected | {"evidence": round(outcome.evidence, 4)})
