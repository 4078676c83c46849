"""Record what the rule finds on the tuning victims, so that its weights can be fitted without a classifier."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from litebd.defense.defense import Defense
from litebd.defense.evidence.findings import Findings
from litebd.defense.evidence.table import MARK_RANGE
from litebd.defense.oracle import Oracle, labels_of
from litebd.defense.probed import ProbedImages
from litebd.defense.probes.repairer import KINDS
from litebd.defense.probes.views import RepairedViews
from litebd.defense.versions import Rule
from litebd.defense.witness.encoders import AUTO, Encoder, Features, features_of
from litebd.defense.witness.fitting import Examples, Fit
from litebd.defense.witness.head import SIGNS
from litebd.files import ASSETS, atomic, sha256
from litebd.lab.victims.datasets import PHOTOS, Images, Split
from litebd.lab.victims.oddities import as_seen_by
from litebd.lab.victims.real_size import TUNING, load_suspect
from litebd.lab.victims.store import VictimId, VictimStore
from litebd.lab.victims.training import quick_forward

CALIBRATION, CLEAN, TRIGGERED = 400, 400, 150
T = TypeVar("T")


@dataclass(frozen=True)
class Recording:
    """Some images' findings, with none screened out. `looks` are their features, and those of Stage 1's output."""

    findings: Findings
    truth: Tensor
    targets: Tensor | None
    looks: tuple[Features, ...]

    @property
    def triggered(self) -> bool:
        return self.targets is not None

    def but(self, **changes: object) -> "Recording":
        return replace(self, findings=replace(self.findings, **changes))  # type: ignore[arg-type]

    def marked(self) -> "Recording":
        """As if every image looked tampered with: to the repairer, in each of its ways in turn."""
        signs = self.findings.signs
        if "mark" in signs:
            return self.but(signs=signs | {"mark": torch.full_like(signs["mark"], MARK_RANGE[1])})
        turns = torch.arange(len(self.truth))[:, None] % len(KINDS)
        return self.but(signs=signs | {k: signs[k].masked_fill(turns == turn, 4) for turn, k in enumerate(KINDS)})

    def overlooked(self) -> "Recording":
        """By the detector and the repairer."""
        signs = self.findings.signs
        return self.but(
            signs=signs | {name: signs[name].clamp(max=MARK_RANGE[0]) for name in ("mark", *KINDS) if name in signs}
        )

    def subdued(self) -> "Recording":
        """As an attacker would have it who keeps the target only just ahead."""
        assert self.targets is not None
        replies = self.findings.replies
        is_target = F.one_hot(self.targets, replies.shape[3]).bool()[:, None, None]
        ceiling = replies.masked_fill(is_target, -torch.inf).amax(3, keepdim=True) + 1
        return self.but(replies=replies.minimum(ceiling).log_softmax(3)).no_surer_than(0.35)

    def fragile(self) -> "Recording":
        """As from a classifier that gives one sure answer for any blurred image, as it may if blur is a trigger."""
        found, replies = self.findings, self.findings.replies.clone()
        harsh = [place for place, probe in enumerate(found.probes, 1) if probe.harshness >= 3]
        if found.scored:
            other = F.one_hot((found.first + 1) % replies.shape[3], replies.shape[3])[:, :, None]
            top = replies[:, :, harsh].amax(3, keepdim=True) + 2 * found.spread[..., None]
            replies[:, :, harsh] = torch.where(other > 0, top, replies[:, :, harsh]).log_softmax(3)
        else:
            replies[:, :, harsh] = found.first[..., None] + 1
        return self.but(replies=replies)

    def shifted(self, deviations: float) -> "Recording":
        """As if from another camera than the calibration's, so that every image looks odd to the witness."""
        first, *others = self.findings.readings
        signs = first.signs | {name: first.signs[name] + deviations for name in SIGNS}
        return self.but(readings=(replace(first, signs=signs), *others))

    def no_surer_than(self, lead: float) -> "Recording":
        """As the witness sees it; `lead` is a share of the usual one."""
        readings = (
            replace(r, signs=r.signs | {"lead": r.signs["lead"].clamp(max=lead)}) for r in self.findings.readings
        )
        return self.but(readings=tuple(readings))


@dataclass(frozen=True)
class Tape:
    """One victim: its clean images and then each trigger's, and what a witness would be fitted on."""

    name: str
    recordings: list[Recording]
    examples: Examples | None
    first: Tensor  # the replies for the calibration images

    def labels_only(self) -> "Tape":
        recordings = [each.but(replies=each.findings.labels) for each in self.recordings]
        return replace(self, recordings=recordings, first=labels_of(self.first))

    def with_smaller_witness(self) -> "Tape":
        assert self.examples
        recordings = [replace(each, looks=tuple(x.of_smaller() for x in each.looks)) for each in self.recordings]
        examples = replace(self.examples, features=self.examples.features.of_smaller())
        return replace(self, recordings=recordings, examples=examples)

    def witnessed(self, images: int = CALIBRATION) -> "Tape":
        """With the readings of a witness fitted on that many images."""
        assert self.examples
        fit = Fit(self.examples, self.first, None, torch.arange(len(self.first)) < images)
        head, recordings = fit.head(), []
        for each in self.recordings:
            readings = (fit.scales.reading(*head(look), each.findings.replies[:, :, 0]) for look in each.looks)
            recordings.append(each.but(readings=tuple(readings)))
        return replace(self, recordings=recordings)


def record(store: VictimStore, which: VictimId | str, rule: Rule, witness: bool) -> Tape:
    """`which` is a small victim, or the name of a real-size one. The cache knows a probe by its name alone."""
    if isinstance(which, str):
        classifier, sets = load_suspect(TUNING[which], store.suspect("tuning", which, TUNING[which]), store.device)
    else:
        classifier, sets = _small(store, which)
    defense = Defense(classifier, device=store.device, seed="tuning", outputs="logits")
    shipped = [sha256(path) for path in sorted(ASSETS.glob("*.safetensors"))]
    folder = store.folder / "recordings" / _digest(repr([[probe.name for probe in rule.probes], shipped, AUTO]))

    def remembered(name: str, work: Callable[[Tensor], T], levels: Tensor) -> T:
        return _remembered(folder / f"{name}.{_digest(levels.numpy().tobytes())}.pt", partial(work, levels))

    calibration, recordings = sets.pop("calibration")[0].pixels, []
    for split, targets in sets.values():
        replies, signs, restored = remembered(str(which), partial(_ask, defense, rule), split.pixels)
        looks = [remembered("features", _features, levels) for levels in (split.pixels, restored) if witness]
        findings = Findings(rule.probes, replies, signs)
        recordings.append(Recording(findings, split.labels, targets, tuple(looks)))
    if not witness:
        return Tape(str(which), recordings, None, torch.empty(0, 1, 1))
    oracle = Oracle(classifier, "logits")
    scores = remembered(f"{which}.first", lambda levels: oracle(levels.to(store.device) / 255).cpu(), calibration)
    examples = remembered("examples", lambda x: Examples.of(_encoders(x.shape[-1]), x, x.device), calibration)
    return Tape(str(which), recordings, examples, oracle.replies(scores[:, None])[:, :, 0])


def _small(store: VictimStore, which: VictimId) -> tuple[Callable[[Tensor], Tensor], dict[str, Images]]:
    victim, dataset = store.victim(which), store.dataset(which.dataset)
    split = dataset.tuning
    sets: dict[str, Images] = {
        "calibration": (dataset.calibration[:CALIBRATION], None),
        "clean": (
            as_seen_by(which.attack, split[: CLEAN // 4 if dataset.name == PHOTOS and not victim.attack else CLEAN]),
            None,
        ),
    }
    if victim.attack:
        torch.manual_seed(0)
        targets = victim.attack.targets(split.labels, dataset.classes)
        rows = (targets != split.labels).nonzero()[:TRIGGERED, 0]
        levels = (victim.attack.apply(split.pixels[rows].to(store.device) / 255) * 255).round().byte()
        sets["triggered"] = Split(levels.cpu(), split.labels[rows]), targets[rows]
    return partial(quick_forward, victim.network), sets


def _ask(defense: Defense, rule: Rule, levels: Tensor) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    groups = []
    for querier, views in map(defense.begin, levels.split(16)):
        groups.append(ProbedImages.open(querier, RepairedViews(views) if rule.repairs else views, rule.probes))
    found = Findings.joined([probed.findings for probed in groups])
    restored = torch.cat([(probed.views.restored * 255).round().byte() for probed in groups])
    return found.replies.cpu(), {name: values.cpu() for name, values in found.signs.items()}, restored.cpu()


def _features(levels: Tensor) -> Features:
    return features_of(_encoders(levels.shape[-1]), levels / 255)


@cache
def _encoders(side: int) -> list[Encoder]:
    return [Encoder.fetch(name, side) for name in AUTO]


def _remembered(path: Path, work: Callable[[], T]) -> T:
    if not path.exists():
        with atomic(path) as partial_file, torch.no_grad():
            torch.save(work(), partial_file)
    with torch.serialization.safe_globals([Features, Examples]):
        result: T = torch.load(path)
    return result


def _digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:12]
