"""`litebd predict`."""

import json
import os
from argparse import Namespace
from pathlib import Path

from litebd.cli.arguments import Commands, add_archive, add_model_options
from litebd.errors import LiteBDError

SHEET_LIMIT = 48


def register(commands: Commands) -> None:
    parser = commands.add_parser("predict", help="print the server's answers for files and folders, without a server")
    add_archive(parser)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write each returned image as a PNG")
    parser.add_argument(
        "--sheet", type=Path, metavar="FILE.png", help=f"draw up to {SHEET_LIMIT} images before and after"
    )
    add_model_options(parser)
    parser.set_defaults(run=_predict)


def _predict(arguments: Namespace) -> int:
    from tqdm import tqdm

    from litebd.archive.opening import open_archive
    from litebd.evaluation.sheet import Examples, draw_sheet
    from litebd.files import atomic
    from litebd.images import encode_png, find_images
    from litebd.serving.local import predict_files
    from litebd.serving.predictor import Prediction, Predictor
    from litebd.serving.responses import respond

    paths = find_images(arguments.paths)
    copies = _destinations(paths, arguments.save) if arguments.save else {}
    predictor = Predictor(open_archive(arguments.archive, arguments.device, arguments.trust_model_code))
    settings = predictor.manifest.settings.model_copy(update={"response": "detailed"})
    examples, failed = Examples(SHEET_LIMIT), False
    for path, outcome in zip(paths, predict_files(predictor, paths, "predicting"), strict=True):
        response = respond(outcome, settings, predictor.labels)
        tqdm.write(json.dumps({"file": str(path), **response.body}))
        failed |= not isinstance(outcome, Prediction)
        if copies and response.pixels is not None:
            copies[path].parent.mkdir(parents=True, exist_ok=True)
            copies[path].write_bytes(encode_png(response.pixels))
        if arguments.sheet and isinstance(outcome, Prediction):
            examples.add(path.name, outcome, predictor.labels)
    if examples.kept:
        with atomic(arguments.sheet) as partial:
            draw_sheet(examples.kept).save(partial, "PNG")
    return int(failed)


def _destinations(paths: list[Path], folder: Path) -> dict[Path, Path]:
    """Mirror the inputs' folders; `a.jpg` becomes `a.jpg.png`, so that it cannot collide with `a.png`."""
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    root = Path(os.path.commonpath([path.parent for path in absolute.values()]))
    copies = {
        path: folder / f"{full.relative_to(root)}{'' if path.suffix == '.png' else '.png'}"
        for path, full in absolute.items()
    }
    if {copy.resolve() for copy in copies.values()} & {path.resolve() for path in paths}:
        raise LiteBDError(f"--save {folder} would overwrite the images being read; choose another folder")
    return copies
