"""The entries that need a witness: evidence against the first label, and support for another."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.evidence.findings import Findings, lead_of, score_of, without
from litebd.defense.evidence.table import Evidence, from_probes, votes
from litebd.defense.probes.table import Probe
from litebd.defense.witness.head import SIGNS

LEAST_CHANCE = 0.02  # of the likeliest label's; the witness rejects a label that has less
ABSTAINING = 2.0  # the doubt about a label whose name is not understood, which is too much to clear it


def _known(labels: Tensor, opinion: Tensor) -> Tensor:
    """With labels only, the witness's last choice stands for every label that it does not know."""
    return labels.clamp(max=opinion.shape[2] - 1)


def _sign(findings: Findings, name: str) -> Tensor:
    assert findings.reading
    return findings.reading.signs[name]


def _doubt(findings: Findings) -> Tensor:
    """The witness's log-odds for its best other label against the first."""
    return -lead_of(_known(findings.first, findings.opinion), findings.opinion)


def _surprise(findings: Findings) -> Tensor:
    """How much less likely the witness finds the first label than a guess would. A witness with no skill gives 0."""
    opinion = findings.opinion
    return -(score_of(_known(findings.first, opinion), opinion).exp() * opinion.shape[2]).log() / 2


def _excess(names: Iterable[str], low: float, high: float, unit: float = 2) -> Callable[[Findings], Tensor]:
    """How far the highest of these signs is above `low`. Looking ordinary is no proof that an image is clean."""
    return lambda f: (torch.stack([_sign(f, name) for name in names]).amax(0).clamp(low, high) - low) / unit


def _seconded(findings: Findings) -> Tensor:
    """The share of the probes that give the witness's best other label."""
    other = without(_known(findings.first, findings.opinion), findings.opinion).argmax(2, keepdim=True)
    return (findings.labels[..., findings.purifiers] == other).float().mean(2)


def _verdict(alone: Callable[[Findings], Tensor], findings: Findings) -> Tensor:
    """The log-odds that the rule would give with no witness."""
    return alone(findings).clamp(-4, 6) / 2


# From one query and one look: all that the screen has.
AT_FIRST_SIGHT: Evidence = {
    "doubt": lambda f: _doubt(f).clamp(-5, 8) / 3,
    "surprise": _surprise,
    "sureness": _excess(["lead"], 0, 1, unit=1),
    "oversureness": _excess(["lead"], 1, 2.5, unit=1),
    **{name: _excess([name], 0, 6) for name in SIGNS},
    "oddest": _excess(SIGNS, 2, 6),
}
BY_NAME: Evidence = {"doubt": lambda f: torch.where(_sign(f, "understood") > 0, _doubt(f), ABSTAINING)}


def evidence(probes: Sequence[Probe], alone: Callable[[Findings], Tensor]) -> Evidence:
    """On a large image the probes' own verdict adds nothing to the witness's, so some of them are not asked."""

    def verdict(findings: Findings) -> Tensor:
        small = 1 - findings.signs["large"]
        return _verdict(alone, findings) * small if len(findings.probes) == len(probes) else small

    direct = ("mark", *(f"lead: {probe.name}" for probe in probes if probe.transplant))
    return {
        **AT_FIRST_SIGHT,
        "seconded": _seconded,
        "probes, small image": verdict,
        "large image": lambda f: f.signs["large"],
        **{name: entry for name, entry in from_probes(probes).items() if name in direct},
    }


def with_names(alone: Callable[[Findings], Tensor]) -> Evidence:
    """Doubt grows with the number of labels that are alike, and surprise does not."""
    return {
        "surprise": lambda f: _surprise(f).clamp(-1, 4) * _sign(f, "understood"),
        "probes": lambda f: _verdict(alone, f),
        "lead: first": from_probes(())["lead: first"],
    }


def trust(probes: Iterable[Probe]) -> Evidence:
    """What tells a clean image that the classifier has right from one that it has wrong."""
    everything = AT_FIRST_SIGHT | from_probes(probes) | {"seconded": _seconded}
    return {name: everything[name] for name in ("doubt", "sureness", "seconded", "lead: first")}


def support(probes: Iterable[Probe]) -> Evidence:
    """Entries that give (N, H, K): how much each speaks for each label."""

    def vote(name: str, by_scores: Callable[[Findings], Tensor]) -> Callable[[Findings], Tensor]:
        def entry(f: Findings) -> Tensor:
            if name not in f.names:
                return torch.zeros_like(f.opinion)
            if f.scored:
                return by_scores(f)
            return F.one_hot(_known(f.replies[:, :, f.place(name)], f.opinion), f.opinion.shape[2]).float()

        return entry

    return {"witness": lambda f: f.opinion} | {name: vote(name, entry) for name, entry in votes(probes).items()}


def allowed(findings: Findings) -> Tensor:
    """(N, H, K): the labels that an image may be moved to."""
    if findings.reading is None:
        return without(findings.first, torch.zeros_like(findings.replies[:, :, 0])) == 0
    chances = (findings.opinion - findings.opinion.amax(2, keepdim=True)).exp()
    if not findings.scored:
        chances[..., -1] = 0
    return without(_known(findings.first, chances), chances) >= LEAST_CHANCE


def disputed(findings: Findings) -> Tensor:
    """(N, H): where the witness finds another label clearly likelier than the first."""
    return _doubt(findings) > 0.75 if findings.reading else torch.zeros_like(findings.first, dtype=torch.bool)
