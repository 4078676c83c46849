"""The `litebd` command."""

import argparse
import sys
from collections.abc import Sequence

import litebd
from litebd.cli import archive, evaluate, lab, predict, serve
from litebd.errors import DefenseError, LiteBDError
from litebd.extras import missing


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("litebd", description=litebd.__doc__)
    parser.add_argument("--version", action="version", version=litebd.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (archive, serve, predict, evaluate, lab):
        module.register(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments) or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (LiteBDError, DefenseError, OSError, ModuleNotFoundError) as error:
        print(f"litebd: {missing(error) if isinstance(error, ModuleNotFoundError) else error}", file=sys.stderr)
        return 1
