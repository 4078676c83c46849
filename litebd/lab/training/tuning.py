"""Fit the guarded rule's weights on victims and images that no result reports, and ablate its parts."""

import itertools
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from litebd.defense.calibration.gates import choose_gates, with_wrong_answers
from litebd.defense.calibration.threshold import conformal
from litebd.defense.evidence.judgement import Gates, Judgement, Sums, judge, to_probes, to_screens
from litebd.defense.evidence.table import Evidence
from litebd.defense.probes.repairer import KINDS
from litebd.defense.versions import LATEST, judgement_name
from litebd.defense.witness.head import SIGNS
from litebd.lab.training.recordings import Recording, Tape, record
from litebd.lab.training.weights import Lesson, fit_evidence, fit_support, fit_trust
from litebd.lab.victims.datasets import PHOTOS
from litebd.lab.victims.oddities import ODDITIES
from litebd.lab.victims.real_size import TUNING
from litebd.lab.victims.store import NO_BACKDOOR, VictimId, VictimStore


def _seeded(dataset: str, attacks: str, **victim: Any) -> list[VictimId]:
    return [VictimId(dataset, name, seed=1, **victim) for name in attacks.split()]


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
    "repairer": [
        *(name for name in TUNING if name != "objects-textures"),
        *_seeded(PHOTOS, " ".join(["four-others", *ODDITIES])),
    ],
    "witness": [
        *TUNING,
        *_seeded("cifar10", "blend lf picture-blend trojan solid-patch lira"),
        *_seeded("fashion-mnist", "all-to-all lf lira wanet low-confidence"),
        *_seeded("gtsrb", "blend lf"),
    ],
}
ROWS = 3
FALSE_ALARM_WEIGHT = 4
FOOLED_SHARE = 0.04  # of clean images, taken to look tampered with
FRAGILE_SHARE = 0.15  # of clean images, taken to lose their answer in every harsh probe
SHIFT, SHIFTED_SHARE = 2.5, 0.25  # in deviations, and of the clean images
MISSED_WEIGHT = 0.6  # of a trigger that escapes the detector, against one that does not
WEAKER_WEIGHT = 0.4  # of a tape whose witness is the smaller one, or has seen few images
FEW_IMAGES = 140
MOST_CA_LOST = {"small": 0.0201, "large": 0.0151}  # there are fewer large victims, so they leave more margin
SHARES = (0.01, 0.02, 0.03)


def tune(store: VictimStore, parts: Collection[str], weights_folder: Path, ablation_file: Path) -> None:
    """Refit those parts of VICTIMS. The others stay as they are."""
    ablation = json.loads(ablation_file.read_bytes()) if ablation_file.exists() else {}
    assert LATEST.repairing
    # Copies, so that the judgements with a witness build on the newly fitted others.
    usual, repairing = replace(LATEST), replace(LATEST.repairing)
    for part in (each for each in VICTIMS if each in parts):
        rule, witness = repairing if part == "repairer" else usual, part == "witness"
        tapes = [record(store, which, rule, witness) for which in tqdm(VICTIMS[part], desc="recording")]
        for scored in (True, False):
            given = tapes if scored else [tape.labels_only() for tape in tapes]
            heard = _heard(given, weaker=scored) if witness else [(tape, 1.0) for tape in given]
            entries = rule.entries(scored, witness)
            rule.weights[judgement_name(scored, witness)] = fit(entries, heard).weights()
            if scored:
                ablation[part] = ablate(entries, heard)
        (weights_folder / rule.weights_file.name).write_text(json.dumps(rule.weights, indent=1) + "\n")
    ablation_file.parent.mkdir(parents=True, exist_ok=True)
    ablation_file.write_text(json.dumps(ablation, indent=1) + "\n")


def fit(entries: dict[str, Evidence], tapes: list[tuple[Tape, float]], unused: Iterable[str] = ()) -> Judgement:
    witness, scored = "screen" in entries, tapes[0][0].recordings[0].findings.scored
    # What Stage 1 removes depends on the upscaler and the image size, so it is used only where scores are lacking.
    unused = [*unused, *["removed"] * scored]
    judgement = Judgement(Sums({}, []), threshold=1.0)
    if witness:
        lessons = [lesson for tape, weight in tapes for lesson in _lessons(tape, weight)]
        judgement = replace(judgement, screen=fit_evidence(entries["screen"], lessons, 2, unused))
    gated = [(tape, weight, _gates(judgement, tape)) for tape, weight in tapes]
    lessons = [
        replace(lesson, passed=to_screens(judgement, gates, found) & to_probes(judgement, gates, found))
        for tape, weight, gates in gated
        for lesson in _lessons(tape, weight)
        for found in [lesson.recording.findings]
    ]
    judgement = replace(
        judgement, evidence=fit_evidence(entries["evidence"], lessons, 2 if witness else ROWS if scored else 1, unused)
    )
    if "support" in entries:
        triggered = [Lesson(each, weight) for tape, weight in tapes for each in tape.recordings[1:]]
        judgement = replace(judgement, support=fit_support(entries["support"], triggered, unused))
    if not witness:  # the lowest threshold at which no victim loses more than MOST_CA_LOST
        choices = (replace(judgement, threshold=step / 20) for step in itertools.count(1))
        most = MOST_CA_LOST["large" if KINDS[0] in entries["evidence"] else "small"]
        return next(j for j in choices if all(outcome(j, tape, None)["ca_lost"] <= most for tape, _ in tapes))

    suspects = []
    for tape, weight, gates in gated:
        evidence = judge(judgement, gates, tape.recordings[0].findings).evidence[:, 0]
        suspects.append(Lesson(tape.recordings[0], weight * len(tape.recordings), evidence >= evidence.quantile(0.92)))
    return replace(judgement, trust=fit_trust(entries["trust"], suspects))


def outcome(judgement: Judgement, tape: Tape, false_alarms: float | None) -> dict[str, float]:
    """One victim's figures, with the threshold set on its own clean images or left at the default."""
    gates, (clean, *triggered) = _gates(judgement, tape), tape.recordings
    ruling = judge(judgement, gates, clean.findings)
    threshold = conformal(ruling.evidence[:, 0], false_alarms)[0] if false_alarms else judgement.threshold
    figures = {"ca_lost": _share(ruling.first, clean.truth) - _share(ruling.answers(threshold), clean.truth)}
    if answers := [(judge(judgement, gates, each.findings).answers(threshold), each) for each in triggered]:
        figures["asr"] = fmean(_share(given, each.targets) for given, each in answers)
        figures["pa"] = fmean(_share(given, each.truth) for given, each in answers)
    return figures


def ablate(entries: dict[str, Evidence], tapes: list[tuple[Tape, float]]) -> dict[str, dict[str, dict[str, float]]]:
    """Means over SHARES and the backdoored victims of each size, refitted with no weight on each part in turn."""
    names = [probe.name for probe in tapes[0][0].recordings[0].findings.probes]
    parts: dict[str, list[str]] = {name: [name, f"lead: {name}"] for name in names}
    parts |= {"what the repairer sees": list(KINDS)} if KINDS[0] in entries["evidence"] else {"the detector": ["mark"]}
    if "screen" in entries:
        parts = {
            "the probes and the detector": [*itertools.chain(*parts.values()), "probes", "probes, small image"],
            "sureness": ["sureness", "oversureness"],
            "damage and oddness": [*SIGNS, "oddest"],
            "the second look": ["doubt, restored", "witness, restored"],
        }
    table: dict[str, dict[str, dict[str, float]]] = {}
    for part, unused in tqdm([("nothing", []), *parts.items()], desc="ablating"):
        judgement, table[part] = fit(entries, tapes, unused), {}
        for size, large in (("small", False), ("large", True)):
            chosen = [t for t, weight in tapes if weight == 1 and len(t.recordings) > 1 and _is_large(t) == large]
            if outcomes := [outcome(judgement, tape, share) for tape in chosen for share in SHARES]:
                table[part][size] = {key: round(fmean(each[key] for each in outcomes), 4) for key in outcomes[0]}
    return table


@torch.no_grad()
def _heard(tapes: list[Tape], weaker: bool) -> list[tuple[Tape, float]]:
    """With their weights. Every second tape comes again with a weaker witness, so that the rule copes with one."""
    heard = [(tape.witnessed(), 1.0) for tape in tqdm(tapes, desc="fitting witnesses")]
    if weaker:
        heard += [(tape.with_smaller_witness().witnessed(), WEAKER_WEIGHT) for tape in tapes[::2]]
        heard += [(tape.witnessed(FEW_IMAGES), WEAKER_WEIGHT) for tape in tapes[1::2]]
    return heard


def _lessons(tape: Tape, weight: float) -> Iterator[Lesson]:
    """Each recording, and copies in which the detector is wrong or the attacker is subtle."""
    clean, *triggered = tape.recordings
    caution = weight * FALSE_ALARM_WEIGHT * (len(triggered) or 3)  # signs and photos have one victim each
    yield Lesson(clean, caution)
    yield Lesson(clean.marked(), caution * FOOLED_SHARE)
    if KINDS[0] in clean.findings.signs:
        yield Lesson(clean.fragile(), caution * FRAGILE_SHARE)
    if clean.findings.readings:
        yield Lesson(clean.shifted(SHIFT), caution * SHIFTED_SHARE)
    for each in triggered:
        yield Lesson(each, weight)
        yield Lesson(_unseen(each), weight * MISSED_WEIGHT)
        if each.findings.scored:
            yield Lesson(each.subdued(), weight * (0.15 if each.findings.readings else 0.05))


def _unseen(recording: Recording) -> Recording:
    """The detector misses the trigger, and the classifier is no surer of it than of a clean image."""
    return recording.overlooked().no_surer_than(1)


def _gates(judgement: Judgement, tape: Tape) -> Gates | None:
    """The triggered images stand in for a calibration's damaged copies."""
    if judgement.screen is None:
        return None
    planted = [with_wrong_answers(each.truth[:, None], each.findings.readings[0]) for each in tape.recordings]
    return choose_gates(judgement, tape.recordings[0].findings, planted, small=not _is_large(tape))


def _is_large(tape: Tape) -> bool:
    return bool(tape.recordings[0].findings.signs["large"].any())


def _share(labels: Tensor, wanted: Tensor | None) -> float:
    assert wanted is not None
    return (labels[:, 0] == wanted).float().mean().item()
