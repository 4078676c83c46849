"""Record the tuning victims. Each reply is cached, so a new probe costs only its own queries."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from litebd.defense.calibration.learning import Learner, everyone
from litebd.defense.calibration.scoring import replies_to
from litebd.defense.defense import Defense
from litebd.defense.findings import Findings
from litebd.defense.policy import Policy
from litebd.defense.witness.encoders import AUTO, Encoder
from litebd.defense.witness.kinds import load_witness, save_witness
from litebd.defense.witness.names import NameWitness
from litebd.defense.witness.siglip import SIGLIP, siglip_knowing
from litebd.defense.witness.vocabulary import is_imagenet
from litebd.defense.witness.witness import Reading, Witness
from litebd.evaluation.changes import TAUGHT
from litebd.files import ASSETS, atomic, sha256
from litebd.images import to_levels
from litebd.lab.training.tapes import Recording, Tape
from litebd.lab.victims.datasets import PHOTOS, Images, Split, imagenet_labels
from litebd.lab.victims.oddities import as_seen_by
from litebd.lab.victims.plans import TUNING
from litebd.lab.victims.real_size import load_suspect
from litebd.lab.victims.store import VictimId, VictimStore
from litebd.lab.victims.training import quick_forward
from litebd.suspect.labels import read_labels

CALIBRATION, CLEAN, CHANGED, TRIGGERED = 400, 600, 400, 60


def record(store: VictimStore, which: VictimId | str, policy: Policy) -> list[Tape]:
    """A tape for each witness. `which` is a small victim, or the name of a real-size one.

    The cache knows a probe by its name alone, and a calibration's witness by its victim.
    """
    if isinstance(which, str):
        suspect = store.suspect("tuning", which, TUNING[which])
        classifier, sets = load_suspect(TUNING[which], suspect, store.device)
        labels = read_labels(suspect / "labels.txt")
    else:
        classifier, sets, labels = *_small(store, which), imagenet_labels()
    calibration, (clean, _) = sets.pop("calibration")[0].pixels, sets.pop("clean")
    triggered = [(split[:TRIGGERED], targets[:TRIGGERED]) for split, targets in sets.values() if targets is not None]
    outputs = "multi-logits" if clean.labels.ndim == 2 else "logits"
    defense = Defense(classifier, device=store.device, seed="tuning", outputs=outputs)
    shipped = [sha256(path) for path in sorted(ASSETS.glob("*.safetensors"))]
    folder = store.folder / "recordings" / _digest(repr([shipped, AUTO, SIGLIP]))
    victim = which if isinstance(which, str) else store.path(which).stem

    def tape(kind: str = "", witness: Callable[[], Witness] | None = None) -> Tape:
        recordings = []
        for split, targets in ((clean, None), (_changed(clean[:CHANGED]), None), *triggered):
            images = _digest(split.pixels.numpy().tobytes())
            stored = folder / f"{victim}{'.repaired' * policy.repairs}.{images}.pt"
            found = _findings(defense, policy, split.pixels, stored)
            if witness:
                read = partial(_reading, witness, split.pixels, found.replies[:, :, 0], store.device)
                stored = folder / f"{victim}.{Path(kind).name}.{images}.pt"
                found = replace(found, reading=Reading(*_remembered(stored, read)))
            recordings.append(Recording.of(found, split.labels, targets))
        return Tape(str(which), recordings[0], recordings[1], recordings[2:], kind)

    if not policy.witness:
        return [tape()]
    if policy.repairs:
        return [tape(each.encoder.spec.origin, partial(lambda x: x, each)) for each in _name_witnesses(tuple(labels))]
    return [tape("calibrated", cache(partial(_witness, defense, calibration, folder / f"{victim}.safetensors")))]


def _changed(clean: Split) -> Split:
    parts = zip(TAUGHT.values(), clean.pixels.tensor_split(len(TAUGHT)), strict=True)
    return Split(torch.cat([to_levels(change(part / 255)) for change, part in parts if len(part)]), clean.labels)


def _witness(defense: Defense, levels: Tensor, stored: Path) -> Witness:
    if not stored.exists():
        encoders = [Encoder.fetch(name, levels.shape[-1]) for name in AUTO]
        learner = Learner.of(encoders, levels, replies_to(defense, levels))
        kept = everyone(learner.answered)
        learner, fit = learner.taught(defense, learner.fit(kept), kept).settled(kept, may_shrink=True)
        with atomic(stored) as partial_file:
            save_witness(learner.witness(fit), partial_file, {})
    return load_witness(stored)


def _reading(
    witness: Callable[[], Witness], levels: Tensor, first: Tensor, device: str
) -> tuple[Tensor, dict[str, Tensor]]:
    pairs = zip(levels.split(50), first.split(50), strict=True)
    parts = [witness().to(device)(pixels.to(device) / 255, replies.to(device)) for pixels, replies in pairs]
    signs = {name: torch.cat([part.signs[name] for part in parts]).cpu() for name in parts[0].signs}
    return torch.cat([part.opinion for part in parts]).cpu(), signs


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
        found = Findings.joined([defense.findings(batch, asking) for batch in levels.split(50)])
        replies |= dict(zip(("first", *new), found.replies.cpu().unbind(2), strict=True))
        signs |= {name: values.cpu() for name, values in found.signs.items()}
        with atomic(stored) as partial_file:
            torch.save((replies, signs), partial_file)
    return Findings(policy.probes, torch.stack([replies[name] for name in ("first", *policy.probes)], 2), signs)


@cache
def _name_witnesses(labels: tuple[str, ...]) -> list[NameWitness]:
    """SigLIP is asked even about labels that it would not be given, so that the rule meets it at its worst."""
    siglip = NameWitness(siglip_knowing(labels), torch.ones(len(labels), dtype=torch.bool))
    own = NameWitness.of(labels) if is_imagenet(labels) else None
    return [siglip, own] if own else [siglip]


def _remembered[T](path: Path, work: Callable[[], T]) -> T:
    if not path.exists():
        with atomic(path) as partial_file, torch.no_grad():
            torch.save(work(), partial_file)
    result: T = torch.load(path)
    return result


def _digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:12]
