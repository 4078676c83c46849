"""Every piece of evidence, as one entry: its name, and a function from the findings to (N, H) or (N, 1) values.

Each is bounded, so that none can decide alone.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from litebd.defense.evidence.findings import Findings, without
from litebd.defense.probes.edits import is_large
from litebd.defense.probes.repairer import KINDS
from litebd.defense.probes.table import BARE_DISCS, Probe
from litebd.defense.probes.views import RepairedViews, Views
from litebd.speedups.constants import constant

Evidence = dict[str, Callable[[Findings], Tensor]]

LEAD_LIMIT = 2.5
MARK_RANGE = (-1, 3)
REPAIR_RANGE = (-1, 5)
SUSPECT_MARK = 0.6


def _removed(views: Views) -> Tensor:
    """The log of how much Stage 1 took away, relative to the image's own fine detail."""
    pixels = views.pixels
    detail = pixels.diff(dim=-1).square().mean((1, 2, 3)) + pixels.diff(dim=-2).square().mean((1, 2, 3))
    return (((pixels - views.restored).square().mean((1, 2, 3)) + 1e-5) / (detail + 1e-4)).log() / 2


# What the pixels alone show, as (N,) values.
SIGNS: dict[str, Callable[[Views], Tensor]] = {
    "removed": _removed,
    "mark": lambda views: views.detector(views.pixels),
    "large": lambda views: torch.full_like(views.scales, is_large(views.pixels)),
}


def signs_of(views: Views) -> dict[str, Tensor]:
    """(N, 1) each. Where there is a repairer, its log-odds for each kind of damage take the place of the mark."""
    if isinstance(views, RepairedViews):
        return {
            "large": SIGNS["large"](views)[:, None],
            **dict(zip(KINDS, views.repair.kinds.split(1, 1), strict=True)),
        }
    return {name: sign(views)[:, None] for name, sign in SIGNS.items()}


def from_probes(probes: Iterable[Probe]) -> Evidence:
    def lead(name: str) -> Callable[[Findings], Tensor]:
        return lambda f: f.leads[..., f.place(name)].clamp(-LEAD_LIMIT, LEAD_LIMIT)

    names = ("first", *(probe.name for probe in probes))
    return {f"lead: {name}": lead(name) for name in names} | {
        "lowest lead": lambda f: f.leads[..., f.purifiers].amin(2).clamp(-LEAD_LIMIT, LEAD_LIMIT),
        "agreement": lambda f: (
            (f.labels[..., f.purifiers] == f.backed[..., None]).float().mean(2) * (f.backed != f.first)
        ),
        "removed": lambda f: f.signs["removed"],
        "mark": lambda f: f.signs["mark"].clamp(*MARK_RANGE) / 2,
    }


def with_repairer(probes: Sequence[Probe]) -> Evidence:
    """More of each entry is more suspect, so a lead that a trigger would lose counts the other way."""
    usual = from_probes(probes)
    bare = usual[f"lead: {BARE_DISCS.name}"]

    def lead(probe: Probe) -> Callable[[Findings], Tensor]:
        entry = usual[f"lead: {probe.name}"]
        if probe is BARE_DISCS:  # it can only discount the transplants
            return lambda f: -(bare(f) + 1).clamp(min=0)
        if probe.transplant:  # of two choices, the discs give the first label half the time
            return lambda f: entry(f) - bare(f).clamp(min=0) * (f.scored and f.replies.shape[3] == 2)
        return lambda f: -entry(f)

    def seen(kind: str) -> Callable[[Findings], Tensor]:
        return lambda f: f.signs[kind].clamp(*REPAIR_RANGE) / 2

    kept = {name: usual[name] for name in ("lead: first", "agreement")}
    return kept | {f"lead: {probe.name}": lead(probe) for probe in probes} | {kind: seen(kind) for kind in KINDS}


def votes(probes: Iterable[Probe]) -> Evidence:
    """Entries that give (N, H, K): how much each reply's scores speak for each label but the first."""

    def vote(name: str) -> Callable[[Findings], Tensor]:
        def others(findings: Findings) -> Tensor:
            """Bounded, so that a probe which fires another backdoor has one vote."""
            rest = without(findings.first, findings.replies[:, :, findings.place(name)])
            return ((rest - rest.amax(2, keepdim=True)) / findings.spread).clamp(min=-3)

        return others

    return {name: vote(name) for name in ("first", *(probe.name for probe in probes if not probe.transplant))}


def shaken(findings: Findings) -> Tensor:
    """(N,): whether a screen cut a lead by more than it allows, or the detector or the repairer saw something."""
    leads = findings.leads
    drops = constant(tuple(p.screen for p in findings.probes if p.screen is not None), leads.device, leads.dtype)
    fell = (leads[..., findings.screens] + drops).amin(2) < leads[..., 0]
    marks = torch.stack([values for name, values in findings.signs.items() if name in ("mark", *KINDS)])
    return (fell | (marks.amax(0) > SUSPECT_MARK)).any(1)


def gathered(evidence: Evidence, findings: Findings) -> Tensor:
    """The entries side by side, on a last axis."""
    return torch.stack(torch.broadcast_tensors(*(entry(findings) for entry in evidence.values())), -1)
