"""`litebd archive` and `litebd inspect`."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli.arguments import Commands, add_archive, add_force, add_model_options, count, numbers, setting, size
from litebd.files import is_sealed, seal
from litebd.progress import note

if TYPE_CHECKING:
    from litebd.archive.building import Order


def register(commands: Commands) -> None:
    parser = commands.add_parser("archive", help="build a defended .mar and its config.properties")
    add_order_options(parser)
    parser.set_defaults(run=_archive)

    parser = commands.add_parser("inspect", help="show an archive's settings, versions, checksums and calibration")
    add_archive(parser)
    parser.set_defaults(run=_inspect)


def add_order_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    sources = "a timm or Hugging Face NAME[@REVISION], a model file or folder, demo, or a defended .mar to revise"
    add("--model", required=True, metavar="SOURCE", help=sources)
    add("--name", help="the model's name in TorchServe; a revised archive keeps its own")
    add("--version", metavar="V", help="the model's version in TorchServe (default: the source archive's, or 1.0)")
    add("--export-path", type=Path, default=Path("model_store"), metavar="DIR", help="default: %(default)s")
    add("--arch", metavar="NAME", help="for bare weights: a timm or torchvision name, or model.py[:CLASS]")
    add("--weights", metavar="KEY", help="which of a checkpoint's sets of weights, by its key or its names' prefix")
    add("--input-size", type=size, metavar="N|HxW", help="what the model takes")
    add("--resize", type=count, metavar="N", help="resize the short side to N, then crop the centre (default: stretch)")
    add("--interpolation", choices=("nearest", "bilinear", "bicubic", "lanczos"), help="default: bilinear")
    add("--mean", type=numbers, metavar="M[,M,M]", help="subtracted from pixels in 0-1")
    add("--std", type=numbers, metavar="S[,S,S]", help="then divided by")
    add("--bgr", action="store_true", default=None, help="then reverse the channels, for a model that takes BGR")
    add("--output", metavar="NAME", help="which of several outputs holds the scores, by name or position")
    add("--labels", type=Path, metavar="FILE", help="index_to_name.json, or one name a line")
    add("--calibrate", type=Path, metavar="DIR", help="a few hundred clean images; they need no labels")
    add("--like", type=Path, metavar="OLD.mar", help="give new weights this archive's name, labels, input and settings")
    add("--trust-images", action="store_true", help="calibrate even where the previous archive objects to the images")
    add(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting, such as action=monitor",
    )
    add_force(parser)
    add_model_options(parser)


def order_of(arguments: Namespace) -> Order:
    from litebd.archive.building import Order
    from litebd.archive.demo import with_demo
    from litebd.suspect.staged import Source

    given = {key: getattr(arguments, key) for key in ("resize", "interpolation", "mean", "std", "bgr")} | {
        "size": arguments.input_size
    }
    order = Order(
        Source(
            arguments.model,
            arguments.arch,
            arguments.trust_model_code,
            arguments.input_size,
            arguments.output,
            weights=arguments.weights,
        ),
        arguments.name,
        dict(arguments.set),
        {key: value for key, value in given.items() if value is not None},
        arguments.labels,
        arguments.calibrate,
        arguments.device,
        arguments.version,
        arguments.force,
        note,
        arguments.like,
        arguments.trust_images,
    )
    return with_demo(order) if arguments.model == "demo" else order


def _archive(arguments: Namespace) -> None:
    from litebd.archive.building import build_archive
    from litebd.archive.protection import protection_of
    from litebd.serving.config import Ports, start_command, write_config

    order = order_of(arguments)
    archive, manifest = build_archive(order, arguments.export_path)
    config = archive.with_suffix(".config.properties")
    if not config.exists() or is_sealed(config):
        write_config(config, archive, manifest.name, Ports())
        seal(config)
    else:
        order.note(f"kept {config}, which may hold your edits; `litebd config --force` writes a new one")

    settings, network, inputs = manifest.settings, manifest.classifier.network, manifest.classifier.preprocessing
    shape = "x".join(map(str, (inputs.channels, *inputs.size)))
    resize = f"resized to {inputs.resize or inputs.size} ({inputs.interpolation})"
    output = f" (output {network.output!r})" if network.output else ""
    networks = f"upscaler {settings.upscaler}, detector {settings.detector}, repairer {settings.repairer}"
    print(f"Built {archive} ({archive.stat().st_size / 1e6:.1f} MB)")
    print(f"  model        {manifest.origin or network.architecture or network.format}, version {manifest.version}")
    print(f"  answers      {manifest.classes} classes, from {settings.outputs}{output}")
    print(f"  input        {shape}, {resize}, mean {list(inputs.mean)}, std {list(inputs.std)}{', BGR' * inputs.bgr}")
    print(f"  defense      rule {settings.rule}, {networks}, action {settings.action}")
    print(f"  calibration  {manifest.calibration or 'none'}")
    if about := manifest.calibration and manifest.calibration.about_witness:
        print(f"  witness      {about}")
    elif manifest.name_witness:
        print(f"  witness      {manifest.name_witness.partition('@')[0]}, from the labels' names")
    print(f"  needs        {' '.join(manifest.packages)}")
    print(f"Serve it with\n  litebd serve {shlex.quote(str(archive))}")
    print(f"or\n  {start_command(config, archive)}")
    print(f"Protection: {protection_of(manifest)}")


def _inspect(arguments: Namespace) -> None:
    import yaml

    from litebd.archive.reading import read_manifest

    print(yaml.safe_dump(read_manifest(arguments.archive).public(), sort_keys=False), end="")
