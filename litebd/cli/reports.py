"""What `litebd evaluate` and `litebd drill` share: their options, and how they finish."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from litebd.cli.arguments import add_archive, add_force, add_model_options, count
from litebd.progress import note

if TYPE_CHECKING:
    from litebd.evaluation.reporting.assessment import Assessment

OVER_A_LIMIT = 3  # apart from 1 for an error, and 2 for a wrong command line


def add_options(parser: ArgumentParser, name: str) -> None:
    add_archive(parser)
    add = parser.add_argument
    add("--clean", type=Path, required=True, metavar="DIR", help="clean images; in a folder a class for accuracy")
    add("--target", metavar="LABEL", help="the attacker's target, by label or index; 'not LABEL' turns one off")
    add("--max-accuracy-loss", type=_share, metavar="SHARE", help="exit with 3 above this, such as 0.01 or 1%%")
    add("--max-asr", type=_share, metavar="SHARE", help="exit with 3 if any trigger succeeds more often than this")
    add("--max-change-loss", type=_share, metavar="SHARE", help="exit with 3 if an everyday change spoils more")
    add("--changed", type=_count, default=50, metavar="N", help="images under each everyday change (default: 50)")
    add("--output", type=Path, default=Path("reports"), metavar="DIR", help=f"for {name}.* (default: reports)")
    add_force(parser)
    add_model_options(parser)


def finish(found: Assessment, paths: tuple[Path, Path], arguments: Namespace) -> int:
    """Print and write the report, and return the exit status."""
    from litebd.evaluation.reporting.report import Report

    report = Report(found)
    for path, why in found.unreadable.items():
        note(f"left out {path!r}: {why}")
    for warning in report.warnings:
        note(f"warning: {warning}")
    report.write(paths)
    print(report.text(), "\nWrote {} and {}".format(*paths), sep="\n")
    limits = (
        ("accuracy-loss", arguments.max_accuracy_loss, found.accuracy_loss),
        ("change-loss", arguments.max_change_loss, found.changes[0].spoiled.value if found.changes else None),
        ("asr", arguments.max_asr, found.worst_asr),
    )
    broken = [(name, most, got) for name, most, got in limits if most is not None and (got is None or got > most)]
    unread = f", with {len(found.unreadable):,} unreadable file(s) counted as failures" if found.unreadable else ""
    for name, most, got in broken:
        cause = "no attack worked undefended" if name == "asr" else "no image was changed"
        outcome = f"nothing was measured, because {cause}" if got is None else f"it was {got:.2%}"
        note(f"--max-{name} is {most:.2%}, and {outcome}{unread * (name != 'change-loss')}")
    return OVER_A_LIMIT if broken else 0


def _count(text: str) -> int:
    return 0 if text == "0" else count(text)


def _share(text: str) -> float:
    try:
        if 0 <= (share := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return share
    except ValueError:
        pass
    raise ArgumentTypeError("give a share from 0 to 1, such as 0.02, or a percentage, such as 2%")
