"""The steps of a calibration: check the images, set aside what is planted, make the witness, and set the threshold."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from litebd.defense.calibration import coverage, poison, proof
from litebd.defense.calibration.calibration import (
    USUAL_FALSE_ALARMS,
    AboutWitness,
    Calibration,
    SetAside,
    TriggeredImagesError,
    check_enough,
    needed_images,
)
from litebd.defense.calibration.learning import Learner, everyone
from litebd.defense.calibration.scenes import scenes_of
from litebd.defense.calibration.scoring import Scored, WithWitness, replies_to, without_witness
from litebd.defense.calibration.threshold import (
    LEAST_THRESHOLD,
    MOST_COST,
    MOST_COST_IF_CHANGED,
    affordable_share,
    conformal,
    interval_of,
)
from litebd.defense.classifier import labels_of
from litebd.defense.options import Options
from litebd.defense.witness.encoders import AUTO, Encoder
from litebd.defense.witness.fitting import Fit
from litebd.errors import LiteBDError

if TYPE_CHECKING:
    from litebd.defense.defense import Defense

MOST_IMAGES, MOST_BYTES, MOST_SCORES = 5000, 2**30, 5_000_000
LEAST_SKILL = 0.15


@dataclass(frozen=True)
class _Sample:
    """The images that are used, in random order."""

    levels: Tensor
    places: Tensor  # among those given
    first: Tensor
    truth: Tensor | None
    notes: list[str] = field(default_factory=list)

    def listed(self, chosen: Tensor, labels: Tensor) -> tuple[SetAside, ...]:
        pairs = zip(self.places[chosen.cpu()].tolist(), labels[chosen].tolist(), strict=True)
        return tuple(SetAside(image=image, label=label) for image, label in sorted(pairs))

    def refuse_if_overrun(self, aside: Tensor, scored: Scored) -> None:
        overrun = poison.overrun(scored.evidence, scored.labels, scored.strong)
        if (too_many := aside | overrun if aside.float().mean() > poison.MOST_SET_ASIDE else overrun).any():
            raise TriggeredImagesError(self.listed(too_many, scored.labels))


def calibrate(
    defense: Defense,
    clean: Iterable[Tensor],
    labels: Sequence[int] | Tensor | None,
    encoders: Sequence[Encoder] | None,
) -> Calibration:
    """`clean` are batches of uint8 images, and `labels` are read after them. `encoders` replace the options'."""
    options, sample = defense.options, _sampled(defense, clean, labels)
    if options.witness != "none":
        names = AUTO if options.witness == "auto" else options.witness.split(",")
        encoders = encoders or [Encoder.fetch(name, min(sample.levels.shape[2:])) for name in names]
        if calibration := _with_witness(
            defense, sample, Learner.of(encoders, sample.levels, sample.first, sample.truth)
        ):
            return calibration
    coverage.check_scenes(scenes := scenes_of(sample.levels).to(sample.first.device), options)
    scored = without_witness(defense, sample.levels)
    sample.refuse_if_overrun(aside := scored.planted(), scored)
    share = USUAL_FALSE_ALARMS if options.false_alarms == "auto" else options.false_alarms
    return _calibration(sample, scored, aside, scenes, share, conformal(scored.evidence[~aside], share))


def _with_witness(defense: Defense, sample: _Sample, learner: Learner) -> Calibration | None:
    """None if `auto` does without."""
    options, answered, auto = defense.options, learner.answered, defense.options.witness == "auto"
    coverage.check_scenes(answered.scenes, options)
    if not options.grey_traffic:
        coverage.check_colour(learner.examples, sample.first, learner.encoders[-1].label_vectors)
    fit = learner.fit(kept := everyone(answered))
    coverage.check_classes(answered.labels, coverage.understood(fit, answered, kept))

    scorer = WithWitness(defense, kept.nonzero()[:, 0], sample.first, sample.truth)
    aside = proof.triggered(defense, learner, scorer, fit)
    if aside.float().mean() > poison.MOST_SET_ASIDE:
        raise TriggeredImagesError(sample.listed(aside, scorer.score(fit, ~aside).labels))
    kept = ~aside
    learner, fit = learner.taught(defense, fit, kept).settled(kept, may_shrink=auto)
    if auto and fit.skill < LEAST_SKILL:
        sample.notes.append(
            f"no witness is used: it gave the classifier's answer for only {fit.agreement:.0%} of the images"
        )
        return None

    sample.refuse_if_overrun(aside, scored := scorer.score(fit, kept))
    if (share := options.false_alarms) == "auto":
        share = affordable_share(scored.evidence[kept], scored.costs[kept], MOST_COST)
        least = max(LEAST_THRESHOLD, _sparing_changes(defense, sample, fit, scored, kept))
    else:
        least = 0
    heard = fit.scales.understood[:, : len(_label_counts(sample.first))]
    about = AboutWitness(
        encoders=tuple(encoder.spec.origin for encoder in learner.encoders),
        trained=learner.trained is not None,
        agreement=round(fit.agreement, 3),
        labelled=0 if sample.truth is None else int((sample.truth >= 0).sum()),
        passed_on=round(scored.passed_on, 3),
        unheard=tuple((~(heard[0] if len(heard) == 1 else heard.all(1))).nonzero()[:, 0].tolist()),
    )
    threshold = max(conformal(scored.evidence[kept], share), least)
    found = _calibration(
        sample, scored, aside, answered.scenes, share, threshold, about_witness=about, witness=learner.witness(fit)
    )
    # The encoder that serves has seen twice as many images as those that set the threshold, and may err far less.
    return found.model_copy(update={"interval": (0.0, found.interval[1])}) if about.trained else found


def _sparing_changes(defense: Defense, sample: _Sample, fit: Fit, scored: Scored, kept: Tensor) -> float:
    """The lowest threshold that spares copies with everyday changes. One that changes the answer may be a trigger."""
    rows = torch.arange(len(fit.examples.sources), device=kept.device)[fit.examples.changed]
    sources, first = fit.examples.sources[rows], replies_to(defense, fit.examples.levels[fit.examples.changed])
    clean = kept[sources] & (labels_of(first) == labels_of(sample.first[sources])).all(1)
    if not clean.any():
        return 0
    truth = None if sample.truth is None else sample.truth[sources[clean]]
    changed = WithWitness(defense, rows[clean], first[clean], truth).score_by(scored.policy, fit)
    return conformal(changed.evidence, affordable_share(changed.evidence, changed.costs, MOST_COST_IF_CHANGED))


def _calibration(
    sample: _Sample, scored: Scored, aside: Tensor, scenes: Tensor, share: float, threshold: float, **witness: Any
) -> Calibration:
    different = len(scenes[~aside].unique())
    return Calibration(
        threshold=threshold,
        false_alarms=share,
        interval=interval_of(scored.evidence[~aside], threshold, different),
        images=int((~aside).sum()),
        scenes=different,
        label_counts=_label_counts(sample.first[~aside]),
        policy=scored.policy.but(threshold=threshold),
        set_aside=sample.listed(aside, scored.labels),
        notes=tuple(sample.notes),
        **witness,
    )


def _label_counts(first: Tensor) -> tuple[int, ...]:
    labels = labels_of(first)
    if labels.shape[1] > 1:
        return tuple(labels.sum(0).tolist())
    return tuple(labels[:, 0].bincount(minlength=first.shape[2] if first.is_floating_point() else 0).tolist())


def _sampled(defense: Defense, clean: Iterable[Tensor], labels: Sequence[int] | Tensor | None) -> _Sample:
    levels, places, given = _shuffled(clean, defense.options)
    most = max(MOST_SCORES // defense.first_replies(levels[:1]).numel(), needed_images(defense.options.false_alarms))
    levels, places = levels[:most], places[:most]
    notes = [f"a random {len(places)} of the {given} images were used"] if given > len(places) else []
    first = replies_to(defense, levels)
    return _Sample(levels, places, first, _truth(labels, given, places, first, notes), notes)


def _shuffled(clean: Iterable[Tensor], options: Options) -> tuple[Tensor, Tensor, int]:
    """Shuffled images in bounded memory, their places among those given, and how many were given."""
    generator, given = random.Random(0), 0
    held: list[tuple[int, Tensor]] = []
    for given, image in enumerate((image for batch in clean for image in batch.cpu()), 1):
        room = max(min(MOST_IMAGES, MOST_BYTES // image.numel()), needed_images(options.false_alarms))
        if len(held) < room:
            held.append((given - 1, image.clone()))
        elif (place := generator.randrange(given)) < room:
            held[place] = given - 1, image.clone()
    check_enough(given, options.false_alarms)
    if len({image.shape for _, image in held}) > 1:
        raise LiteBDError("the calibration images must all have one shape")
    generator.shuffle(held)
    return torch.stack([image for _, image in held]), torch.tensor([place for place, _ in held], device="cpu"), given


def _truth(
    labels: Sequence[int] | Tensor | None, given: int, places: Tensor, first: Tensor, notes: list[str]
) -> Tensor | None:
    """(N, 1) true labels, if there are any and they can be the classifier's classes."""
    if labels is None:
        return None
    truth = torch.as_tensor(labels, dtype=torch.long, device=first.device)
    if truth.shape != (given,) or (first.is_floating_point() and first.shape[1] == 1 and truth.max() >= first.shape[2]):
        raise LiteBDError(f"labels must give a class, or -1, for each of the {given} images")
    truth = truth[places, None]
    if first.shape[1] > 1 or not (known := truth >= 0).any():
        return None
    if (agreement := float((truth == labels_of(first))[known].float().mean())) < 0.6:
        notes.append(f"the images' labels were not used: the classifier agrees with only {agreement:.0%} of them")
        return None
    return truth
