"""Every piece of evidence, as one entry: its name, and a function from the findings to (N, H) or (N, 1) values.

Each is bounded, so that none can decide alone.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from litebd.defense.evidence.findings import Findings
from litebd.defense.probes.edits import is_large
from litebd.defense.probes.table import Probe
from litebd.defense.probes.views import Views
from litebd.speedups.constants import constant

Evidence = dict[str, Callable[[Findings], Tensor]]

LEAD_LIMIT = 2.5
MARK_RANGE = (-1, 3)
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


def shaken(findings: Findings) -> Tensor:
    """(N,): whether a screen cut a lead by more than it allows, or the detector saw something."""
    leads = findings.leads
    drops = constant(tuple(p.screen for p in findings.probes if p.screen is not None), leads.device, leads.dtype)
    fell = (leads[..., findings.screens] + drops).amin(2) < leads[..., 0]
    return (fell | (findings.signs["mark"] > SUSPECT_MARK)).any(1)


def gathered(evidence: Evidence, findings: Findings) -> Tensor:
    """The entries side by side, on a last axis."""
    return torch.stack(torch.broadcast_tensors(*(entry(findings) for entry in evidence.values())), -1)
