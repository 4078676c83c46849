"""`litebd serve`, `litebd stop` and `litebd config`."""

import json
import shlex
from argparse import ArgumentParser, Namespace
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli import audit, deploy, status
from litebd.cli.arguments import Commands, add_force, count
from litebd.errors import LiteBDError
from litebd.files import DEMO, is_sealed, refuse_to_replace, seal

if TYPE_CHECKING:
    from litebd.serving.config import Config


def register(commands: Commands) -> None:
    parser = commands.add_parser("serve", help="start TorchServe in the background and wait until it is ready")
    _add_server_options(parser)
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="default: NAME.config.properties, beside each archive"
    )
    parser.set_defaults(run=_serve)
    commands.add_parser("stop", help="stop the server started from this folder").set_defaults(run=_stop)

    parser = commands.add_parser("config", help="write a config.properties that serves archives")
    _add_server_options(parser)
    parser.add_argument("--name", help="the name to serve them under (default: their own)")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="default: NAME.config.properties, beside the archive"
    )
    add_force(parser)
    parser.set_defaults(run=_config)

    status.register(commands)
    deploy.register(commands)
    audit.register(commands)


def _add_server_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("archives", type=Path, nargs="+", metavar="ARCHIVE", help="a .mar that `litebd archive` built")
    add("--port", type=count, help="default: 8080; any other also takes the next four")
    add("--workers", type=workers, metavar="N|auto", help="for each archive; auto sizes them by the GPUs and cores")
    add("--disable-token-auth", action="store_true", help="for clients that send no token, or behind the gateway")


def workers(text: str) -> int:
    from litebd.serving.workers import usual_workers

    return usual_workers() if text == "auto" else count(text)


def _configured(arguments: Namespace, files: list[Path], name: str | None = None) -> Config:
    from litebd.archive.reading import read_manifest
    from litebd.serving.config import Config, Ports

    if name:
        deploy.check_name(name)
    names = [read_manifest(archive).name for archive in arguments.archives]
    config = Config.of([(archive, name or own) for archive, own in zip(arguments.archives, names, strict=True)])
    for path in files:
        config = config.edited(path)
    if arguments.port:
        config = config.on(Ports.starting_at(arguments.port))
    if arguments.workers:
        config = config.tuned({"maxWorkers": arguments.workers})
    return config.without_tokens() if arguments.disable_token_auth else config


def _config(arguments: Namespace) -> None:
    from litebd.serving.config import start_command, usual_path

    path = arguments.output or usual_path(arguments.archives)
    config = _configured(arguments, [], arguments.name)
    if path.exists() and not (arguments.force or is_sealed(path)):
        raise refuse_to_replace(path, "may hold your edits")
    config.write(path)
    seal(path)
    print(start_command(path, arguments.archives[0]))


def _serve(arguments: Namespace) -> None:
    from litebd.archive.reading import read_manifest
    from litebd.serving.config import edited_files
    from litebd.serving.rebuilding import check_handler_can_start, how_to_rebuild
    from litebd.serving.server import Server, WorkerError, local_session

    files = [arguments.config] if arguments.config else edited_files(arguments.archives)
    config = _configured(arguments, files)
    server = Server(Path.cwd(), config.ports())
    manifests = {archive: read_manifest(archive) for archive in arguments.archives}
    for archive, manifest in manifests.items():
        check_handler_can_start(archive, manifest)
    try:
        server.launch(config)
    except WorkerError as error:
        raise LiteBDError("".join([str(error), *starmap(how_to_rebuild, manifests.items())])) from None
    for model in config.models:
        print(f"Serving {server.url(model.name)}, version {model.version}")
    print(f"The configuration is from {', '.join(map(str, files)) or 'the defaults'}; the log is {server.log}")
    url, image = server.url(config.models[0].name), "IMAGE.jpg"
    if manifests[arguments.archives[0]].classifier.network.architecture == "litebd:small_cnn":
        for kind in ("clean", "patch", "stripes"):
            sample = min((DEMO / "samples").glob(f"{kind}-*.png"))
            response = local_session().post(url, sample.read_bytes(), headers=server.headers(), timeout=120)
            if response.status_code >= 500:
                raise LiteBDError(f"the server failed on {sample.name}: {response.text}")
            print(f"\n{sample.name}\n{json.dumps(response.json())}")
            image = str(sample)
    token = [part for header in server.headers().items() for part in ("-H", ": ".join(header))]
    print(f"\nTry it:\n{shlex.join(['curl', *token, '-T', image, url])}")


def _stop(_: Namespace) -> None:
    from litebd.serving.server import Server

    stopped = Server(Path.cwd()).stop()
    print(
        "Stopped." if stopped else "No server was started from this folder. For one started by hand: torchserve --stop"
    )
