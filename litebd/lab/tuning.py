"""Fit the guarded rule's weights on victims and images that no result reports, and ablate its probes."""

import itertools
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from litebd.defense import evidence, guarded
from litebd.defense.draws import keyed_draws
from litebd.defense.inquiry import Inquiry
from litebd.defense.options import Options
from litebd.defense.oracle import Oracle
from litebd.defense.upscalers import load_upscaler
from litebd.files import atomic
from litebd.lab.datasets import PHOTOS, Split
from litebd.lab.victims import NO_BACKDOOR, VictimId, Workshop
from litebd.speedups import for_inference

VICTIMS = [
    *(VictimId("cifar10", name, seed=1) for name in ("blend", "lf", "picture-blend", "sig", "solid-patch", "trojan")),
    *(
        VictimId("fashion-mnist", name, seed=1)
        for name in ("all-to-all", "blend", "cl", "lf", "lira", "poison-ink", "wanet")
    ),
    *(VictimId("fashion-mnist", name, smoothing=0.1, seed=1) for name in ("badnets", "blend", "poison-ink")),
    VictimId("gtsrb", NO_BACKDOOR),
    VictimId(PHOTOS, NO_BACKDOOR),
]
CLEAN, TRIGGERED = 400, 150
FALSE_ALARM_WEIGHT = 4
ROWS = 3
MOST_CA_LOST = 0.0251


@dataclass(frozen=True)
class Recording:
    """Every query's log-probabilities for some images, with none screened out."""

    replies: Tensor
    removed: Tensor
    truth: Tensor
    targets: Tensor | None = None

    @property
    def triggered(self) -> bool:
        return self.targets is not None

    def labels_only(self) -> "Recording":
        return replace(self, replies=self.replies.argmax(2))

    def without(self, query: str) -> "Recording":
        return replace(self, replies=self.replies[:, [name != query for name in guarded.QUERIES]])

    def subdued(self) -> "Recording":
        """As an attacker would have it who keeps the target only just ahead."""
        assert self.targets is not None
        is_target = F.one_hot(self.targets, self.replies.shape[2]).bool()[:, None]
        ceiling = self.replies.masked_fill(is_target, -torch.inf).amax(2, keepdim=True) + 1
        return replace(self, replies=self.replies.minimum(ceiling).log_softmax(2))

    def findings(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The features, whether the rule would weigh them, the first labels and the new ones."""
        labels = self.replies if self.replies.ndim == 2 else self.replies.argmax(2)
        leads, backers = (
            evidence.leads(self.replies, labels[:, 0]),
            evidence.backers(self.replies[:, 1:-2], labels[:, 0]),
        )
        new = labels[:, 1:-2].gather(1, backers.int().argmax(1, keepdim=True))[:, 0]
        new = torch.where(backers.any(1), new, -1)  # the last resort is not recorded, so count it as a wrong label
        return evidence.features(leads, backers, self.removed), evidence.shaken(leads), labels[:, 0], new


def record(workshop: Workshop, which: VictimId) -> list[Recording]:
    """Clean images, then any triggered ones. Delete `recordings` in the cache after changing a probe."""
    path = workshop.folder / "recordings" / f"{which}.pt"
    if not path.exists():
        victim, dataset = workshop.victim(which), workshop.dataset(which.dataset)
        split = dataset.tuning
        clean = split[: CLEAN // 4 if which.dataset == PHOTOS else CLEAN]
        oracle = Oracle(for_inference(victim.network, clean.pixels[:1].to(workshop.device) / 255), "logits")
        recordings: list[tuple[Tensor, ...]] = [_record(oracle, clean, workshop.device)]
        if victim.attack:
            torch.manual_seed(0)
            targets = victim.attack.targets(split.labels, dataset.classes)
            others, targets = split[targets != split.labels][:TRIGGERED], targets[targets != split.labels][:TRIGGERED]
            levels = (victim.attack.apply(others.pixels.to(workshop.device) / 255) * 255).round().byte()
            recordings.append((*_record(oracle, Split(levels, others.labels), workshop.device), targets))
        with atomic(path) as partial:
            torch.save(recordings, partial)
    return [Recording(*tensors) for tensors in torch.load(path)]


@torch.no_grad()
def _record(oracle: Oracle, split: Split, device: str) -> tuple[Tensor, Tensor, Tensor]:
    inquiry, draws = Inquiry(oracle, split.pixels.to(device) / 255), keyed_draws(split.pixels, "tuning").to(device)
    case = guarded.examine(inquiry, Options(), load_upscaler("compact"), draws, screen=False)
    assert case is not None
    return oracle.log_probabilities(case.scores).cpu(), case.removed.cpu(), split.labels


def fit(recordings: list[Recording], rows: int) -> tuple[tuple[float, ...], ...]:
    """Logistic regression on the best of `rows` linear scores, from the best of several starts."""
    inputs, wanted, shares = [], [], []
    scored = recordings[0].replies.ndim == 3
    variants = [(each, 1.0 if each.triggered else FALSE_ALARM_WEIGHT) for each in recordings]
    variants += [(each, 2 * FALSE_ALARM_WEIGHT) for each in recordings[-2:]]  # signs and photos have one victim each
    for recording, weight in variants + [(each.subdued(), 0.05) for each in recordings if each.triggered and scored]:
        features, weighed, first, _ = recording.findings()
        inputs.append(features[weighed & (first == recording.targets) if recording.triggered else weighed])
        wanted.append(torch.full((len(inputs[-1]),), float(recording.triggered)))
        shares.append(torch.full((len(inputs[-1]),), weight / len(first)))
    x, y, share = torch.cat(inputs), torch.cat(wanted), torch.cat(shares)
    # What Stage 1 removes depends on the upscaler and the image size, so it is used only where scores are lacking.
    unused = x.shape[1] - 1 if scored else 0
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


def outcome(recordings: list[Recording], weights: evidence.Weights, false_alarms: float | None) -> dict[str, float]:
    """One victim's figures, with the threshold set on its own clean images or left at the default."""
    figures: dict[str, Tensor] = {}
    threshold = weights.threshold
    for recording in recordings:
        features, weighed, first, new = recording.findings()
        strength = weights.weigh(features) * weighed
        if false_alarms and not recording.triggered:
            threshold = strength.quantile(1 - false_alarms).item()
        answers = torch.where(strength > threshold, new, first)
        if recording.targets is not None:
            figures |= {"asr": answers == recording.targets, "pa": answers == recording.truth}
        else:
            figures |= {"ca_lost": (first == recording.truth).int() - (answers == recording.truth).int()}
    return {name: values.float().mean().item() for name, values in figures.items()}


def tune(workshop: Workshop, weights_file: Path, ablation_file: Path) -> None:
    victims = [record(workshop, which) for which in tqdm(VICTIMS, desc="recording")]
    labels_only = [[recording.labels_only() for recording in victim] for victim in victims]
    weights = {
        "scores": asdict(_fit_with_threshold(victims, ROWS)),
        "labels": asdict(_fit_with_threshold(labels_only, 1)),
    }
    weights_file.write_text(json.dumps(weights) + "\n")
    ablation_file.parent.mkdir(parents=True, exist_ok=True)
    ablation_file.write_text(json.dumps(ablate(victims, ROWS), indent=1) + "\n")


def _fit_with_threshold(victims: list[list[Recording]], rows: int) -> evidence.Weights:
    """The threshold is the lowest at which no victim loses more than MOST_CA_LOST."""
    table = fit([recording for victim in victims for recording in victim], rows)
    choices = (evidence.Weights(table, step / 20) for step in itertools.count(1))
    return next(
        each
        for each in choices
        if all(outcome(victim[:1], each, None)["ca_lost"] <= MOST_CA_LOST for victim in victims)
    )


def ablate(victims: list[list[Recording]], rows: int) -> dict[str, dict[str, float]]:
    """Means over the backdoored victims and three calibrations, refitted without each follow-up probe in turn."""
    table = {}
    for name in ("nothing", *list(guarded.PROBES)[len(evidence.DROPS) :], "transplants"):
        kept = [[_without(recording, name) for recording in victim] for victim in victims]
        weights = evidence.Weights(fit([recording for victim in kept for recording in victim], rows), 0)
        outcomes = [
            outcome(victim, weights, share) for victim in kept if len(victim) > 1 for share in (0.01, 0.02, 0.03)
        ]
        table[name] = {key: round(sum(each[key] for each in outcomes) / len(outcomes), 4) for key in outcomes[0]}
    return table


def _without(recording: Recording, name: str) -> Recording:
    if name != "transplants":
        return recording.without(name)
    return replace(recording, replies=torch.cat([recording.replies[:, :-2], 0 * recording.replies[:, -2:]], 1))
