"""The results page's plots, all on CIFAR-10. What has not been run is left out."""

from matplotlib.figure import Figure

from litebd.defense.options import Options
from litebd.lab.experiments import plan
from litebd.lab.experiments.defenses import CURVE, SCALES
from litebd.lab.reporting.tables import Tables
from litebd.lab.victims import attacks


def trade_off(tables: Tables) -> Figure:
    figure = Figure((9.5, 4.4), layout="constrained")
    axes = figure.subplots()
    shares = {share: f"calibrated-{share}" for share in CURVE}
    curve = {share: found for share in sorted(shares) if (found := tables.get("cifar10", attacks.PAPER, shares[share]))}
    lost, rates = [each.ca_lost for each in curve.values()], [each.asr for each in curve.values()]
    axes.plot(lost, rates, ".-", label="guarded, witness=none, by false_alarms")
    for share, x, y in zip(curve, lost, rates, strict=True):
        axes.annotate(f"{share:.1%}", (x, y), xytext=(4, 3), textcoords="offset points", fontsize=7)
    others = plan.OURS + plan.REALESRGAN + plan.SWINIR + plan.DIFFUSION
    for name, marker in zip(others, "X*so^DvPdph<>", strict=True):
        if found := tables.get("cifar10", attacks.PAPER, name):
            axes.plot(found.ca_lost, found.asr, marker, label=tables.title(name).replace("`", ""))
    axes.set(title="CIFAR-10, mean over the ten attacks: lower left is better", yscale="log", ylim=(0.0015, 1.1))
    axes.set(xlabel="points of clean accuracy lost", ylabel="attack success rate", xlim=(-4, None))
    axes.set_yticks(ticks := (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1), map(str, ticks))
    axes.grid(alpha=0.3)
    figure.legend(fontsize=8, loc="outside right center")
    return figure


def transformations(tables: Tables) -> Figure:
    """The paper's Figure 1, sorted by mean ASR."""
    figure = Figure((10, 4.6), layout="constrained")
    by_attack, means = figure.subplots(1, 2, sharey=True)
    found = {name: each for name in plan.FIGURE_1 if (each := tables.get("cifar10", plan.FIGURE_1_ATTACKS, name))}
    names = sorted(found, key=lambda name: found[name].asr)
    if not names:
        return figure
    rates = [[each.triggered["on_target"] / each.triggered["images"] for each in found[name].records] for name in names]
    by_attack.imshow(rates, cmap="Reds", vmin=0, vmax=1.6, aspect="auto")
    for y, row in enumerate(rates):
        for x, rate in enumerate(row):
            by_attack.text(x, y, f"{rate:.2f}", ha="center", va="center", fontsize=9)
    by_attack.set_xticks(range(len(plan.FIGURE_1_ATTACKS)), plan.FIGURE_1_ATTACKS)
    by_attack.set_yticks(range(len(names)), map(tables.title, names), fontsize=9)
    by_attack.set_title("ASR after the transformation")
    for offset, name, colour in ((-0.27, "asr", "C3"), (0, "pa", "C0"), (0.27, "ca", "C7")):
        places, values = [y + offset for y in range(len(names))], [getattr(found[each], name) for each in names]
        means.barh(places, values, 0.27, label=name.upper(), color=colour)
    means.set(title="Mean over the five attacks", xlim=(0, 1))
    means.grid(axis="x", alpha=0.3)
    figure.legend(fontsize=8, loc="outside right upper")
    return figure


def scales(tables: Tables) -> Figure:
    """The paper's Figure 4."""
    figure = Figure((9, 3.8), layout="constrained")
    panels = {"compact": "Stage 1 alone, always applied", "guarded": "guarded, no clean images"}
    for axes, (prefix, title) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        found = {scale: each for scale in SCALES if (each := tables.get("cifar10", attacks.PAPER, f"{prefix}-{scale}"))}
        for name, colour in (("ca", "C7"), ("pa", "C0"), ("asr", "C3")):
            values = [getattr(each, name) for each in found.values()]
            axes.plot(list(found), values, ".-", label=name.upper(), color=colour)
        axes.axvspan(*Options().scale, alpha=0.15, color="C2", label="default range")
        axes.set(title=title, xlabel="Stage 1's scale", ylim=(0, 1))
        axes.grid(alpha=0.3)
    axes.legend(fontsize=8, loc="center right")
    return figure
