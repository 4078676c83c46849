"""All that decides what happens to an image, as one value that an archive stores. `engine.py` runs it.

Probes are named as in `probes/table.py`, and features as in `evidence.py`. Reading a policy does not import torch.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, Self

from pydantic import Field, model_validator

from litebd.errors import LiteBDError
from litebd.validation import Validated

BIAS = "bias"
# Its value is the highest of its rows. A row is a weighted sum of features, by name, plus the entry BIAS.
type Sums = tuple[dict[str, float], ...]


class Clamp(Validated):
    """A feature counts as (its value, kept from `low` to `high`, less `zero`) / `unit`, so none can decide alone."""

    of: str | None = None  # the feature that it is taken from, where one is used under several names
    low: float | None = None
    high: float | None = None
    zero: float = 0
    unit: float = 1


class Weights(Validated):
    suspicion: Sums = ()  # from the first query and the witness, for the gates
    alone: Sums = ()  # the feature "probes alone": the evidence as it would be with no witness
    evidence: Sums = Field(min_length=1)  # the log-odds that the first label comes from a trigger
    support: Sums = ()  # for each other label; with none, only a probe can name the new one
    trust: Sums = ()  # for calibration: the log-odds that the first label of a doubted but clean image is right
    threshold: float  # evidence that is strong on any classifier


class Policy(Validated):
    """Its fields are in the order in which an image meets them."""

    name: str
    half_precision: bool = True  # whether probes may be made and asked about in bfloat16; answers never are

    witness: bool = False  # whether a trusted second opinion reads every image
    clear_below: float | None = None  # an image with no more suspicion than this is left alone after one query

    repairs: bool = False  # whether every probe starts from the repairer's work, and not from the image as sent
    probes: tuple[str, ...]
    # If there are screens, an image meets the other probes only where one of these three holds:
    screens: dict[str, float] = Field(default_factory=dict)  # one of these probes cuts its lead by more than this,
    marks: dict[str, float] = Field(default_factory=dict)  # one of these signs in its pixels is above this,
    probe_above: float | None = None  # or its suspicion is above this.

    spread_of: tuple[str, ...] = Field(("first",), min_length=1)  # the replies whose spread is the unit of a lead
    clamps: dict[str, Clamp] = Field(default_factory=dict)  # by feature; "lead: *" covers every probe's
    scores: Weights | None = None  # for a classifier that gives scores
    labels: Weights | None = None  # for one that gives labels only
    threshold: float | None = None  # a calibration's; without one, the answer changes above the weights' own

    least_chance: float = 0.02  # no image is moved to a label with less of the witness's likeliest label's chance
    dispute: float = 0.75  # of a multi-label answer, the most doubtful label changes, and any with more doubt than this
    scanned_bands: int = Field(0, ge=0)  # tried where the evidence is strong and nothing names a new label

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if unasked := {*self.screens, *self.spread_of} - {"first", *self.probes}:
            raise ValueError(f"{sorted(unasked)} are not among its probes")
        if self.screens and not set(self.spread_of) <= {"first", *self.screens}:
            raise ValueError("the screens are judged before the other probes are asked, so spread_of must be screens")
        if not self.screens and (self.marks or self.probe_above is not None):
            raise ValueError("marks and probe_above need screens")
        gated = self.clear_below is not None or self.probe_above is not None
        if gated and not all(weights.suspicion for weights in (self.scores, self.labels) if weights):
            raise ValueError("clear_below and probe_above need weights for the suspicion")
        return self

    def weights(self, scored: bool) -> Weights:
        if weights := self.scores if scored else self.labels:
            return weights
        raise LiteBDError(f"the policy {self.name} is not for a classifier that gives {kind_of(scored)}")

    def threshold_for(self, scored: bool) -> float:
        return self.weights(scored).threshold if self.threshold is None else self.threshold

    def sources(self, *sums: Iterable[Iterable[str]]) -> set[str]:
        """The features that these sums are taken from."""
        names = {name for rows in sums for row in rows for name in row}
        return {self.clamp(name).of or name for name in names - {BIAS}}

    def clamp(self, feature: str) -> Clamp:
        return self.clamps.get(feature) or self.clamps.get(f"{feature.partition(':')[0]}: *", _UNCLAMPED)

    def but(self, **changes: Any) -> Self:
        """A validated copy."""
        return self.parse(dict(self) | changes)

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


def kind_of(scored: bool) -> str:
    """The field that holds the weights."""
    return "scores" if scored else "labels"


_UNCLAMPED = Clamp()
