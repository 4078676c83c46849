"""The `litebd lab` tools that make what the package ships: its three networks and the demo."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from litebd.cli.arguments import Commands, add_data, count


def register(tools: Commands) -> None:
    parser = tools.add_parser("train-upscaler", help="train the compact upscaler on a folder of photos; resumes")
    _add_photo_options(parser, Path("compact.safetensors"), steps=9000)
    parser.add_argument(
        "--no-features", action="store_true", help="leave out the loss that needs a downloaded ResNet-18"
    )
    parser.set_defaults(run=_train_upscaler)

    parser = tools.add_parser("train-detector", help="train the detector on a folder of photos")
    _add_photo_options(parser, Path("detector.safetensors"), steps=8000)
    parser.set_defaults(run=_train_detector)

    parser = tools.add_parser("train-repairer", help="train the repairer on a folder of photos")
    _add_photo_options(parser, Path("repairer.safetensors"), steps=8000)
    parser.set_defaults(run=_train_repairer)

    parser = tools.add_parser("train-demo", help="train the demo's backdoored classifier")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--epochs", type=float, default=2)
    add_data(parser)
    parser.set_defaults(run=_train_demo)

    parser = tools.add_parser("demo-images", help="write clean and triggered test images for the demo")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--count", type=count, default=1000, help="of each (default: %(default)s)")
    add_data(parser)
    parser.set_defaults(run=_demo_images)


def _add_photo_options(parser: ArgumentParser, output: Path, steps: int) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--output", type=Path, default=output, metavar="FILE", help="default: %(default)s")
    parser.add_argument("--steps", type=count, default=steps, help="default: %(default)s")
    parser.add_argument("--device", help="default: a GPU if there is one")


def _train_upscaler(arguments: Namespace) -> None:
    from litebd.archive.opening import choose_device
    from litebd.lab.training.upscaler import train_upscaler

    device = str(choose_device(arguments.device))
    scores = train_upscaler(arguments.folder, arguments.output, arguments.steps, device, not arguments.no_features)
    for name, decibels in scores.items():
        print(f"{name}: {decibels:.1f} dB")
    print(f"Use it with --set upscaler={arguments.output}")


def _train_detector(arguments: Namespace) -> None:
    from litebd.archive.opening import choose_device
    from litebd.lab.training.detector import train_detector

    caught = train_detector(arguments.folder, arguments.output, arguments.steps, str(choose_device(arguments.device)))
    _print_caught(caught, "detector", arguments.output)


def _train_repairer(arguments: Namespace) -> None:
    from litebd.archive.opening import choose_device
    from litebd.lab.training.repairer import train_repairer

    caught = train_repairer(arguments.folder, arguments.output, arguments.steps, str(choose_device(arguments.device)))
    _print_caught(caught, "repairer", arguments.output)


def _print_caught(caught: dict[str, float], setting: str, output: Path) -> None:
    print("Caught at 2% false alarms:", ", ".join(f"{kind} {share:.0%}" for kind, share in caught.items()))
    print(f"Use it with --set {setting}={output}")


def _train_demo(arguments: Namespace) -> None:
    from litebd.lab.training.demo import fashion, train_demo

    train_demo(fashion("train", arguments.data), fashion("test", arguments.data), arguments.folder, arguments.epochs)


def _demo_images(arguments: Namespace) -> None:
    from litebd.lab.training.demo import fashion, write_demo_test_set

    write_demo_test_set(fashion("test", arguments.data), arguments.folder, arguments.count)
