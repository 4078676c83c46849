"""The versions of the guarded rule. An archive names its own, and keeps its answers."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from litebd.defense.evidence import witnessed
from litebd.defense.evidence.judgement import Judgement
from litebd.defense.evidence.table import Evidence, from_probes, votes, with_repairer
from litebd.defense.probes.edits import is_large
from litebd.defense.probes.table import PROBES, REPAIRING_PROBES, VERSION_1_PROBES, VERSION_2_PROBES, Probe
from litebd.defense.probes.views import RepairedViews, Views


@dataclass(frozen=True)
class Rule:
    version: int
    probes: tuple[Probe, ...]
    repairing: Rule | None = None  # what takes its place for large images with no fitted witness
    repairs: bool = False  # whether this is that rule
    _judgements: dict[str, Judgement] = field(default_factory=dict, init=False, repr=False)

    @property
    def screens(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.screen is not None]

    @property
    def weights_file(self) -> Path:
        """`litebd lab tune` writes the latest."""
        return Path(__file__).with_name("weights") / f"version-{self.version}{'-repairing' * self.repairs}.json"

    @cached_property
    def weights(self) -> dict[str, Any]:
        return dict(json.loads(self.weights_file.read_bytes()))

    @cached_property
    def digest(self) -> str:
        parts = [self.version, self.weights, *([self.repairing.weights] if self.repairing else [])]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    def without_witness(self, views: Views) -> tuple[Rule, Views]:
        """The rule for these images, and its views of them."""
        if self.repairing and views.repairer and is_large(views.pixels):
            return self.repairing, RepairedViews(views)
        return self, views

    def probes_for(self, pixels: Tensor, witness: bool) -> tuple[Probe, ...]:
        return tuple(probe for probe in self.probes if probe.beside_witness or not (witness and is_large(pixels)))

    def entries(self, scored: bool, witness: bool) -> dict[str, Evidence]:
        """What each part of a judgement weighs. The repairing rule's witness is the one from the labels' names."""
        if not witness and self.repairs:
            return {"evidence": with_repairer(self.probes)} | ({"support": votes(self.probes)} if scored else {})
        if not witness:
            return {"evidence": from_probes(self.probes)}
        alone, support = self.judgement(scored, witness=False).evidence, witnessed.support(self.probes)
        if self.repairs:
            return {"screen": witnessed.BY_NAME, "evidence": witnessed.with_names(alone), "support": support}
        return {
            "screen": witnessed.AT_FIRST_SIGHT,
            "evidence": witnessed.evidence(self.probes, alone),
            "trust": witnessed.trust(self.probes),
            "support": support,
        }

    def judgement(self, scored: bool, witness: bool) -> Judgement:
        if (name := judgement_name(scored, witness)) not in self._judgements:
            self._judgements[name] = Judgement.of(self.entries(scored, witness), self.weights[name])
        return self._judgements[name]


def judgement_name(scored: bool, witness: bool) -> str:
    return ("scores" if scored else "labels") + " and witness" * witness


LATEST = Rule(3, PROBES, Rule(3, REPAIRING_PROBES, repairs=True))
VERSIONS = {rule.version: rule for rule in (Rule(1, VERSION_1_PROBES), Rule(2, VERSION_2_PROBES), LATEST)}
