"""Write `results.md`, `paper.md` and their plots from the data files."""

import json
from pathlib import Path
from typing import Any

import jinja2

from litebd.defense.options import Options
from litebd.files import atomic
from litebd.lab.experiments import defenses, plan, scenario
from litebd.lab.experiments.records import read_results
from litebd.lab.experiments.suspects import read_suspects
from litebd.lab.reporting import plots
from litebd.lab.reporting.suspects import Suspects
from litebd.lab.reporting.tables import Tables
from litebd.lab.victims import attacks
from litebd.lab.victims.datasets import PHOTOS

TITLES = {"cifar10": "CIFAR-10", "fashion-mnist": "Fashion-MNIST", "gtsrb": "GTSRB"}
PLOTS = {"trade-off.png": plots.trade_off, "transformations.png": plots.transformations, "scales.png": plots.scales}


def write_report(output: Path) -> Path:
    tables = Tables(read_results(output))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    present = {dataset for dataset, *_ in tables.records}
    values = {
        "t": tables,
        "suspects": Suspects(read_suspects(output)),
        "datasets": {name: TITLES.get(name, name) for name in (*TITLES, *sorted(present - {*TITLES, PHOTOS}))},
        "own_datasets": TITLES,
        "scenario": scenario,
        "attacks": attacks,
        "defenses": defenses,
        "plan": plan,
        "defaults": Options(),
        "ablation": _read(output / "data" / "ablation.json"),
        "times": _read(output / "data" / "times.json"),
    }
    for name in ("results.md", "paper.md"):
        with atomic(output / name) as partial:
            partial.write_text(environment.get_template(f"{name}.j2").render(values), "utf-8")
    for name, plot in PLOTS.items():
        plot(tables).savefig(output / name, dpi=110)
    return output / "results.md"


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}
