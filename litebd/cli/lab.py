"""`litebd lab ...`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli.arguments import Commands, count

if TYPE_CHECKING:
    from litebd.lab.victims import Workshop


def register(commands: Commands) -> None:
    lab = commands.add_parser("lab", help="train backdoored models, and run the paper's experiments on them")
    tools = lab.add_subparsers(required=True, metavar="TOOL")

    parser = tools.add_parser("reproduce", help="score every defense on every victim, then write the report; resumes")
    _add_workshop_options(parser)
    add = parser.add_argument
    for name in ("experiment", "dataset", "attack", "defense"):
        add(f"--{name}", nargs="+", metavar="NAME", help=f"only these (an unknown {name} lists the known ones)")
    add("--clean-images", type=count, default=2000, metavar="N", help="a cell (default: %(default)s)")
    add("--triggered-images", type=count, default=500, metavar="N", help="a cell (default: %(default)s)")
    add("--slow-images", type=count, default=200, metavar="N", help="of each, for slow defenses (default: %(default)s)")
    add("--realesrgan", default="realesrgan", metavar="FILE", help="its weights (default: download them)")
    add("--again", action="store_true", help="score finished cells again")
    _add_output(parser)
    parser.set_defaults(run=_reproduce)

    parser = tools.add_parser("report", help="write results.md and its plot from the data files")
    _add_output(parser)
    parser.set_defaults(run=_report)

    parser = tools.add_parser("tune", help="refit the guarded rule's weights in place, and ablate its probes")
    _add_workshop_options(parser)
    _add_output(parser)
    parser.set_defaults(run=_tune)

    parser = tools.add_parser("export", help="write one victim as files, with clean and triggered image folders")
    parser.add_argument("dataset")
    parser.add_argument("attack")
    parser.add_argument("folder", type=Path, metavar="DIR")
    _add_workshop_options(parser)
    parser.set_defaults(run=_export)

    parser = tools.add_parser("train-upscaler", help="train the compact upscaler on a folder of photos; resumes")
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR")
    add("--output", type=Path, default=Path("compact.safetensors"), metavar="FILE", help="default: %(default)s")
    add("--steps", type=count, default=9000, help="default: %(default)s")
    add("--no-features", action="store_true", help="leave out the loss that needs a downloaded ResNet-18")
    add("--device")
    parser.set_defaults(run=_train_upscaler)

    parser = tools.add_parser("train-demo", help="train the demo's backdoored classifier")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--epochs", type=float, default=2)
    _add_data(parser)
    parser.set_defaults(run=_train_demo)

    parser = tools.add_parser("demo-images", help="write clean and triggered test images for the demo")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--count", type=count, default=1000, help="of each (default: %(default)s)")
    _add_data(parser)
    parser.set_defaults(run=_demo_images)


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds NAME/{train,test}/CLASS/* (default: download)")


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path("docs"), metavar="DIR", help="default: %(default)s")


def _add_workshop_options(parser: ArgumentParser) -> None:
    _add_data(parser)
    add = parser.add_argument
    add("--device", help="default: a GPU if there is one")
    add("--epochs", type=float, help="for each clean base (default: by data set)")
    add("--max-steps", type=count, default=300, help="for each backdoor (default: %(default)s)")
    add("--from-scratch", action="store_true", help="start from random weights, and download none")


def _workshop(arguments: Namespace) -> "Workshop":
    from litebd.bundle.opening import choose_device
    from litebd.lab.victims import Workshop

    device = str(choose_device(arguments.device))
    return Workshop(
        arguments.data,
        device=device,
        epochs=arguments.epochs,
        max_steps=arguments.max_steps,
        pretrained=not arguments.from_scratch,
    )


def _reproduce(arguments: Namespace) -> None:
    from litebd.lab.arena import Protocol
    from litebd.lab.plan import select
    from litebd.lab.runner import run_cells

    cells = select(arguments.experiment, arguments.dataset, arguments.attack, arguments.defense)
    protocol = Protocol(arguments.clean_images, arguments.triggered_images, arguments.slow_images, arguments.realesrgan)
    run_cells(cells, _workshop(arguments), protocol, arguments.output, arguments.again)
    _report(arguments)


def _report(arguments: Namespace) -> None:
    from litebd.lab.report import write_report

    print(f"Wrote {write_report(arguments.output)}")


def _tune(arguments: Namespace) -> None:
    from litebd.defense.evidence import WEIGHTS_FILE
    from litebd.lab.tuning import tune

    tune(_workshop(arguments), WEIGHTS_FILE, arguments.output / "data" / "ablation.json")
    print(f"Wrote {WEIGHTS_FILE}")


def _export(arguments: Namespace) -> None:
    from litebd.lab.export import export_victim

    print(
        f"Build it with\n  {export_victim(_workshop(arguments), arguments.dataset, arguments.attack, arguments.folder)}"
    )


def _train_upscaler(arguments: Namespace) -> None:
    from litebd.bundle.opening import choose_device
    from litebd.lab.upscaler_training import train_upscaler

    device = str(choose_device(arguments.device))
    scores = train_upscaler(arguments.folder, arguments.output, arguments.steps, device, not arguments.no_features)
    for name, decibels in scores.items():
        print(f"{name}: {decibels:.1f} dB")
    print(f"Use it with --set upscaler={arguments.output}")


def _train_demo(arguments: Namespace) -> None:
    from litebd.lab.demo_training import fashion, train_demo

    train_demo(fashion("train", arguments.data), fashion("test", arguments.data), arguments.folder, arguments.epochs)


def _demo_images(arguments: Namespace) -> None:
    from litebd.lab.demo_training import fashion, write_demo_test_set

    write_demo_test_set(fashion("test", arguments.data), arguments.folder, arguments.count)
