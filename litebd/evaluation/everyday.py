"""What each everyday change of camera or pipeline costs, and whether the classifier itself survives it."""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from litebd.archive.contents import Contents
from litebd.archive.inputs import read_input
from litebd.errors import ImageError
from litebd.evaluation.changes import CHANGES
from litebd.evaluation.rates import Rate
from litebd.evaluation.scoring import Labelled, predictions, undefended
from litebd.evaluation.tally import Tally
from litebd.evaluation.targets import Switch, Target, meets, name_of
from litebd.images import to_levels
from litebd.progress import Progress
from litebd.serving.predictor import Answer, Predictor

_BATCH = 16
_FEWEST = 10  # images with other answers, to say that most of them went to one


@dataclass(frozen=True)
class ChangeCost:
    """An unlabelled image's right answer is taken to be the classifier's, before the change."""

    name: str
    undefended: Rate  # right answers
    defended: Rate
    spoiled: Rate  # the classifier had it right, and the defense has it wrong
    sends_to: str | None  # a label that most of the classifier's other answers turn into
    sent: Rate | None


def change_costs(contents: Contents, files: Sequence[Labelled], count: int) -> list[ChangeCost]:
    """On `count` of the images, at the classifier's input size. The costliest change is first."""
    predictor, plain = Predictor(contents), undefended(contents)
    chosen = random.Random(0).sample(files, min(count, len(files)))
    before: list[Answer] = []
    right: list[Answer] = []
    after: dict[str, list[tuple[Answer, Answer]]] = {name: [] for name in CHANGES}
    with Progress("everyday changes", len(chosen) * len(CHANGES)) as done:
        for start in range(0, len(chosen), _BATCH):
            images, truths = [], []
            for path, truth in chosen[start : start + _BATCH]:
                with suppress(ImageError, OSError):  # scoring the clean images reports these
                    images.append(read_input(contents, path))
                    truths.append(truth)
            if not images:
                continue
            levels = torch.stack(images)
            own = [each.answer for each in predictions(plain, levels)]
            before += own
            right += [answer if truth is None else truth for answer, truth in zip(own, truths, strict=True)]
            for name, change in CHANGES.items():
                seen = predictions(predictor, to_levels(change(levels / 255)))
                after[name] += [(each.original_answer, each.answer) for each in seen]
                done.advance(len(levels))
    costs = [_cost(name, before, right, answers, contents.labels) for name, answers in after.items() if answers]
    return sorted(costs, key=lambda cost: -cost.spoiled.value)


def _cost(
    name: str, before: list[Answer], right: list[Answer], after: list[tuple[Answer, Answer]], labels: list[str]
) -> ChangeCost:
    own, defended = zip(*after, strict=True)
    was, now = (list(map(Tally(len(labels)).correct, answers, right, strict=True)) for answers in (own, defended))
    spoiled = sum(max(0, earlier - later) for earlier, later in zip(was, now, strict=True))
    target, sent = _sink(before, own)
    rates = Rate(sum(was), len(right)), Rate(sum(now), len(right)), Rate(spoiled, len(right))
    return ChangeCost(name, *rates, None if target is None else name_of(target, labels), sent)


def _sink(before: Sequence[Answer], after: Sequence[Answer]) -> tuple[Target | None, Rate | None]:
    moved: Counter[Target] = Counter()
    for old, new in zip(before, after, strict=True):
        if isinstance(old, frozenset) and isinstance(new, frozenset):
            moved.update(Switch(label, label in new) for label in old ^ new)
        elif isinstance(new, int) and new != old:
            moved[new] += 1
    for target, count in moved.most_common():
        others = sum(not meets(answer, target) for answer in before)
        if others >= _FEWEST and count > others / 2:
            return target, Rate(count, others)
    return None, None
