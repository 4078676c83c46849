"""`litebd lab suspects`."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli import archive
from litebd.errors import LiteBDError

if TYPE_CHECKING:
    from litebd.lab.victims.workshop import Workshop


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, nargs="?", metavar="DIR", help="a folder a suspect (default: train the lab's own)")
    add("--only", nargs="+", metavar="NAME", help="only these suspects")
    add("--variant", nargs="+", default=["calibrated"], metavar="NAME", help="an unknown one lists the known ones")
    add("--again", action="store_true", help="score those that today's rule has scored already")


def score(arguments: Namespace, workshop: "Workshop") -> None:
    from litebd.defense.versions import LATEST
    from litebd.lab.experiments.suspects import VARIANTS, merge_suspect, read_suspects, score_suspect
    from litebd.lab.reporting.suspects import Summary
    from litebd.lab.victims.real_size import REPORTED

    root = arguments.folder
    names = sorted(path.parent.name for path in root.glob("*/flags.txt")) if root else list(REPORTED)
    for kind, wanted, known in (("suspect", arguments.only or names, names), ("variant", arguments.variant, VARIANTS)):
        if not known or set(wanted) - set(known):
            raise LiteBDError(f"choose each {kind} from: {', '.join(known) or 'none, for no folder has a flags.txt'}")
    flags = ArgumentParser()
    archive.add_order_options(flags)
    for variant in arguments.variant:
        for name in arguments.only or names:
            key = "ready-made" if root else "own", name, variant
            record = read_suspects(arguments.output).get(key)
            if arguments.again or not record or record["rule"] != LATEST.digest:
                folder = root / name if root else workshop.suspect("reported", name, REPORTED[name])
                given = flags.parse_args(
                    [*shlex.split((folder / "flags.txt").read_text()), "--device", workshop.device]
                )
                record = score_suspect(folder, archive.order_of(given), VARIANTS[variant])
                merge_suspect(arguments.output, key, record, workshop.folder / "suspects.lock")
            print(f"{name}, {variant}: {Summary([record])}", flush=True)
