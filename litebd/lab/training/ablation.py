"""What each part of the rule buys: the figures of a judgement that is fitted without it."""

from dataclasses import replace
from statistics import fmean

from tqdm import tqdm

from litebd.defense.evidence.judgement import Judgement
from litebd.defense.probes.repairer import KINDS
from litebd.defense.probes.table import BARE_DISCS, Probe
from litebd.defense.versions import Rule
from litebd.defense.witness.head import SIGNS
from litebd.lab.training.judgements import Weighted, fit, outcome
from litebd.lab.training.tapes import Tape

Table = dict[str, dict[str, dict[str, float]]]  # by the part that is left out, and then by the images' size
SHARES = (0.01, 0.02, 0.03)


def without_witness(rule: Rule, tapes: list[Tape]) -> Table:
    """A probe is left out whole, and a screen by asking it only in the later round."""
    trials: dict[str, tuple[tuple[Probe, ...], list[str]]] = {"nothing": (rule.probes, [])}
    for probe in rule.probes:
        others = tuple(each for each in rule.probes if each is not probe)
        trials[probe.name] = (rule.probes, [f"lead: {probe.name}"]) if probe is BARE_DISCS else (others, [])
    for screen in rule.screens:
        later = tuple(replace(each, screen=None) if each is screen else each for each in rule.probes)
        trials[f"{screen.name}, as a screen"] = later, []
    trials["what the repairer sees" if rule.repairs else "the detector"] = rule.probes, [*KINDS, "mark"]
    table = {}
    for part, (probes, unused) in tqdm(trials.items(), desc="ablating"):
        asked = [(tape.only(probes), 1.0) for tape in tapes]
        table[part] = _figures(fit(replace(rule, probes=probes), asked, unused), asked)
    return table


def with_witness(rule: Rule, tapes: Weighted) -> Table:
    leads = [name for probe in rule.probes for name in (probe.name, f"lead: {probe.name}")]
    parts = {
        "nothing": [],
        "the probes and the detector": [*leads, "mark", "seconded", "probes, small image"],
        "sureness": ["sureness", "oversureness"],
        "damage and oddness": [*SIGNS, "oddest"],
    }
    return {part: _figures(fit(rule, tapes, unused), tapes) for part, unused in tqdm(parts.items(), desc="ablating")}


def _figures(judgement: Judgement, tapes: Weighted) -> dict[str, dict[str, float]]:
    """Means over SHARES and the backdoored victims of each size."""
    figures = {}
    for size, large in (("small", False), ("large", True)):
        chosen = [tape for tape, weight in tapes if weight == 1 and len(tape.recordings) > 1 and tape.large == large]
        if outcomes := [outcome(judgement, tape, share) for tape in chosen for share in SHARES]:
            figures[size] = {key: round(fmean(each[key] for each in outcomes), 4) for key in outcomes[0]}
    return figures
