"""Fit the guarded rule's weights on victims and images that no result reports, and ablate its parts."""

import itertools
import json
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from litebd.defense import evidence, guarded
from litebd.lab.training.recordings import Recording, record
from litebd.lab.victims.datasets import PHOTOS
from litebd.lab.victims.workshop import NO_BACKDOOR, VictimId, Workshop

VICTIMS = [
    *(
        VictimId("cifar10", name, seed=1)
        for name in ("blend", "lf", "picture-blend", "sig", "solid-patch", "trojan", "wanet")
    ),
    *(
        VictimId("fashion-mnist", name, seed=1)
        for name in ("all-to-all", "blend", "cl", "lf", "lira", "poison-ink", "wanet")
    ),
    *(VictimId("fashion-mnist", name, smoothing=0.1, seed=1) for name in ("badnets", "blend", "poison-ink")),
    *(VictimId("cifar10", "lf", name, seed=1) for name in ("densenet121", "mobilenetv3-small", "vit-tiny")),
    VictimId("cifar10", "blend", "densenet121", seed=1),
    VictimId("cifar10", "badnets", "vit-tiny", seed=1),
    VictimId("gtsrb", NO_BACKDOOR),
    VictimId(PHOTOS, NO_BACKDOOR),
]
FALSE_ALARM_WEIGHT = 4
FOOLED_SHARE = 0.04  # of clean images, taken to look tampered with
MISSED_WEIGHT = 0.6  # of a trigger that escapes the detector, against one that does not
ROWS = 3
MOST_CA_LOST = 0.0201  # under the goal of 3 points, because a few hundred images measure it loosely
LOWEST_MARK, HIGHEST_MARK = evidence.MARK_RANGE


def fit(victims: list[list[Recording]], rows: int) -> tuple[tuple[float, ...], ...]:
    """Logistic regression on the best of `rows` linear scores, from the best of several starts."""
    inputs, wanted, shares = [], [], []
    scored = victims[0][0].replies.ndim == 3
    for recording, weight in (lesson for victim in victims for lesson in _lessons(victim)):
        features, weighed, first, _ = recording.findings()
        inputs.append(features[weighed & (first == recording.targets) if recording.triggered else weighed])
        wanted.append(torch.full((len(inputs[-1]),), float(recording.triggered)))
        shares.append(torch.full((len(inputs[-1]),), weight / len(first)))
    x, y, share = torch.cat(inputs), torch.cat(wanted), torch.cat(shares)
    # What Stage 1 removes depends on the upscaler and the image size, so it is used only where scores are lacking.
    unused = x.shape[1] - 2 if scored else 0
    x = F.pad(x.index_fill(1, torch.tensor(unused), 0), (0, 1), value=1)

    tables = (0.3 * torch.randn(8, rows, x.shape[1], generator=torch.Generator().manual_seed(0))).requires_grad_()
    optimizer = torch.optim.Adam([tables], 0.08)
    for _ in range(300):
        scores = (tables @ x.T * 3).logsumexp(1) / 3
        errors = F.binary_cross_entropy_with_logits(scores, y.expand_as(scores), reduction="none")
        losses = errors @ share / share.sum() + 2e-4 * tables[..., :-1].square().sum((1, 2))
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
    return tuple(tuple(round(value, 2) + 0.0 for value in row) for row in tables[losses.argmin()].tolist())


def _lessons(victim: list[Recording]) -> list[tuple[Recording, float]]:
    """Each recording with its weight, and copies in which the detector is wrong or the attacker is subtle."""
    clean, *triggered = victim
    caution = FALSE_ALARM_WEIGHT * (1 if triggered else 3)  # signs and photos have one victim each
    lessons = [(clean, float(caution)), (clean.marked(HIGHEST_MARK), caution * FOOLED_SHARE)]
    for each in triggered:
        lessons += [(each, 1.0), (each.marked(LOWEST_MARK), MISSED_WEIGHT)]
        lessons += [(each.subdued(), 0.05)] if each.replies.ndim == 3 else []
    return lessons


def outcome(recordings: list[Recording], weights: evidence.Weights, false_alarms: float | None) -> dict[str, float]:
    """One victim's figures, with the threshold set on its own clean images or left at the default."""
    figures: dict[str, Tensor] = {}
    threshold = weights.threshold
    for recording in recordings:
        features, weighed, first, new = recording.findings()
        strength = weights.weigh(features) * weighed
        if false_alarms and not recording.triggered:
            threshold = (strength * (new >= 0)).quantile(1 - false_alarms).item()
        answers = torch.where(strength > threshold, new, first)
        if recording.targets is not None:
            figures |= {"asr": answers == recording.targets, "pa": answers == recording.truth}
        else:
            figures |= {"ca_lost": (first == recording.truth).int() - (answers == recording.truth).int()}
    return {name: values.float().mean().item() for name, values in figures.items()}


def tune(workshop: Workshop, weights_file: Path, ablation_file: Path) -> None:
    victims = [record(workshop, which) for which in tqdm(VICTIMS, desc="recording")]
    weights = {
        "scores": _fit_with_threshold(victims, ROWS),
        "labels": _fit_with_threshold([[each.labels_only() for each in victim] for victim in victims], 1),
    }
    weights_file.write_text(json.dumps({kind: asdict(each) for kind, each in weights.items()}) + "\n")
    backdoored = [victim for victim in victims if len(victim) > 1]
    report = {
        "left_out": ablate(victims, ROWS),
        "always_marked": [
            outcome([each[0].marked(HIGHEST_MARK)], weights["scores"], None)["ca_lost"] for each in victims
        ],
        "asr": fmean(outcome(each, weights["scores"], None)["asr"] for each in backdoored),
        "asr_never_marked": fmean(
            outcome([each[1].marked(LOWEST_MARK)], weights["scores"], None)["asr"] for each in backdoored
        ),
    }
    ablation_file.parent.mkdir(parents=True, exist_ok=True)
    ablation_file.write_text(json.dumps(report, indent=1) + "\n")


def _fit_with_threshold(victims: list[list[Recording]], rows: int) -> evidence.Weights:
    """The threshold is the lowest at which no victim loses more than MOST_CA_LOST."""
    table = fit(victims, rows)
    choices = (evidence.Weights(table, step / 20) for step in itertools.count(1))
    return next(
        each
        for each in choices
        if all(outcome(victim[:1], each, None)["ca_lost"] <= MOST_CA_LOST for victim in victims)
    )


def ablate(victims: list[list[Recording]], rows: int) -> dict[str, dict[str, float]]:
    """Means over the backdoored victims and three calibrations, refitted without each part in turn."""
    table = {}
    for part in ("nothing", *list(guarded.PROBES)[len(evidence.DROPS) :], "transplants", "detector"):
        kept = [[recording.without(part) for recording in victim] for victim in victims]
        weights = evidence.Weights(fit(kept, rows), 0)
        outcomes = [
            outcome(victim, weights, share) for victim in kept if len(victim) > 1 for share in (0.01, 0.02, 0.03)
        ]
        table[part] = {key: round(fmean(each[key] for each in outcomes), 4) for key in outcomes[0]}
    return table
