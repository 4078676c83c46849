"""`litebd audit`."""

import sys
from argparse import Namespace
from pathlib import Path

from litebd.cli.arguments import Commands, add_force
from litebd.files import refuse_to_replace


def register(commands: Commands) -> None:
    parser = commands.add_parser("audit", help="summarise an audit log, and draw what its images have in common")
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the archive's audit_dir")
    add("--sheet", type=Path, default=Path("reports/audit.png"), metavar="FILE.png", help="default: %(default)s")
    add_force(parser)
    parser.set_defaults(run=_audit)


def _audit(arguments: Namespace) -> None:
    from litebd.evaluation.audit_log import read_log, summary
    from litebd.evaluation.audit_sheet import is_sheet, save_sheet

    if arguments.sheet.exists() and not (arguments.force or is_sheet(arguments.sheet)):
        raise refuse_to_replace(arguments.sheet, "is not an audit sheet")
    entries, unreadable = read_log(arguments.folder)
    if unreadable:
        print(f"litebd: skipped {unreadable} line(s) that are not audit entries", file=sys.stderr)
    print(summary(entries))
    if save_sheet(entries, arguments.sheet):
        print(f"\nWrote {arguments.sheet}")
