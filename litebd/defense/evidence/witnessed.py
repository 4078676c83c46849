"""The entries that need a witness: evidence against the first label, and support for another."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.evidence.findings import Findings, lead_of, score_of, without
from litebd.defense.evidence.table import Evidence, from_probes, votes
from litebd.defense.probes.table import Probe
from litebd.defense.witness.head import SIGNS

LEAST_CHANCE = 0.02  # of the likeliest label's; the witness rejects a label that has less in both of its looks


def _opinion(findings: Findings, look: int) -> Tensor:
    return findings.readings[look].opinion


def _known(labels: Tensor, opinion: Tensor) -> Tensor:
    """With labels only, the witness's last choice stands for every label that calibration did not see."""
    return labels.clamp(max=opinion.shape[2] - 1)


def _doubt(look: int) -> Callable[[Findings], Tensor]:
    """The witness's log-odds for its best other label against the first."""
    return lambda f: -lead_of(_known(f.first, _opinion(f, look)), _opinion(f, look)).clamp(-8, 5) / 3


def _surprise(findings: Findings) -> Tensor:
    """How much less likely the witness finds the first label than a guess would. A witness with no skill gives 0."""
    opinion = _opinion(findings, 0)
    return -(score_of(_known(findings.first, opinion), opinion).exp() * opinion.shape[2]).log() / 2


def _excess(names: Iterable[str], low: float, high: float, unit: float = 2) -> Callable[[Findings], Tensor]:
    """How far the highest of these signs is above `low`. Looking ordinary is no proof that an image is clean."""
    return lambda f: (torch.stack([f.readings[0].signs[name] for name in names]).amax(0).clamp(low, high) - low) / unit


def _seconded(findings: Findings) -> Tensor:
    """The share of the probes that give the witness's best other label."""
    opinion = _opinion(findings, 0) + _opinion(findings, 1)
    other = without(_known(findings.first, opinion), opinion).argmax(2, keepdim=True)
    return (findings.labels[..., findings.purifiers] == other).float().mean(2)


# From one query and one look: all that the screen has.
AT_FIRST_SIGHT: Evidence = {
    "doubt": _doubt(0),
    "surprise": _surprise,
    "sureness": _excess(["lead"], 0, 1, unit=1),
    "oversureness": _excess(["lead"], 1, 2.5, unit=1),
    **{name: _excess([name], 0, 6) for name in SIGNS},
    "oddest": _excess(SIGNS, 2, 6),
}


def evidence(probes: Iterable[Probe], without_witness: Callable[[Findings], Tensor]) -> Evidence:
    """The probes speak mostly through the log-odds that the rule would give with no witness."""

    def verdict(findings: Findings) -> Tensor:
        return without_witness(findings).clamp(-4, 6) / 2

    direct = ("mark", *(f"lead: {probe.name}" for probe in probes if probe.transplant))
    return {
        **AT_FIRST_SIGHT,
        "doubt, restored": _doubt(1),
        "probes": verdict,
        "probes, small image": lambda f: verdict(f) * (1 - f.signs["large"]),
        "large image": lambda f: f.signs["large"],
        **{name: entry for name, entry in from_probes(probes).items() if name in direct},
    }


def trust(probes: Iterable[Probe]) -> Evidence:
    """What tells a clean image that the classifier has right from one that it has wrong."""
    everything = AT_FIRST_SIGHT | from_probes(probes) | {"seconded": _seconded}
    return {name: everything[name] for name in ("doubt", "sureness", "seconded", "lead: first")}


def support(probes: Iterable[Probe]) -> Evidence:
    """Entries that give (N, H, K): how much each speaks for each label."""

    def vote(name: str, by_scores: Callable[[Findings], Tensor]) -> Callable[[Findings], Tensor]:
        def by_label(findings: Findings) -> Tensor:
            opinion = _opinion(findings, 0)
            return F.one_hot(_known(findings.replies[:, :, findings.place(name)], opinion), opinion.shape[2]).float()

        return lambda f: by_scores(f) if f.scored else by_label(f)

    looks = {"witness": lambda f: _opinion(f, 0), "witness, restored": lambda f: _opinion(f, 1)}
    return looks | {name: vote(name, entry) for name, entry in votes(probes).items()}


def allowed(findings: Findings) -> Tensor:
    """(N, H, K): the labels that an image may be moved to."""
    if not findings.readings:
        return without(findings.first, torch.zeros_like(findings.replies[:, :, 0])) == 0
    opinions = torch.stack([reading.opinion for reading in findings.readings])
    chances = (opinions - opinions.amax(3, keepdim=True)).amax(0).exp()
    if not findings.scored:
        chances[..., -1] = 0
    return without(_known(findings.first, chances), chances) >= LEAST_CHANCE


def disputed(findings: Findings) -> Tensor:
    """(N, H): where the witness finds another label clearly likelier than the first."""
    if not findings.readings:
        return torch.zeros_like(findings.first, dtype=torch.bool)
    return _doubt(0)(findings) + _doubt(1)(findings) > 0.5
