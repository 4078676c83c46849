"""Write `results.md` and its plot from the data files."""

import json
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from litebd.defense.options import Options
from litebd.files import atomic
from litebd.lab import arena, attacks, plan
from litebd.lab.results import read_results
from litebd.lab.tables import Tables

TITLES = {"cifar10": "CIFAR-10", "fashion-mnist": "Fashion-MNIST", "gtsrb": "GTSRB"}
# Points of CA lost, ASR, and PA over undefended CA.
GOALS = {"cifar10": (1.5, 0.035, 0.92), "fashion-mnist": (1.5, 0.055, 0.88), "gtsrb": (1.3, 0.10, 0.88)}


def write_report(output: Path) -> Path:
    tables = Tables(read_results(output))
    ablation = output / "data" / "ablation.json"
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    present = {dataset for dataset, *_ in tables.records}
    page = environment.get_template("results.md.j2").render(
        t=tables,
        datasets={name: TITLES.get(name, name) for name in (*TITLES, *sorted(present - {*TITLES, "photos"}))},
        goals=GOALS,
        arena=arena,
        attacks=attacks,
        plan=plan,
        share=Options().false_alarms,
        ablation=json.loads(ablation.read_bytes()) if ablation.exists() else {},
    )
    with atomic(output / "results.md") as partial:
        partial.write_text(page, "utf-8")
    _trade_off(tables).savefig(output / "trade-off.png", dpi=110)
    return output / "results.md"


def _trade_off(tables: Tables) -> Figure:
    figure = Figure((7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    shares = {share: f"calibrated-{share}" for share in arena.CURVE} | {Options().false_alarms: "calibrated"}
    curve = {share: found for share in sorted(shares) if (found := tables.get("cifar10", attacks.PAPER, shares[share]))}
    axes.plot([f.ca for f in curve.values()], [f.asr for f in curve.values()], ".-", label="guarded, by false_alarms")
    for share, figures in curve.items():
        axes.annotate(f"{share:.1%}", (figures.ca, figures.asr), xytext=(6, -3), textcoords="offset points", fontsize=8)
    for name, marker in zip([name for name in plan.COMPARED if name != "calibrated"], "X*s^DvP", strict=True):
        if found := tables.get("cifar10", attacks.PAPER, name):
            axes.plot(found.ca, found.asr, marker, label=arena.DEFENSES[name].title.replace("`", ""))
    axes.set(title="CIFAR-10, mean over the ten attacks", ylim=(0.02, 1.1))
    axes.set(xlabel="clean accuracy (higher is better)", ylabel="attack success rate (lower is better)", yscale="log")
    axes.set_yticks(ticks := (0.02, 0.05, 0.1, 0.2, 0.5, 1), map(str, ticks))
    axes.legend(fontsize=8, loc="lower left")
    axes.grid(alpha=0.3)
    return figure
