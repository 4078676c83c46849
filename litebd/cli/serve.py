"""`litebd serve`, `litebd stop` and `litebd config`."""

import json
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from litebd.cli.arguments import Commands, add_archive, count
from litebd.errors import LiteBDError
from litebd.files import DEMO


def register(commands: Commands) -> None:
    parser = commands.add_parser("serve", help="start TorchServe in the background and wait until it is ready")
    _add_server_options(parser)
    parser.set_defaults(run=_serve)
    commands.add_parser("stop", help="stop the server started from this folder").set_defaults(run=_stop)

    parser = commands.add_parser("config", help="write a config.properties that serves an archive")
    _add_server_options(parser)
    parser.add_argument("--name", help="the name to serve it under (default: its own)")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="default: NAME.config.properties, beside the archive"
    )
    parser.set_defaults(run=_config)


def _add_server_options(parser: ArgumentParser) -> None:
    add_archive(parser)
    parser.add_argument("--port", type=count, default=8080, help="any port but 8080 also takes the next four")
    parser.add_argument("--workers", type=count, default=1, help="one a GPU; on a CPU they share the cores")


def _config(arguments: Namespace) -> None:
    from litebd.archive.reading import read_manifest
    from litebd.serving.config import Ports, start_command, write_config

    name = arguments.name or read_manifest(arguments.archive).name
    path = arguments.output or arguments.archive.with_suffix(".config.properties")
    write_config(path, arguments.archive, name, Ports.starting_at(arguments.port), {"maxWorkers": arguments.workers})
    print(start_command(path, arguments.archive))


def _serve(arguments: Namespace) -> None:
    from litebd.archive.reading import read_manifest
    from litebd.serving.config import Ports
    from litebd.serving.server import Server, local_session

    manifest = read_manifest(arguments.archive)
    server = Server(Path.cwd(), Ports.starting_at(arguments.port))
    server.start(arguments.archive, manifest.name, {"maxWorkers": arguments.workers})
    url, image = server.url(manifest.name), "IMAGE.jpg"
    print(f"Serving {url}; the log is {server.log}")
    if manifest.classifier.network.architecture == "litebd:small_cnn":
        for kind in ("clean", "patch", "stripes"):
            sample = min((DEMO / "samples").glob(f"{kind}-*.png"))
            response = local_session().post(url, sample.read_bytes(), headers=server.headers(), timeout=120)
            if response.status_code >= 500:
                raise LiteBDError(f"the server failed on {sample.name}: {response.text}")
            print(f"\n{sample.name}\n{json.dumps(response.json())}")
            image = str(sample)
    header = f"Authorization: {server.headers()['Authorization']}"
    print(f"\nTry it:\n{shlex.join(['curl', '-H', header, '-T', image, url])}")


def _stop(_: Namespace) -> None:
    from litebd.serving.server import Server

    stopped = Server(Path.cwd()).stop()
    print(
        "Stopped." if stopped else "No server was started from this folder. For one started by hand: torchserve --stop"
    )
