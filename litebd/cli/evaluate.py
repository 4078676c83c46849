"""`litebd evaluate`."""

import sys
from argparse import Namespace
from pathlib import Path

from litebd.cli.arguments import Commands, add_archive, add_force, add_model_options
from litebd.errors import LiteBDError


def register(commands: Commands) -> None:
    parser = commands.add_parser("evaluate", help="measure an archive on your own images")
    add_archive(parser)
    add = parser.add_argument
    add(
        "--clean",
        type=Path,
        required=True,
        metavar="DIR",
        help="clean images; in a folder a class if you want accuracy",
    )
    add("--triggered", type=Path, metavar="DIR", help="triggered images, filed by their true class if it is known")
    add("--target", metavar="LABEL", help="the attacker's target, by label or index; 'not LABEL' turns one off")
    add(
        "--output",
        type=Path,
        default=Path("reports"),
        metavar="DIR",
        help="for NAME.json and NAME.html (default: reports)",
    )
    add_force(parser)
    add_model_options(parser)
    parser.set_defaults(run=_evaluate)


def _evaluate(arguments: Namespace) -> None:
    if arguments.triggered and arguments.target is None:
        raise LiteBDError("--triggered needs --target, the label that the trigger leads to")

    from litebd.archive.opening import open_archive
    from litebd.evaluation.report import Report, destinations
    from litebd.evaluation.scoring import evaluate
    from litebd.serving.predictor import Predictor

    predictor = Predictor(open_archive(arguments.archive, arguments.device, arguments.trust_model_code))
    paths = destinations(arguments.output, predictor.manifest.name, arguments.force)
    sets = evaluate(predictor, arguments.clean, arguments.triggered, arguments.target)
    report = Report(predictor.manifest, predictor.labels, sets, arguments.target)
    for path, why in report.unreadable.items():
        print(f"litebd: left out {path!r}: {why}", file=sys.stderr)
    print(report.table())
    report.write(paths)
    print("\nWrote {} and {}".format(*paths))
