"""What each part of the rule buys: the figures of a policy that is fitted without it."""

from statistics import fmean

from tqdm import tqdm

from litebd.defense.policy import Policy
from litebd.defense.probes.repairer import KINDS
from litebd.defense.witness.head import SIGNS
from litebd.lab.training.judgements import Weighted, fit, outcome
from litebd.lab.training.tapes import Tape

Table = dict[str, dict[str, dict[str, float]]]  # by the part that is left out, and then by the images' size
SHARES = (0.01, 0.02, 0.03)


def without_witness(policy: Policy, tapes: list[Tape]) -> Table:
    """A probe is left out by giving it no weight and no screen, and a screen by asking it only in the later round."""
    trials: dict[str, tuple[Policy, list[str]]] = {"nothing": (policy, [])}
    for probe in policy.probes:
        trials[probe] = _unscreened(policy, probe), [f"lead: {probe}", f"vote: {probe}"]
    for screen in policy.screens:
        trials[f"{screen}, as a screen"] = _unscreened(policy, screen), []
    trials["what the repairer sees" if policy.repairs else "the detector"] = policy, [*KINDS, "mark"]
    weighted = [(tape, 1.0) for tape in tapes]
    return {
        part: _figures(fit(trial, weighted, unused), weighted)
        for part, (trial, unused) in tqdm(trials.items(), desc="ablating")
    }


def _unscreened(policy: Policy, probe: str) -> Policy:
    screens = {name: fall for name, fall in policy.screens.items() if name != probe}
    return policy.but(screens=screens, spread_of=tuple(screens))


def with_witness(policy: Policy, tapes: Weighted) -> Table:
    leads = [f"{family}: {probe}" for probe in policy.probes for family in ("lead", "vote")]
    parts = {
        "nothing": [],
        "the probes and the detector": [*leads, "mark", "seconded", "probes alone"],
        "sureness": ["sureness", "oversureness"],
        "damage and oddness": [*SIGNS, "oddest"],
    }
    return {part: _figures(fit(policy, tapes, unused), tapes) for part, unused in tqdm(parts.items(), desc="ablating")}


def _figures(policy: Policy, tapes: Weighted) -> dict[str, dict[str, float]]:
    """Means over SHARES and the backdoored victims of each size."""
    figures = {}
    for size, large in (("small", False), ("large", True)):
        chosen = [tape for tape, weight in tapes if weight == 1 and len(tape.recordings) > 1 and tape.large == large]
        if outcomes := [outcome(policy, tape, share) for tape in chosen for share in SHARES]:
            figures[size] = {key: round(fmean(each[key] for each in outcomes), 4) for key in outcomes[0]}
    return figures
