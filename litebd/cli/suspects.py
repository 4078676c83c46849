"""`litebd lab suspects`, `litebd lab drills` and `litebd lab audits`."""

import shlex
import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli import archive
from litebd.cli.arguments import count
from litebd.errors import LiteBDError

if TYPE_CHECKING:
    from litebd.archive.building import Order
    from litebd.lab.victims.store import VictimStore


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, nargs="?", metavar="DIR", help="a folder a suspect (default: train the lab's own)")
    add("--only", nargs="+", metavar="NAME", help="only these suspects")
    add("--variant", nargs="+", default=["calibrated"], metavar="NAME", help="an unknown one lists the known ones")
    add("--again", action="store_true", help="score those that today's rule has scored already")


def score(arguments: Namespace, store: VictimStore) -> None:
    from litebd.defense import policies
    from litebd.lab.experiments.suspects import VARIANTS, merge_suspect, read_suspects, score_suspect
    from litebd.lab.reporting.suspects import Summary
    from litebd.lab.victims.plans import REPORTED

    root = arguments.folder
    names = sorted(path.parent.name for path in root.glob("*/flags.txt")) if root else list(REPORTED)
    for kind, wanted, known in (("suspect", arguments.only or names, names), ("variant", arguments.variant, VARIANTS)):
        if not known or set(wanted) - set(known):
            raise LiteBDError(f"choose each {kind} from: {', '.join(known) or 'none, for no folder has a flags.txt'}")
    for variant in arguments.variant:
        for name in arguments.only or names:
            key = "ready-made" if root else "own", name, variant
            record = read_suspects(arguments.output).get(key)
            if arguments.again or not record or record["rule"] != policies.digest():
                folder = root / name if root else store.suspect("reported", name, REPORTED[name])
                archives = store.folder / "archives" / variant / name
                record = score_suspect(folder, _order(folder, store), VARIANTS[variant], archives, changes=not root)
                merge_suspect(arguments.output, key, record, store.folder / "suspects.lock")
            print(f"{name}, {variant}: {Summary([record])}", flush=True)


def add_drill_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="*", metavar="DIR", help="a suspect's folder; with none, only print the table")
    add("--variant", choices=("calibrated", "uncalibrated"), default="calibrated", help="default: %(default)s")
    add("--images", type=count, default=40, metavar="N", help="a trigger (default: %(default)s)")


def compare_drills(arguments: Namespace, store: VictimStore) -> None:
    from litebd.lab.experiments.drills import compare, read_comparisons, save_comparison, table

    for folder in arguments.folders:
        places = store.folder / "archives", arguments.output
        comparison = compare(folder, _order(folder, store), arguments.variant, arguments.images, *places)
        save_comparison(arguments.output, arguments.variant, folder.name, comparison)
    print(table(read_comparisons(arguments.output).get(arguments.variant, {})))


def add_audit_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="a suspect's folder; one with no targets is honest")
    add("--archives", type=Path, metavar="DIR", help="holds NAME.mar for each (default: calibrate them)")
    add("--attacks", type=count, default=50, metavar="N", help="to log of each trigger (default: %(default)s)")
    add("--innocent", type=count, default=400, metavar="N", help="clean images to send (default: %(default)s)")


def audit(arguments: Namespace, store: VictimStore) -> None:
    from litebd.archive.building import build_archive
    from litebd.archive.opening import open_archive
    from litebd.lab.experiments.audits import audit_suspect, save_audit, totals

    for folder in arguments.folders:
        order = _order(folder, store)
        with tempfile.TemporaryDirectory() as temporary:
            archive = (arguments.archives or Path(temporary)) / f"{folder.name}.mar"
            if not archive.exists():
                settings, images = order.settings | {"seed": "report"}, folder / "calibration"
                build_archive(replace(order, name=folder.name, calibration=images, settings=settings), archive.parent)
            contents = open_archive(archive, order.device, order.source.trusted)
        record = audit_suspect(contents, folder, arguments.attacks, arguments.innocent)
        records = save_audit(arguments.output, folder.name, record)
        print(f"{folder.name}: {record}", flush=True)
    print(totals(records.values()))


def _order(folder: Path, store: VictimStore) -> Order:
    archive.add_order_options(flags := ArgumentParser())
    words = [*shlex.split((folder / "flags.txt").read_text()), "--device", store.device]
    return archive.order_of(flags.parse_args(words))
