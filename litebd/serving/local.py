"""Answer for files on this machine, with no server."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, tee
from pathlib import Path

from litebd.archive.inputs import is_model_input
from litebd.archive.settings import Settings
from litebd.images import MAX_BYTES
from litebd.serving.predictor import Outcome, Predictor, Refusal
from litebd.serving.responses import Response, details, respond


def answer_files(predictor: Predictor, paths: Iterable[Path]) -> Iterator[tuple[Path, Outcome]]:
    """Any number of them. An image that litebd saved as the classifier's input is not cropped again."""
    for are_inputs, alike in groupby(paths, is_model_input):
        predictor.contents.takes_inputs = are_inputs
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
