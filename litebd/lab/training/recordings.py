"""Record the tuning victims. Each reply is cached, so a new probe costs only its own queries."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from litebd.defense.defense import Defense
from litebd.defense.findings import Findings
from litebd.defense.policy import Policy
from litebd.defense.probes.edits import is_large
from litebd.defense.witness.encoders import AUTO, Encoder, Features, features_of
from litebd.defense.witness.fitting import Examples
from litebd.defense.witness.names import NameWitness
from litebd.defense.witness.siglip import SIGLIP, siglip_knowing
from litebd.defense.witness.vocabulary import is_imagenet
from litebd.files import ASSETS, atomic, sha256
from litebd.lab.training.tapes import Recording, Tape
from litebd.lab.victims.datasets import PHOTOS, Images, Split, imagenet_labels
from litebd.lab.victims.oddities import as_seen_by
from litebd.lab.victims.real_size import TUNING, load_suspect
from litebd.lab.victims.store import VictimId, VictimStore
from litebd.lab.victims.training import quick_forward
from litebd.suspect.labels import read_labels

CALIBRATION, CLEAN, TRIGGERED = 400, 400, 150
T = TypeVar("T")


def record(store: VictimStore, which: VictimId | str, policy: Policy) -> list[Tape]:
    """A tape for each witness. `which` is a small victim, or the name of a real-size one.

    A policy with a fitted witness is for one size of image, and gets no tape of the other. The cache knows a probe by
    its name alone.
    """
    if isinstance(which, str):
        suspect = store.suspect("tuning", which, TUNING[which])
        classifier, sets = load_suspect(TUNING[which], suspect, store.device)
        labels = read_labels(suspect / "labels.txt")
    else:
        classifier, sets, labels = *_small(store, which), imagenet_labels()
    large = is_large(sets["clean"][0].pixels)
    if policy.name == ("witness-small" if large else "witness-large"):
        return []
    defense = Defense(classifier, device=store.device, seed="tuning", outputs="logits")
    shipped = [sha256(path) for path in sorted(ASSETS.glob("*.safetensors"))]
    folder = store.folder / "recordings" / _digest(repr([shipped, AUTO, SIGLIP]))

    victim = which if isinstance(which, str) else store.path(which).stem

    def path(name: str, levels: Tensor) -> Path:
        return folder / f"{name}.{_digest(levels.numpy().tobytes())}.pt"

    def remembered(name: str, work: Callable[[Tensor], T], levels: Tensor) -> T:
        return _remembered(path(name, levels), partial(work, levels))

    def recordings(name: str = "", look: Callable[[Tensor], Any] | None = None) -> list[Recording]:
        found = []
        for split, targets in sets.values():
            stored = path(victim + ".repaired" * policy.repairs, split.pixels)
            findings = _findings(defense, policy, split.pixels, stored)
            found.append(Recording(findings, split.labels, targets, look and remembered(name, look, split.pixels)))
        return found

    calibration = sets.pop("calibration")[0].pixels
    if not policy.witness:
        return [Tape(str(which), large, recordings())]
    if policy.repairs:
        return [
            Tape(str(which), large, recordings(each.encoder.spec.architecture, partial(_summaries, each)), names=each)
            for each in _name_witnesses(tuple(labels))
        ]
    first = remembered(f"{victim}.replies", lambda levels: defense.first_replies(levels).cpu(), calibration)
    examples = remembered("examples", lambda x: Examples.of(_encoders(x.shape[-1]), x, x.device), calibration)
    return [Tape(str(which), large, recordings("features", _features), examples, first)]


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


@torch.no_grad()
def _findings(defense: Defense, policy: Policy, levels: Tensor, stored: Path) -> Findings:
    replies: dict[str, Tensor]
    signs: dict[str, Tensor]
    replies, signs = torch.load(stored) if stored.exists() else ({}, {})
    if new := tuple(probe for probe in policy.probes if probe not in replies):
        # Both kinds of output are fitted from one recording, so it holds the signs of each.
        asking = policy.but(probes=new, screens={}, marks={}, probe_above=None, spread_of=("first",))
        asking = asking.but(scores=policy.weights(True).model_copy(update={"trust": policy.weights(False).evidence}))
        found = Findings.joined([defense.findings(batch, asking) for batch in levels.split(16)])
        replies |= dict(zip(("first", *new), found.replies.cpu().unbind(2), strict=True))
        signs |= {name: values.cpu() for name, values in found.signs.items()}
        with atomic(stored) as partial_file:
            torch.save((replies, signs), partial_file)
    return Findings(policy.probes, torch.stack([replies[name] for name in ("first", *policy.probes)], 2), signs)


def _features(levels: Tensor) -> Features:
    return features_of(_encoders(levels.shape[-1]), levels / 255)


def _summaries(names: NameWitness, levels: Tensor) -> Tensor:
    return names.summaries(levels / 255)


@cache
def _name_witnesses(labels: tuple[str, ...]) -> list[NameWitness]:
    """SigLIP is asked even about labels that it would not be given, so that the rule meets it at its worst."""
    siglip = NameWitness(siglip_knowing(labels), torch.ones(len(labels), dtype=torch.bool))
    own = NameWitness.of(labels) if is_imagenet(labels) else None
    return [siglip, own] if own else [siglip]


@cache
def _encoders(side: int) -> list[Encoder]:
    return [Encoder.fetch(name, side) for name in AUTO]


def _remembered[T](path: Path, work: Callable[[], T]) -> T:
    if not path.exists():
        with atomic(path) as partial_file, torch.no_grad():
            torch.save(work(), partial_file)
    with torch.serialization.safe_globals([Features, Examples]):
        result: T = torch.load(path)
    return result


def _digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:12]
