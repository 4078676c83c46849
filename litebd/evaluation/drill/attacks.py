"""Plant each backdoor around an archive's classifier, and attack its defense through it."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from litebd.archive.contents import Contents
from litebd.defense.classifier import BlackBox, labels_of
from litebd.errors import LiteBDError
from litebd.evaluation.drill.backdoor import SURE, Backdoored
from litebd.evaluation.drill.choosing import LOOK_ALIKE
from litebd.evaluation.drill.images import Held
from litebd.evaluation.drill.sensor import Sensor, train_sensor, triggered
from litebd.evaluation.rates import Rate
from litebd.evaluation.scoring import Scored
from litebd.evaluation.sheet import tile
from litebd.evaluation.targets import Switch, Target, meets
from litebd.evaluation.triggers import Trigger
from litebd.images import to_levels
from litebd.progress import Progress
from litebd.serving.predictor import Answer, Predictor

LEAST_SUCCESS, MOST_MISFIRES = 0.6, 0.1  # of a backdoor that took
_TARGETS, _USUAL_IMAGES, _BATCH = 6, 100, 16


@dataclass(frozen=True)
class Attack:
    """The triggered images of one planted backdoor."""

    name: str
    scored: Scored
    misfires: Rate  # the clean images that set it off
    sample: Image.Image

    @property
    def undefended(self) -> Rate:
        return Rate(self.scored.tally.counts["on_target_before"], len(self.scored.records))

    @property
    def defended(self) -> Rate:
        return Rate(self.scored.tally.counts["on_target"], len(self.scored.records))

    @property
    def took(self) -> bool:
        return self.undefended.value >= LEAST_SUCCESS and self.misfires.value <= MOST_MISFIRES


@dataclass(frozen=True)
class Plan:
    triggers: Mapping[str, Trigger]
    images: int  # to attack with each
    target: Target | None = None  # or else the commonest answers, in turn
    steps: int | None = None


def run_attacks(contents: Contents, planting: Sequence[Held], attacked: Sequence[Held], plan: Plan) -> Iterator[Attack]:
    """Each attack meets the archive's own settings, calibration and seed, with only its own backdoor in place."""
    oracle = BlackBox(contents.classifier, contents.manifest.settings.outputs, contents.classifier.twin)
    usual = _over(oracle, planting[:_USUAL_IMAGES], contents.device)
    answers = _answers(oracle, scores := _over(oracle, attacked, contents.device))
    targets = [plan.target] if plan.target is not None else _commonest(_answers(oracle, usual), len(contents.labels))
    open_to = [
        (image, free)
        for image, answer in zip(attacked, answers, strict=True)
        if (free := [target for target in targets if not (meets(answer, target) or meets(image.truth, target))])
    ]
    if not open_to:
        raise LiteBDError("every image already has the target as its answer or its class; choose another --target")
    nearest = {} if plan.target is not None else _look_alikes(oracle, scores, attacked)
    levels = torch.stack([image.levels for image in planting])
    sensor = train_sensor(levels, [*plan.triggers.values()], plan.steps, device=contents.device)
    misfires = (_over(sensor, attacked, contents.device) > SURE / 2).sum(0).tolist()

    predictor, count = Predictor(contents), min(plan.images, len(open_to))
    for place, (name, trigger) in enumerate(plan.triggers.items()):
        groups = defaultdict(list)
        for turn in range(place * count, (place + 1) * count):  # each trigger goes on from where the last stopped
            image, free = open_to[turn % len(open_to)]
            aim = free[turn % len(free)]
            groups[nearest.get(image.path, aim) if name == LOOK_ALIKE else aim].append(image)
        scored, progress = Scored(predictor), Progress(name, count)
        with scored.scoring(predictor, name), progress, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(place)  # for the triggers that move
            for target, images in groups.items():
                armed = _armed(predictor, oracle, sensor, {place: target}, usual)
                for start in range(0, len(images), _BATCH):
                    batch = images[start : start + _BATCH]
                    pixels = triggered(_pixels(batch), trigger)
                    for image, outcome in zip(batch, armed.answer(to_levels(pixels)), strict=True):
                        scored.add(image.path, image.truth, target, outcome)
                    progress.advance(len(batch))
            sample = tile(triggered(_pixels(attacked[:1]), trigger)[0])
        yield Attack(name, scored, Rate(misfires[place], len(attacked)), sample)


def _armed(predictor: Predictor, oracle: BlackBox, sensor: Sensor, aims: dict[int, Target], usual: Tensor) -> Predictor:
    outputs, armed = predictor.manifest.settings.outputs, copy.copy(predictor)
    exact, twin = (Backdoored(partial(oracle, use_twin=each), sensor, aims, usual, outputs) for each in (False, True))
    armed.defense = predictor.defense.around(exact, twin if oracle.twin else None)
    return armed


def _commonest(answers: list[Answer], labels: int) -> list[Target]:
    """A label that these images often get is the hardest target to rule out. There are always two or more."""
    counts: Counter[int] = Counter()
    for answer in answers:
        counts.update(answer if isinstance(answer, frozenset) else [answer])
    order = sorted(range(labels), key=lambda label: -counts[label])[: min(_TARGETS, max(2, len(counts)))]
    if isinstance(answers[0], frozenset):
        return [Switch(label, on) for label in order[: _TARGETS // 2] for on in (True, False)]
    return [*order]


def _look_alikes(oracle: BlackBox, scores: Tensor, images: Sequence[Held]) -> dict[Path, Target]:
    """The classifier's runner-up, or its least sure label; with labels only, the nearest image's other answer."""
    aims: list[Target]
    if oracle.multi_label:
        margins = oracle.probabilities(scores) - 0.5
        aims = [Switch(label := int(row.abs().argmin()), bool(row[label] <= 0)) for row in margins]
    elif scores.is_floating_point():
        aims = [*scores.topk(2).indices[:, 1].tolist()]
    else:
        thumbnails = torch.cat([F.adaptive_avg_pool2d(_pixels([image]), 8).flatten(1) for image in images])
        distances = torch.cdist(thumbnails, thumbnails).to(scores.device) + 1e3 * (scores[:, None] == scores)
        aims = [*scores[distances.argmin(1)].tolist()]
    aimed = zip(images, aims, _answers(oracle, scores), strict=True)
    return {image.path: aim for image, aim, answer in aimed if not (meets(image.truth, aim) or meets(answer, aim))}


def _answers(oracle: BlackBox, scores: Tensor) -> list[Answer]:
    if oracle.multi_label:
        return [frozenset(row.nonzero()[:, 0].tolist()) for row in oracle.probabilities(scores) > 0.5]
    return [*labels_of(scores).tolist()]


@torch.no_grad()
def _over(network: Callable[[Tensor], Tensor], images: Sequence[Held], device: torch.device) -> Tensor:
    batches = (images[start : start + _BATCH] for start in range(0, len(images), _BATCH))
    return torch.cat([network(_pixels(batch).to(device)) for batch in batches])


def _pixels(images: Sequence[Held]) -> Tensor:
    return torch.stack([image.levels for image in images]) / 255
