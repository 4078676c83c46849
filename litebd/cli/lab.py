"""`litebd lab ...`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli import suspects, training
from litebd.cli.arguments import Commands, add_data, count

if TYPE_CHECKING:
    from litebd.lab.victims.store import VictimStore

_PARTS = ("probes", "repairer", "names", "witness-small", "witness-large")


def register(commands: Commands) -> None:
    lab = commands.add_parser("lab", help="train backdoored models, and run the paper's experiments on them")
    tools = lab.add_subparsers(required=True, metavar="TOOL")

    parser = tools.add_parser("reproduce", help="score every defense on every victim, then write the report; resumes")
    _add_store_options(parser)
    add = parser.add_argument
    for name in ("experiment", "dataset", "attack", "defense"):
        add(f"--{name}", nargs="+", metavar="NAME", help=f"only these (an unknown {name} lists the known ones)")
    add("--clean-images", type=count, default=2000, metavar="N", help="a cell (default: %(default)s)")
    add("--triggered-images", type=count, default=500, metavar="N", help="a cell (default: %(default)s)")
    add("--slow-images", type=count, default=200, metavar="N", help="of each, for slow defenses (default: %(default)s)")
    add("--diffused-images", type=count, default=20, metavar="N", help="and 2.5 times as many clean (default: 20)")
    for name in ("realesrgan", "swinir"):
        add(f"--{name}", default=name, metavar="FILE", help="its weights (default: download them)")
    add("--again", action="store_true", help="score finished cells again")
    _add_output(parser)
    parser.set_defaults(run=_reproduce)

    parser = tools.add_parser("suspects", help="build and score an archive for each backdoored model of real size")
    suspects.add_options(parser)
    _add_store_options(parser)
    _add_output(parser)
    parser.set_defaults(run=lambda arguments: suspects.score(arguments, _store(arguments)))

    parser = tools.add_parser("drills", help="compare a drill's planted backdoors with suspects' real ones")
    suspects.add_drill_options(parser)
    _add_store_options(parser)
    _add_output(parser)
    parser.set_defaults(run=lambda arguments: suspects.compare_drills(arguments, _store(arguments)))

    parser = tools.add_parser("audits", help="log attacks on suspects, and count what `litebd audit` proves")
    suspects.add_audit_options(parser)
    _add_store_options(parser)
    _add_output(parser)
    parser.set_defaults(run=lambda arguments: suspects.audit(arguments, _store(arguments)))

    parser = tools.add_parser("report", help="write results.md and its plots from the data files")
    _add_output(parser)
    parser.set_defaults(run=_report)

    parser = tools.add_parser("tune", help="refit the guarded rule's weights in place, and ablate its parts")
    _add_store_options(parser)
    _add_output(parser)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS, help="these policies")
    parser.set_defaults(run=_tune)

    parser = tools.add_parser("export", help="write one victim as files, with clean and triggered image folders")
    parser.add_argument("dataset")
    parser.add_argument("attack")
    parser.add_argument("folder", type=Path, metavar="DIR")
    _add_store_options(parser)
    parser.set_defaults(run=_export)

    parser = tools.add_parser("picture", help="draw photos before and after the defense, with the 1,000-class victim")
    parser.add_argument("photos", type=Path, nargs="+", metavar="PHOTO")
    _add_store_options(parser)
    _add_output(parser)
    parser.set_defaults(run=_picture)

    training.register(tools)


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path("docs"), metavar="DIR", help="default: %(default)s")


def _add_store_options(parser: ArgumentParser) -> None:
    add_data(parser)
    add = parser.add_argument
    add("--device", help="default: a GPU if there is one")
    add("--epochs", type=float, help="for each clean base (default: by data set)")
    add("--max-steps", type=count, default=300, help="for each backdoor (default: %(default)s)")
    add("--from-scratch", action="store_true", help="start from random weights, and download none")


def _store(arguments: Namespace) -> VictimStore:
    from litebd.archive.opening import choose_device
    from litebd.lab.victims.store import VictimStore

    device = str(choose_device(arguments.device))
    return VictimStore(
        arguments.data,
        device=device,
        epochs=arguments.epochs,
        max_steps=arguments.max_steps,
        pretrained=not arguments.from_scratch,
    )


def _reproduce(arguments: Namespace) -> None:
    from litebd.lab.experiments.plan import select
    from litebd.lab.experiments.runner import run_cells
    from litebd.lab.experiments.scenario import Protocol

    cells = select(arguments.experiment, arguments.dataset, arguments.attack, arguments.defense)
    counts = arguments.clean_images, arguments.triggered_images, arguments.slow_images, arguments.diffused_images
    protocol = Protocol(*counts, arguments.realesrgan, arguments.swinir)
    run_cells(cells, _store(arguments), protocol, arguments.output, arguments.again)
    _report(arguments)


def _report(arguments: Namespace) -> None:
    from litebd.lab.reporting.pages import write_report

    print(f"Wrote {write_report(arguments.output)}")


def _tune(arguments: Namespace) -> None:
    from litebd.defense.policies import FOLDER
    from litebd.lab.training.tuning import tune

    tune(_store(arguments), arguments.only, FOLDER, arguments.output / "data" / "ablation.json")
    print(f"Wrote the policies in {FOLDER}")


def _picture(arguments: Namespace) -> None:
    from litebd.lab.reporting.picture import draw_picture

    draw_picture(_store(arguments), arguments.photos, path := arguments.output / "real-size.jpg")
    print(f"Wrote {path}")


def _export(arguments: Namespace) -> None:
    from litebd.lab.experiments.export import export_victim

    print(f"Build it with\n  {export_victim(_store(arguments), arguments.dataset, arguments.attack, arguments.folder)}")
