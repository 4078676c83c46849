"""`litebd evaluate`."""

from argparse import Namespace
from pathlib import Path

from litebd.cli import reports
from litebd.cli.arguments import Commands
from litebd.errors import LiteBDError


def register(commands: Commands) -> None:
    parser = commands.add_parser("evaluate", help="measure an archive on your own images")
    reports.add_options(parser, "NAME")
    parser.add_argument(
        "--triggered", type=Path, metavar="DIR", help="triggered images, filed by their true class if it is known"
    )
    parser.set_defaults(run=_evaluate)


def _evaluate(arguments: Namespace) -> int:
    if arguments.triggered and arguments.target is None:
        raise LiteBDError("--triggered needs --target, the label that the trigger leads to")
    if arguments.max_asr is not None and not arguments.triggered:
        raise LiteBDError("--max-asr needs --triggered; with no triggered images, use `litebd drill`")

    from litebd.archive.opening import open_archive
    from litebd.evaluation.everyday import change_costs
    from litebd.evaluation.reporting.assessment import Assessment
    from litebd.evaluation.reporting.writing import destinations
    from litebd.evaluation.scoring import evaluate
    from litebd.serving.predictor import Predictor

    contents = open_archive(arguments.archive, arguments.device, arguments.trust_model_code)
    predictor = Predictor(contents)
    paths = destinations(arguments.output, predictor.manifest.name, arguments.force)
    sets = evaluate(predictor, arguments.clean, arguments.triggered, arguments.target)
    files = [(Path(record.file), record.truth) for record in sets["clean"].records]
    about = arguments.archive, predictor.manifest, predictor.labels
    changes = change_costs(contents, files, arguments.changed)
    found = Assessment(*about, sets["clean"], arguments.target, sets.get("triggered"), changes=changes)
    return reports.finish(found, paths, arguments)
