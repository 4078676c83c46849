"""The steps of a calibration: fit the witness, set aside what looks planted, and set the threshold."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from litebd.defense.calibration import poison
from litebd.defense.calibration.calibration import (
    USUAL_FALSE_ALARMS,
    AboutWitness,
    Calibration,
    SetAside,
    TriggeredImagesError,
    check_enough,
    needed_images,
)
from litebd.defense.calibration.scoring import Scored, WithWitness, batches, without_witness
from litebd.defense.calibration.threshold import LEAST_THRESHOLD, affordable_share, conformal
from litebd.defense.classifier import labels_of
from litebd.defense.options import Options
from litebd.defense.witness.encoders import AUTO, Encoder
from litebd.defense.witness.fitting import Examples, Fit
from litebd.defense.witness.regression import RegressionWitness
from litebd.errors import LiteBDError

if TYPE_CHECKING:
    from litebd.defense.defense import Defense

MOST_IMAGES, MOST_BYTES = 5000, 2**30
LEAST_SKILL = 0.15
NEARLY_AS_SKILFUL = 0.02
_TRIMS, _REFITS = 2, 3


def calibrate(
    defense: Defense,
    clean: Iterable[Tensor],
    labels: Sequence[int] | Tensor | None,
    encoders: Sequence[Encoder] | None,
) -> Calibration:
    """`clean` are batches of uint8 images, and `labels` are read after them. `encoders` replace the options'."""
    options = defense.options
    levels, places, given = _sample(clean, options)
    notes = [f"a random {len(places)} of the {given} images were used"] if given > len(places) else []
    found = None
    if options.witness != "none":
        names = AUTO if options.witness == "auto" else options.witness.split(",")
        encoders = encoders or [Encoder.fetch(name, min(levels.shape[2:])) for name in names]
        first = torch.cat([*map(defense.first_replies, batches(levels, "asking"))])
        truth = _truth(labels, given, places, first, notes)
        found = _with_witness(defense, levels, first, truth, encoders, options.witness == "auto", notes)
    if found:
        scored, aside, witness = found
    else:
        scored, witness = without_witness(defense, levels), {}
        aside = scored.planted()

    def listed(chosen: Tensor) -> tuple[SetAside, ...]:
        pairs = zip(places[chosen.cpu()].tolist(), scored.labels[chosen].tolist(), strict=True)
        return tuple(SetAside(image=image, label=label) for image, label in sorted(pairs))

    overrun = poison.overrun(scored.evidence, scored.labels, scored.strong)
    if too_many := listed(aside | overrun if aside.float().mean() > poison.MOST_SET_ASIDE else overrun):
        raise TriggeredImagesError(too_many)
    evidence, share, least = scored.evidence[~aside], options.false_alarms, 0.0
    if share == "auto" and scored.costs is not None:
        share, least = affordable_share(evidence, scored.costs[~aside]), LEAST_THRESHOLD
    share = USUAL_FALSE_ALARMS if share == "auto" else share
    threshold, interval = conformal(evidence, share, least)
    return Calibration(
        threshold=threshold,
        false_alarms=share,
        interval=interval,
        images=len(evidence),
        policy=scored.policy.but(threshold=threshold),
        set_aside=listed(aside),
        notes=tuple(notes),
        **witness,
    )


def _with_witness(
    defense: Defense,
    levels: Tensor,
    first: Tensor,
    truth: Tensor | None,
    encoders: Sequence[Encoder],
    auto: bool,
    notes: list[str],
) -> tuple[Scored, Tensor, dict[str, Any]] | None:
    """The scores, the images set aside, and the calibration's fields; or None if `auto` does without."""
    examples, everyone = Examples.of(encoders, levels, first.device), torch.ones(len(first), device=first.device).bool()
    fitted = partial(Fit, first=first, truth=truth, known=encoders[-1].label_vectors)
    fit = fitted(examples, kept=everyone)
    if auto and fit.skill < LEAST_SKILL:
        notes.append(f"no witness is used: it gave the classifier's answer for only {fit.agreement:.0%} of the images")
        return None
    if auto:
        smaller = replace(examples, features=examples.features.of_smaller())
        if (other := fitted(smaller, kept=everyone)).skill >= fit.skill - NEARLY_AS_SKILFUL:
            notes.append("the smaller witness is used, because it is as good on these images")
            examples, encoders, fit = smaller, encoders[-1:], other

    # Images with one trigger vouch for each other, so the most suspect are judged by a witness that saw none of them.
    scorer, whole = WithWitness(defense, levels, first, truth), fit
    for _ in range(_TRIMS):
        trusted = poison.trusted(scorer.suspicion(fit), first)
        fit = fitted(examples, kept=trusted)
    scored = scorer.score(fit, trusted)
    # That witness has met no hard image and is too sure, so one that lacks only the accused has the last word.
    aside = ~trusted
    for _ in range(_REFITS):
        if (accused := scored.planted()).equal(aside):
            break
        aside, fit = accused, fitted(examples, kept=~accused) if accused.any() else whole
        scored = scorer.score(fit, ~aside)
    about = AboutWitness(
        encoders=tuple(encoder.spec.origin for encoder in encoders),
        agreement=round(fit.agreement, 3),
        labelled=0 if truth is None else int((truth >= 0).sum()),
        passed_on=round(scored.passed_on, 3),
    )
    return scored, aside, {"about_witness": about, "witness": RegressionWitness(encoders, fit.head(), fit.scales)}


def _sample(clean: Iterable[Tensor], options: Options) -> tuple[Tensor, Tensor, int]:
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
