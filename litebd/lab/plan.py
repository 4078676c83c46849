"""Which defense meets which victim, in each experiment."""

from collections.abc import Iterable
from dataclasses import dataclass

from litebd.errors import LiteBDError
from litebd.lab import attacks
from litebd.lab.arena import CURVE
from litebd.lab.datasets import PHOTOS
from litebd.lab.victims import NO_BACKDOOR, VictimId

DATASETS = ("cifar10", "fashion-mnist", "gtsrb")
SMOOTHED = ("badnets", "blend", "wanet", "sig", "lf")  # the five of the paper's Table IV
COMPARED = (
    "none",
    "guarded",
    "calibrated",
    "labels-only",
    "shrinkpad",
    "guarded-realesrgan",
    "paper-realesrgan",
    "authors",
)


@dataclass(frozen=True)
class Cell:
    """`attack` is the trigger that is scored: the victim's own, or one of the three that the large victim holds."""

    victim: VictimId
    attack: str
    defense: str


def _grid(datasets: Iterable[str], names: Iterable[str], defenses: Iterable[str], smoothing: float = 0.0) -> list[Cell]:
    return [
        Cell(VictimId(dataset, name, smoothing=smoothing), name, defense)
        for dataset in datasets
        for name in names
        for defense in defenses
    ]


def experiments(datasets: Iterable[str] = DATASETS) -> dict[str, list[Cell]]:
    cifar, fashion, guarded = ["cifar10"], ["fashion-mnist"], ("none", "guarded", "calibrated")
    large = VictimId(PHOTOS, "three-backdoors")
    return {
        "table-1": _grid(datasets, attacks.PAPER, COMPARED),
        "no-backdoor": _grid(datasets, [NO_BACKDOOR], guarded),
        "table-3": _grid(cifar, attacks.PAPER, ("stage-1", "stage-2", "paper-realesrgan")),
        "curve": _grid(cifar, attacks.PAPER, [f"calibrated-{share}" for share in CURVE]),
        "retries": _grid(cifar, attacks.PAPER, ["retries"]),
        "variants": _grid(cifar, attacks.VARIANTS, COMPARED),
        "unseen": _grid(fashion, attacks.UNSEEN_MARKS, guarded) + _grid(cifar, attacks.UNSEEN_COLOURS, guarded),
        "adaptive": _grid(fashion, attacks.ADAPTIVE, (*guarded, "labels-only", "paper")),
        "smoothing": _grid(fashion, SMOOTHED, guarded, smoothing=0.1),
        "large": [Cell(large, name, defense) for name in attacks.LARGE for defense in ("none", "guarded", "shrinkpad")]
        + _grid([PHOTOS], [NO_BACKDOOR], ["none"]),
    }


def select(
    names: list[str] | None, datasets: list[str] | None, triggers: list[str] | None, defenses: list[str] | None
) -> list[Cell]:
    """None selects everything. A data set of the user's own gets Table I."""
    plan = experiments(dict.fromkeys([*DATASETS, *(name for name in datasets or () if name != PHOTOS)]))
    everything = [cell for cells in plan.values() for cell in cells]
    for kind, wanted, known in (
        ("experiment", names, plan),
        ("attack", triggers, {cell.attack for cell in everything}),
        ("defense", defenses, {cell.defense for cell in everything}),
    ):
        if unknown := sorted(set(wanted or ()) - set(known)):
            raise LiteBDError(f"unknown {kind} {unknown[0]!r}; choose from {', '.join(sorted(known))}")
    cells = [
        cell
        for name in names or plan
        for cell in plan[name]
        if all(
            not wanted or value in wanted
            for wanted, value in ((datasets, cell.victim.dataset), (triggers, cell.attack), (defenses, cell.defense))
        )
    ]
    if not cells:
        raise LiteBDError("no experiment has that combination of data set, attack and defense")
    return list(dict.fromkeys(cells))
