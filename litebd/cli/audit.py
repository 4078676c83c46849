"""`litebd audit`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli.arguments import Commands, add_force, add_model_options
from litebd.errors import LiteBDError
from litebd.files import refuse_to_replace
from litebd.progress import note

if TYPE_CHECKING:
    from litebd.evaluation.audit.log import Entry


def register(commands: Commands) -> None:
    parser = commands.add_parser("audit", help="find the trigger behind overruled answers, and prove it by replay")
    add = parser.add_argument
    add("log", type=Path, metavar="DIR", help="the archive's audit_dir, or a file of what `litebd predict` printed")
    add("--archive", type=Path, metavar="ARCHIVE", help="the .mar that was served (without it, only a summary)")
    add("--clean", type=Path, metavar="DIR", help="clean images to replay each trigger on; they need no labels")
    add("--output", type=Path, default=Path("reports"), metavar="DIR", help="for audit.* (default: reports)")
    add("--sheet", type=Path, metavar="FILE.png", help="draw the newest images (a summary's default: audit.png)")
    add_force(parser)
    add_model_options(parser)
    parser.set_defaults(run=_audit)


def _audit(arguments: Namespace) -> None:
    if bool(arguments.archive) != bool(arguments.clean):
        raise LiteBDError("a replay needs both --archive ARCHIVE and --clean DIR")

    from litebd.evaluation.audit.log import read_log, summary
    from litebd.evaluation.audit.sheet import is_sheet, save_sheet

    sheet = arguments.sheet or (None if arguments.archive else arguments.output / "audit.png")
    if sheet and sheet.exists() and not (arguments.force or is_sheet(sheet)):
        raise refuse_to_replace(sheet, "is not an audit sheet")
    entries, unreadable = read_log(arguments.log)
    if unreadable:
        note(f"skipped {unreadable} line(s) that are not audit entries")
    if arguments.archive:
        _investigate(entries, arguments)
    else:
        print(summary(entries), "\nTo find a trigger and prove it, add --archive ARCHIVE --clean DIR", sep="\n")
    if sheet and save_sheet(entries, sheet):
        print(f"Wrote {sheet}")


def _investigate(entries: list[Entry], arguments: Namespace) -> None:
    from litebd.archive.opening import open_archive
    from litebd.evaluation.audit.findings import Investigation
    from litebd.evaluation.reporting.audit import AuditReport
    from litebd.evaluation.reporting.writing import destinations
    from litebd.images import find_images

    clean, paths = find_images([arguments.clean]), destinations(arguments.output, "audit", arguments.force)
    contents = open_archive(arguments.archive, arguments.device, arguments.trust_model_code)
    found = Investigation(contents, entries, clean, note)
    if entries and not found.examined:
        raise LiteBDError(f"no entry in {arguments.log} has both a readable image and a label of {arguments.archive}")
    if found.examined < len(entries):
        note(f"examined {found.examined:,} of {len(entries):,} entries: the strongest of each label that could be read")
    report = AuditReport(contents, entries, found)
    report.write(paths)
    print(report.text(), "\nWrote {} and {}".format(*paths), sep="\n")
