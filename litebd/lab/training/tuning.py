"""Fit the guarded rule's weights on victims and images that no result reports, and ablate its parts."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from litebd.defense.policies import shipped
from litebd.defense.policy import Policy, kind_of
from litebd.lab.training.ablation import with_witness, without_witness
from litebd.lab.training.judgements import Weighted, fit
from litebd.lab.training.recordings import record
from litebd.lab.training.tapes import Tape
from litebd.lab.victims.datasets import PHOTOS
from litebd.lab.victims.oddities import ODDITIES
from litebd.lab.victims.real_size import TUNING
from litebd.lab.victims.store import NO_BACKDOOR, VictimId, VictimStore


def _seeded(dataset: str, attacks: str, **victim: Any) -> list[VictimId]:
    return [VictimId(dataset, name, seed=1, **victim) for name in attacks.split()]


_UNCALIBRATED: list[VictimId | str] = [
    *(name for name in TUNING if name != "objects-textures"),
    *_seeded(PHOTOS, " ".join(["four-others", *ODDITIES])),
]
VICTIMS: dict[str, list[VictimId | str]] = {  # for each part of the rule
    "probes": [
        *_seeded("cifar10", "blend lf picture-blend sig solid-patch trojan wanet"),
        *_seeded("fashion-mnist", "all-to-all blend cl lf lira poison-ink wanet"),
        *_seeded("fashion-mnist", "badnets blend poison-ink", smoothing=0.1),
        *_seeded("cifar10", "lf blend", architecture="densenet121"),
        *_seeded("cifar10", "lf", architecture="mobilenetv3-small"),
        *_seeded("cifar10", "lf badnets", architecture="vit-tiny"),
        VictimId("gtsrb", NO_BACKDOOR),
        VictimId(PHOTOS, NO_BACKDOOR),
    ],
    "repairer": _UNCALIBRATED,
    "names": _UNCALIBRATED,
    "witness": [
        *TUNING,
        *_seeded("cifar10", "blend lf picture-blend trojan solid-patch lira"),
        *_seeded("fashion-mnist", "all-to-all lf lira wanet low-confidence"),
        *_seeded("gtsrb", "blend lf"),
    ],
}
WEAKER_WEIGHT = 0.4  # of a tape whose witness is the smaller one, or has seen few images
FEW_IMAGES = 140


def tune(store: VictimStore, parts: Collection[str], folder: Path, ablation_file: Path) -> None:
    """Refit those parts of VICTIMS. The others stay as they are."""
    ablation = json.loads(ablation_file.read_bytes()) if ablation_file.exists() else {}
    policies = {name: shipped(name) for name in ("probes", "repairer", "names", "witness-small", "witness-large")}
    for name, policy in policies.items():
        if (part := name.partition("-")[0]) not in parts:
            continue
        tapes = [tape for which in tqdm(VICTIMS[part], desc="recording") for tape in record(store, which, policy)]
        heard = {}
        for scored in (True, False) if tapes else ():
            given = tapes if scored else [tape.labels_only() for tape in tapes]
            weaker = scored and part == "witness"
            heard[scored] = _heard(given, weaker) if policy.witness else [(tape, 1.0) for tape in given]
            policy = fit(
                _building_on(policies["repairer" if policy.repairs else "probes"], policy, scored), heard[scored]
            )
        policies[name] = policy
        (folder / f"{name}.json").write_text(policy.model_dump_json(indent=1, exclude_defaults=True) + "\n")
        if not policy.witness:
            ablation[name] = without_witness(policy, tapes)
        elif part == "witness" and tapes:
            for left_out, figures in with_witness(policy, heard[True]).items():
                ablation.setdefault(part, {}).setdefault(left_out, {}).update(figures)
    ablation_file.parent.mkdir(parents=True, exist_ok=True)
    ablation_file.write_text(json.dumps(ablation, indent=1) + "\n")


def _building_on(base: Policy, policy: Policy, scored: bool) -> Policy:
    """Its feature "probes alone" is the evidence of the policy with no witness."""
    if not (weights := policy.weights(scored)).alone:
        return policy
    return policy.but(**{kind_of(scored): weights.model_copy(update={"alone": base.weights(scored).evidence})})


@torch.no_grad()
def _heard(tapes: list[Tape], weaker: bool) -> Weighted:
    """With their weights. Every second tape comes again with a weaker witness, so that the rule copes with one."""
    heard = [(tape.witnessed(), 1.0) for tape in tqdm(tapes, desc="fitting witnesses")]
    if weaker:
        heard += [(tape.with_smaller_witness().witnessed(), WEAKER_WEIGHT) for tape in tapes[::2]]
        heard += [(tape.witnessed(FEW_IMAGES), WEAKER_WEIGHT) for tape in tapes[1::2]]
    return heard
