"""Fit the guarded rule's weights on victims and images that no result reports, and ablate its parts."""

import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from litebd.defense.policies import FOLDER, shipped
from litebd.defense.policy import BIAS, Policy, Weights, kind_of
from litebd.lab.training.ablation import with_witness, without_witness
from litebd.lab.training.judgements import fit
from litebd.lab.training.recordings import record
from litebd.lab.training.tapes import Tape
from litebd.lab.victims.datasets import PHOTOS
from litebd.lab.victims.oddities import ODDITIES
from litebd.lab.victims.plans import TUNING
from litebd.lab.victims.store import NO_BACKDOOR, VictimId, VictimStore
from litebd.lab.victims.tasks import Pairs
from litebd.progress import progress


def _seeded(dataset: str, attacks: str, **victim: Any) -> list[VictimId]:
    return [VictimId(dataset, name, seed=1, **victim) for name in attacks.split()]


_ONE_LABEL: list[VictimId | str] = [name for name, plan in TUNING.items() if plan.task is not Pairs]
VICTIMS: dict[str, list[VictimId | str]] = {  # for each policy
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
    "repairer": _ONE_LABEL,
    "names": [*_ONE_LABEL, *_seeded(PHOTOS, " ".join(["four-others", *ODDITIES]))],
    "witness-small": [
        *_seeded("cifar10", "blend lf picture-blend trojan solid-patch lira"),
        *_seeded("fashion-mnist", "all-to-all lf lira wanet low-confidence"),
        *_seeded("gtsrb", "blend lf"),
    ],
    "witness-large": [name for name, plan in TUNING.items() if plan.triggers],
}


def tune(store: VictimStore, names: Collection[str], folder: Path, ablation_file: Path) -> None:
    """Refit those policies of VICTIMS. Of the others, only what they take from these changes."""
    ablation = json.loads(ablation_file.read_bytes()) if ablation_file.exists() else {}
    policies = {name: shipped(name) for name in VICTIMS}
    for name, policy in policies.items():
        if (base := policies["repairer" if policy.repairs else "probes"]).name in names:
            policy = _building_on(base, policy)
        if name in names:
            policy = _with_grey_rows(policy, wanted=False)
            victims = progress(VICTIMS[name], "recording", "victim")
            tapes = [tape for which in victims for tape in record(store, which, policy)]
            policy = fit(fit(policy, tapes), [*map(Tape.labels_only, tapes)])
            if name != "names":
                ablation[name] = (with_witness if policy.witness else without_witness)(policy, tapes)
            policy = _with_grey_rows(policy, wanted=name == "repairer")
        if policy != policies[name]:
            policies[name] = policy
            (folder / f"{name}.json").write_text(policy.model_dump_json(indent=1, exclude_defaults=True) + "\n")
    ablation_file.parent.mkdir(parents=True, exist_ok=True)
    ablation_file.write_text(json.dumps(ablation, indent=1) + "\n")


def _with_grey_rows(policy: Policy, wanted: bool) -> Policy:
    """A probe that drops colour destroys the evidence for some honest answers, but never in a grey image.

    So such an image is also judged by the bolder weights of 0.3.0, which a colourful one switches off.
    """
    released = shipped("version-3-repairer", FOLDER / "released")
    unasked = {f"lead: {probe}" for probe in released.probes if probe not in policy.probes}
    for scored in (True, False):
        weights, bold = policy.weights(scored), released.weights(scored)
        shift = _odds(weights) - _odds(bold)
        grey = [row | {BIAS: round(row[BIAS] + shift, 2)} for row in bold.evidence if wanted]
        rows = [row for row in weights.evidence if "colour" not in row]
        rows += [{name: value for name, value in row.items() if name not in unasked} | {"colour": -30} for row in grey]
        policy = policy.but(**{kind_of(scored): weights.model_copy(update={"evidence": tuple(rows)})})
    return policy


def _odds(weights: Weights) -> float:
    """At its threshold."""
    return math.log(math.expm1(weights.threshold))


def _building_on(base: Policy, policy: Policy) -> Policy:
    """Its feature "probes alone" is the evidence of the policy with no witness."""
    for scored in (True, False):
        if (weights := policy.weights(scored)).alone:
            alone = base.weights(scored).evidence
            policy = policy.but(**{kind_of(scored): weights.model_copy(update={"alone": alone})})
    return policy
