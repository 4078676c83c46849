"""Which defense meets which victim, in each experiment."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from litebd.errors import LiteBDError
from litebd.lab.experiments.defenses import CURVE, SCALES
from litebd.lab.experiments.transformations import TRANSFORMATIONS
from litebd.lab.victims import attacks
from litebd.lab.victims.datasets import PHOTOS
from litebd.lab.victims.oddities import ODDITIES
from litebd.lab.victims.store import NO_BACKDOOR, VictimId

DATASETS = ("cifar10", "fashion-mnist", "gtsrb")
ARCHITECTURES = {
    "densenet121": "DenseNet-121",
    "mobilenetv3-small": "MobileNetV1",
    "vit-tiny": "ViT-Base",
}  # the paper's
TABLE_4_ATTACKS = ("badnets", "blend", "wanet", "sig", "lf")
FIGURE_1_ATTACKS = ("badnets", "blend", "wanet", "sig", "bpp")

UNCALIBRATED = ("none", "guarded")
DEFAULTS = (*UNCALIBRATED, "no-witness", "calibrated")
OURS = (*DEFAULTS, "shrinkpad")
REALESRGAN = ("guarded-realesrgan", "paper-realesrgan", "authors")
SWINIR = ("guarded-swinir", "paper-swinir", "authors-swinir")
DIFFUSION = ("zip", "sampdetox")
FIGURE_1 = (*TRANSFORMATIONS, "compact-0.5")
TIMED = ("none", "guarded", "paper", "shrinkpad", *REALESRGAN, *SWINIR)


@dataclass(frozen=True)
class Cell:
    """`attack` is the trigger that is scored: the victim's own, or one of the four that the large victim holds."""

    victim: VictimId
    attack: str
    defense: str
    timed: bool = False


def _grid(datasets: Iterable[str], names: Iterable[str], defenses: Iterable[str], **victim: Any) -> list[Cell]:
    return [
        Cell(VictimId(dataset, name, **victim), name, defense)
        for dataset in datasets
        for name in names
        for defense in defenses
    ]


def experiments(datasets: Iterable[str] = DATASETS) -> dict[str, list[Cell]]:
    cifar, fashion = ["cifar10"], ["fashion-mnist"]
    large = VictimId(PHOTOS, "four-backdoors")
    # The diffusion baselines do the same work for every image, so one victim is enough to time them.
    timed = _grid(DATASETS, attacks.PAPER, TIMED) + _grid(cifar, ["badnets"], DIFFUSION)
    sweep = ["guarded-range", *(f"{name}-{scale}" for name in ("guarded", "compact") for scale in SCALES)]
    return {
        "table-1": _grid(datasets, attacks.PAPER, OURS + REALESRGAN),
        "labels-only": _grid(cifar, attacks.PAPER, ["labels-only"]),
        "swinir": _grid(datasets, attacks.PAPER, SWINIR),
        "diffusion": _grid(cifar, attacks.PAPER, DIFFUSION),
        "no-backdoor": _grid(datasets, [NO_BACKDOOR], DEFAULTS),
        "oddities": _grid([*cifar, PHOTOS], ODDITIES, ["guarded"]),
        "table-2": [replace(cell, timed=True) for cell in timed],
        "table-3": _grid(cifar, attacks.PAPER, ("stage-1", "stage-2", "paper-realesrgan")),
        "table-4": [
            cell
            for name in ARCHITECTURES
            for cell in _grid(cifar, (NO_BACKDOOR, *TABLE_4_ATTACKS), UNCALIBRATED, architecture=name)
        ],
        "figure-1": _grid(cifar, FIGURE_1_ATTACKS, FIGURE_1),
        "figure-4": _grid(cifar, attacks.PAPER, sweep),
        "curve": _grid(cifar, attacks.PAPER, [f"calibrated-{share}" for share in CURVE]),
        "retries": _grid(cifar, attacks.PAPER, ["retries"]),
        "variants": _grid(cifar, attacks.VARIANTS, OURS + REALESRGAN),
        "unseen": _grid(fashion, attacks.UNSEEN_MARKS, DEFAULTS) + _grid(cifar, attacks.UNSEEN_COLOURS, DEFAULTS),
        "adaptive": _grid(fashion, attacks.ADAPTIVE, (*DEFAULTS, "paper")),
        "smoothing": _grid(fashion, TABLE_4_ATTACKS, UNCALIBRATED, smoothing=0.1),
        "large": [Cell(large, name, defense) for name in attacks.LARGE for defense in (*UNCALIBRATED, "probes-alone")]
        + _grid([PHOTOS], [NO_BACKDOOR], UNCALIBRATED),
    }


def select(
    names: list[str] | None, datasets: list[str] | None, triggers: list[str] | None, defenses: list[str] | None
) -> list[Cell]:
    """None selects everything. A data set of the user's own gets Table I.

    Table II comes from one run, so a narrower selection replaces it only by naming it.
    """
    plan = experiments(dict.fromkeys([*DATASETS, *(name for name in datasets or () if name != PHOTOS)]))
    everything = [cell for cells in plan.values() for cell in cells]
    for kind, wanted, known in (
        ("experiment", names, plan),
        ("attack", triggers, {cell.attack for cell in everything}),
        ("defense", defenses, {cell.defense for cell in everything}),
    ):
        if unknown := sorted(set(wanted or ()) - set(known)):
            raise LiteBDError(f"unknown {kind} {unknown[0]!r}; choose from {', '.join(sorted(known))}")
    if not names and (datasets or triggers or defenses):
        del plan["table-2"]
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


def by_victim(cells: Iterable[Cell]) -> dict[VictimId, list[Cell]]:
    groups: dict[VictimId, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.victim, []).append(cell)
    return groups
