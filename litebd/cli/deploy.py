"""`litebd deploy`."""

import re
from argparse import Namespace
from pathlib import Path

from litebd.cli.arguments import Commands, add_force
from litebd.errors import LiteBDError
from litebd.files import DEMO, atomic, refuse_to_replace, serving_file

_PARTS = ("kustomization.yaml", "kubernetes/*.yaml", "monitoring/*.yaml", "monitoring/*.json", "nginx/*.conf")


def register(commands: Commands) -> None:
    parser = commands.add_parser("deploy", help="write out the gateway, alerts, manifests and Locust file")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--name", default="model", help="the model that the gateway's /ready asks about")
    add_force(parser)
    parser.set_defaults(run=_deploy)


def _deploy(arguments: Namespace) -> None:
    check_name(arguments.name)
    source = serving_file("deploy")
    origins = {path.relative_to(source): path for pattern in _PARTS for path in source.glob(pattern)}
    origins[Path("loadtest/locustfile.py")] = serving_file("loadtest/locustfile.py")
    origins |= {Path("loadtest/samples", path.name): path for path in (DEMO / "samples").glob("*.png")}
    files = {arguments.folder / name: path.read_bytes() for name, path in origins.items()}
    gateway = arguments.folder / "nginx/nginx.conf"
    files[gateway] = files[gateway].replace(b"/models/model;", f"/models/{arguments.name};".encode())

    differing = sorted(path for path, content in files.items() if path.exists() and path.read_bytes() != content)
    if differing and not arguments.force:
        raise refuse_to_replace(differing[0], "differs from this release's")
    for path, content in files.items():
        with atomic(path) as partial:
            partial.write_bytes(content)
    print(f"Wrote {len(files)} files to {arguments.folder}: nginx, kubernetes, monitoring and loadtest")


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise LiteBDError("--name may hold only ASCII letters, digits, _, - and dots")
