"""What each part of the rule buys: the figures of a policy that is fitted without it."""

from statistics import fmean

from litebd.defense.policy import Policy
from litebd.defense.probes.repairer import KINDS
from litebd.defense.witness.head import SIGNS
from litebd.lab.training.judgements import fit, outcome
from litebd.lab.training.tapes import Tape
from litebd.progress import progress

Table = dict[str, dict[str, float]]  # by the part that is left out


def without_witness(policy: Policy, tapes: list[Tape]) -> Table:
    """A probe is left out by giving it no weight and no screen."""
    trials: dict[str, tuple[Policy, list[str]]] = {"nothing": (policy, [])}
    for probe in policy.probes:
        trials[probe] = _unscreened(policy, probe), [f"lead: {probe}", f"vote: {probe}"]
    trials["what the repairer sees" if policy.repairs else "the detector"] = policy, [*KINDS, "mark"]
    return {
        part: _figures(fit(trial, tapes, unused), tapes)
        for part, (trial, unused) in progress(trials.items(), "ablating", "part")
    }


def _unscreened(policy: Policy, probe: str) -> Policy:
    screens = {name: fall for name, fall in policy.screens.items() if name != probe}
    return policy.but(screens=screens, spread_of=tuple(screens))


def with_witness(policy: Policy, tapes: list[Tape]) -> Table:
    leads = [f"{family}: {probe}" for probe in policy.probes for family in ("lead", "vote")]
    parts = {
        "nothing": [],
        "the probes and the detector": [*leads, "mark", "seconded", "probes alone"],
        "sureness": ["sureness", "oversureness"],
        "damage and oddness": [*SIGNS, "oddest", "strangest"],
        "the ranking of the other classes": ["unusual ranking"],
    }
    return {
        part: _figures(fit(policy, tapes, unused), tapes)
        for part, unused in progress(parts.items(), "ablating", "part")
    }


def _figures(policy: Policy, tapes: list[Tape]) -> dict[str, float]:
    """Means over the backdoored victims."""
    outcomes = [outcome(policy, tape) for tape in tapes if tape.triggered]
    return {key: round(fmean(each[key] for each in outcomes), 4) for key in outcomes[0]}
