"""`litebd predict`."""

import io
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli.arguments import Commands, add_archive, add_force, add_model_options
from litebd.errors import LiteBDError
from litebd.files import atomic, refuse_to_replace, sha256
from litebd.progress import Progress, note

if TYPE_CHECKING:
    from litebd.archive.contents import Contents
    from litebd.serving.sweep import Sweep

SHEET_LIMIT = 48


def register(commands: Commands) -> None:
    parser = commands.add_parser("predict", help="print the server's answers for files and folders, without a server")
    add_archive(parser)
    add = parser.add_argument
    add("paths", type=Path, nargs="*", metavar="PATH")
    add("--list", type=Path, metavar="FILE", help="also read these paths, one a line; - is standard input")
    add("--flagged", action="store_true", help="give lines only for images that appear to hold a trigger")
    add("--output", type=Path, metavar="FILE", help="write the lines here, so that the sweep can be resumed")
    add("--resume", action="store_true", help="answer only the files that the sweep into --output has not")
    add("--save", type=Path, metavar="DIR", help="write the returned image for each line as a PNG")
    add("--sheet", type=Path, metavar="FILE.png", help=f"draw up to {SHEET_LIMIT} images before and after")
    add_force(parser)
    add_model_options(parser)
    parser.set_defaults(run=_predict)


def _predict(arguments: Namespace) -> int:
    from litebd.archive.opening import open_archive
    from litebd.images import mark_of
    from litebd.serving.sweep import Status, Sweep

    _check_arguments(arguments)

    def was_saved(path: Path) -> bool:
        """By the run that this one resumes, inside the store."""
        saved = arguments.resume and arguments.save and _absolute(path).is_relative_to(_absolute(arguments.save))
        return bool(saved and mark_of(path) == "returned")

    contents = open_archive(arguments.archive, arguments.device, arguments.trust_model_code)
    with Sweep(arguments.output) as sweep:
        sweep.find(chain(arguments.paths, _listed(arguments.list) if arguments.list else ()), was_saved)
        sweep.skipped.report()
        if not sweep.counts():
            raise LiteBDError(f"{' '.join(map(str, arguments.paths)) or arguments.list} holds no images")
        copies = _Copies(sweep, arguments.save) if arguments.save else None
        _check_outputs(map(copies.place_of, sweep.paths()) if copies else (), "returned", sweep, arguments.force)
        _check_outputs([arguments.sheet] if arguments.sheet else (), "sheet", sweep, arguments.force)
        if arguments.output:
            sweep.begin(f"{sha256(arguments.archive)} {arguments.flagged} {bool(copies)}", arguments.resume)
        earlier = sweep.counts()
        with Progress("predicting", earlier.pop(None, 0)) as done:
            _answer(arguments, contents, sweep, copies, done)
        counts = sweep.counts()
    resumed = f" ({earlier.total():,} of these files were done before)" if earlier else ""
    note(
        f"answered {counts[Status.UNCHANGED] + counts[Status.FLAGGED]:,}, flagged {counts[Status.FLAGGED]:,}, "
        f"skipped {sweep.skipped.counts.total():,}, could not read or answer {counts[Status.FAILED]:,}{resumed}"
    )
    return int(counts[Status.FAILED] > 0)


def _check_arguments(arguments: Namespace) -> None:
    from litebd.images.decoding import starts_as_image

    if not (arguments.paths or arguments.list):
        raise LiteBDError("name the images' files or folders, or pass --list FILE")
    for path in arguments.paths:
        if not path.exists():
            raise LiteBDError(f"{path} does not exist")
    if not (output := arguments.output):
        if arguments.resume:
            raise LiteBDError("--resume needs the --output FILE of the sweep")
        return
    if output.exists():
        read = [path for path in (arguments.archive, arguments.list) if path and path.exists()]
        if not output.is_file() or starts_as_image(output) or any(map(output.samefile, read)):
            raise LiteBDError(f"{output} is an input, or is not a plain file; choose another --output")
        if not (arguments.resume or arguments.force):
            raise LiteBDError(f"{output} exists; pass --resume to go on with it, or --force to replace it")
    output.parent.mkdir(parents=True, exist_ok=True)


def _listed(file: Path) -> Iterator[Path]:
    source = sys.stdin.buffer if str(file) == "-" else file.open("rb")
    with io.TextIOWrapper(source, "utf-8-sig", "surrogateescape") as lines:
        for line in lines:
            if "\0" in line:
                raise LiteBDError(f"--list {file} must be UTF-8 text, with one path a line")
            if line.strip():
                yield Path(line.removesuffix("\n"))


def _answer(arguments: Namespace, contents: Contents, sweep: Sweep, copies: _Copies | None, done: Progress) -> None:
    from tqdm import tqdm

    from litebd.evaluation.sheet import Examples, draw_sheet
    from litebd.images import encode_png
    from litebd.serving.local import answer_files, detailed
    from litebd.serving.predictor import Predictor, Refusal
    from litebd.serving.sweep import Status

    settings, examples = contents.manifest.settings, Examples(SHEET_LIMIT)
    if settings.action == "monitor":  # it hides the verdict from clients, not from the operator
        settings = settings.model_copy(update={"action": "purify"})
    for path, outcome in answer_files(Predictor(contents), sweep.paths(pending=True)):
        status = (
            Status.FAILED if isinstance(outcome, Refusal) else (Status.UNCHANGED, Status.FLAGGED)[outcome.stage > 0]
        )
        line = None
        if status == Status.FLAGGED or not arguments.flagged:
            response = detailed(outcome, settings, contents.labels)
            line = json.dumps({"file": str(path), **response.body})
            if copies and response.pixels is not None:
                _write(copies.place_of(path), encode_png(response.pixels, "returned"))
            if arguments.sheet and not isinstance(outcome, Refusal):
                examples.add(path.name, outcome, contents.labels)
        elif isinstance(outcome, Refusal):
            note(f"{str(path)!r}: {outcome.message}")
        if line and not arguments.output:
            tqdm.write(line)
        sweep.record(path, status, line)
        done.advance()
    if examples.kept:
        _write(arguments.sheet, encode_png(draw_sheet(examples.kept), "sheet"))


def _write(path: Path, data: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def _check_outputs(outputs: Iterable[Path], mark: str, sweep: Sweep, force: bool) -> None:
    from litebd.images import mark_of

    for path in filter(Path.exists, outputs):
        if sweep.reads(path):
            raise LiteBDError(f"that would overwrite {path}, one of the images being read; choose another name")
        if not force and mark_of(path) != mark:
            raise refuse_to_replace(path, "exists, and `litebd predict` did not write it")


class _Copies:
    """Mirrors the inputs' folders; `a.jpg` becomes `a.jpg.png`, so that it cannot collide with `a.png`."""

    def __init__(self, sweep: Sweep, folder: Path) -> None:
        parents = (str(_absolute(path).parent) for path in sweep.paths())
        self._root, self._folder = reduce(lambda *pair: os.path.commonpath(pair), parents), folder
        for path in sweep.paths():
            if path.suffix != ".png" and Path(f"{path}.png") in sweep:
                raise LiteBDError(f"--save would give {path} and {path}.png one name; rename one")

    def place_of(self, path: Path) -> Path:
        return self._folder / f"{_absolute(path).relative_to(self._root)}{'' if path.suffix == '.png' else '.png'}"


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
