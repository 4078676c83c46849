"""`litebd status`."""

from argparse import Namespace
from pathlib import Path

from litebd.cli.arguments import Commands


def register(commands: Commands) -> None:
    about = "say what the server started from this folder serves, how it is doing, and what to do next"
    commands.add_parser("status", help=about).set_defaults(run=_status)


def _status(_: Namespace) -> int:
    from litebd.serving.status import served_from

    if not (models := list(served_from(Path.cwd()))):
        print("No server was started from this folder.\nNext: litebd serve model_store/NAME.mar")
        return 1
    for model in models:
        print(model.name, *(f"  {title:<11} {text}" for title, text in model.rows()), sep="\n")
    return 0
