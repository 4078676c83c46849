"""`litebd predict`."""

import json
import os
from argparse import Namespace
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from litebd.cli.arguments import Commands, add_archive, add_force, add_model_options
from litebd.errors import LiteBDError
from litebd.files import atomic, refuse_to_replace

SHEET_LIMIT = 48


def register(commands: Commands) -> None:
    parser = commands.add_parser("predict", help="print the server's answers for files and folders, without a server")
    add_archive(parser)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write each returned image as a PNG")
    parser.add_argument(
        "--sheet", type=Path, metavar="FILE.png", help=f"draw up to {SHEET_LIMIT} images before and after"
    )
    add_force(parser)
    add_model_options(parser)
    parser.set_defaults(run=_predict)


def _predict(arguments: Namespace) -> int:
    from tqdm import tqdm

    from litebd.archive.opening import open_archive
    from litebd.evaluation.sheet import Examples, draw_sheet
    from litebd.images import encode_png, find_images
    from litebd.serving.local import predict_files
    from litebd.serving.predictor import Prediction, Predictor
    from litebd.serving.responses import respond

    paths = find_images(arguments.paths)
    copies = _destinations(paths, arguments.save) if arguments.save else {}
    _check_outputs(copies.values(), "returned", paths, arguments.force)
    _check_outputs([arguments.sheet] if arguments.sheet else [], "sheet", paths, arguments.force)
    contents = open_archive(arguments.archive, arguments.device, arguments.trust_model_code)
    predictor = Predictor(contents)
    # `monitor` hides the verdict from clients, not from the operator.
    action = "reject" if contents.manifest.settings.action == "reject" else "purify"
    settings = contents.manifest.settings.model_copy(update={"response": "detailed", "action": action})
    examples, failed = Examples(SHEET_LIMIT), False
    for are_inputs, group in groupby(paths, _is_model_input):
        contents.takes_inputs, alike = are_inputs, list(group)
        for path, outcome in zip(alike, predict_files(predictor, alike, "predicting"), strict=True):
            response = respond(outcome, settings, predictor.labels)
            tqdm.write(json.dumps({"file": str(path), **response.body}))
            failed |= not isinstance(outcome, Prediction)
            if copies and response.pixels is not None:
                _write(copies[path], encode_png(response.pixels, "returned"))
            if arguments.sheet and isinstance(outcome, Prediction):
                examples.add(path.name, outcome, predictor.labels)
    if examples.kept:
        _write(arguments.sheet, encode_png(draw_sheet(examples.kept), "sheet"))
    return int(failed)


def _is_model_input(path: Path) -> bool:
    """Whether litebd saved it after preprocessing. Audit images of releases before 0.3 have no mark."""
    from litebd.images import mark_of

    return mark_of(path) in ("audit", "returned") or path.parent.name in ("litebd-current", "litebd-previous")


def _write(path: Path, data: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def _check_outputs(outputs: Iterable[Path], mark: str, inputs: list[Path], force: bool) -> None:
    from litebd.images import mark_of

    existing = [path for path in outputs if path.exists()]
    read = {path.resolve() for path in inputs} if existing else set()
    for path in existing:
        if path.resolve() in read:
            raise LiteBDError(f"that would overwrite {path}, one of the images being read; choose another name")
        if not force and mark_of(path) != mark:
            raise refuse_to_replace(path, "exists, and `litebd predict` did not write it")


def _destinations(paths: list[Path], folder: Path) -> dict[Path, Path]:
    """Mirror the inputs' folders; `a.jpg` becomes `a.jpg.png`, so that it cannot collide with `a.png`."""
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    root = Path(os.path.commonpath([path.parent for path in absolute.values()]))
    copies = {
        path: folder / f"{full.relative_to(root)}{'' if path.suffix == '.png' else '.png'}"
        for path, full in absolute.items()
    }
    if len(set(copies.values())) < len(set(absolute.values())):
        raise LiteBDError("--save would give two images one name, as it would a.jpg and a.jpg.png; rename one")
    return copies
