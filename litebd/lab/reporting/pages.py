"""Write `results.md` and its plots from the data files."""

import json
from pathlib import Path
from typing import Any

import jinja2

from litebd.defense.options import Options
from litebd.files import atomic
from litebd.lab.experiments import arena, defenses, plan
from litebd.lab.experiments.records import read_results
from litebd.lab.reporting import plots
from litebd.lab.reporting.tables import Tables
from litebd.lab.victims import attacks
from litebd.lab.victims.datasets import PHOTOS

TITLES = {"cifar10": "CIFAR-10", "fashion-mnist": "Fashion-MNIST", "gtsrb": "GTSRB"}
# Points of CA lost, ASR, and PA over undefended CA.
GOALS = {"cifar10": (1.5, 0.035, 0.92), "fashion-mnist": (1.5, 0.055, 0.88), "gtsrb": (1.3, 0.10, 0.88)}
PLOTS = {"trade-off.png": plots.trade_off, "transformations.png": plots.transformations, "scales.png": plots.scales}


def write_report(output: Path) -> Path:
    tables = Tables(read_results(output))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    present = {dataset for dataset, *_ in tables.records}
    page = environment.get_template("results.md.j2").render(
        t=tables,
        datasets={name: TITLES.get(name, name) for name in (*TITLES, *sorted(present - {*TITLES, PHOTOS}))},
        goals=GOALS,
        arena=arena,
        attacks=attacks,
        defenses=defenses,
        plan=plan,
        defaults=Options(),
        ablation=_read(output / "data" / "ablation.json"),
        times=_read(output / "data" / "times.json"),
    )
    with atomic(output / "results.md") as partial:
        partial.write_text(page, "utf-8")
    for name, plot in PLOTS.items():
        plot(tables).savefig(output / name, dpi=110)
    return output / "results.md"


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}
