"""The `litebd` command."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import litebd
from litebd.cli import archive, drill, evaluate, lab, predict, serve
from litebd.errors import DefenseError, LiteBDError
from litebd.extras import missing
from litebd.speedups.heap import reuse_freed_memory


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("litebd", description=litebd.__doc__)
    parser.add_argument("--version", action="version", version=litebd.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (archive, serve, predict, evaluate, drill, lab):
        module.register(commands)
    arguments = parser.parse_args(argv)
    reuse_freed_memory()
    try:
        with _unwinding_on_signals():
            return int(arguments.run(arguments) or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (LiteBDError, DefenseError, OSError, ModuleNotFoundError) as error:
        print(f"litebd: {missing(error) if isinstance(error, ModuleNotFoundError) else error}", file=sys.stderr)
        return 1


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Python's default is to die at once, which would leave temporary and partial files behind."""
    in_main = threading.current_thread() is threading.main_thread()
    fatal = [kind for kind in (signal.SIGTERM, signal.SIGHUP) if in_main and signal.getsignal(kind) == signal.SIG_DFL]
    for kind in fatal:
        signal.signal(kind, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for kind in fatal:
            signal.signal(kind, signal.SIG_DFL)
