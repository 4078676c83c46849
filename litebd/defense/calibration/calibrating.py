"""The steps of a calibration: fit the witness, set aside what looks planted, and set the threshold."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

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
from litebd.defense.calibration.hearing import Begin, Hearing, Witnessed, first_replies, without_witness
from litebd.defense.calibration.threshold import LEAST_THRESHOLD, affordable_share, conformal
from litebd.defense.options import Options
from litebd.defense.oracle import labels_of
from litebd.defense.versions import LATEST
from litebd.defense.witness.encoders import AUTO, Encoder
from litebd.defense.witness.fitting import Examples, Fit
from litebd.defense.witness.witness import Witness
from litebd.errors import LiteBDError

MOST_IMAGES, MOST_BYTES = 5000, 2**30
LEAST_SKILL = 0.15
NEARLY_AS_SKILFUL = 0.02
_TRIMS, _APPEALS = 2, 3


def calibrate(
    begin: Begin,
    options: Options,
    batches: Iterable[Tensor],
    labels: Sequence[int] | Tensor | None,
    encoders: list[Encoder] | None,
) -> Calibration:
    """`batches` are uint8 images, and `labels` are read after them. `encoders` replace those that the options name."""
    levels, places, given = _sample(batches, options)
    notes = [f"a random {len(places)} of the {given} images were used"] if given > len(places) else []
    found = None
    if options.witness != "none":
        names = AUTO if options.witness == "auto" else options.witness.split(",")
        encoders = encoders or [Encoder.fetch(name, min(levels.shape[2:])) for name in names]
        first = first_replies(begin, levels)
        truth = _truth(labels, given, places, first, notes)
        found = _with_witness(begin, levels, first, truth, encoders, options.witness == "auto", notes)
    if found:
        hearing, aside, witness = found
    else:
        hearing, witness = without_witness(begin, levels), {}
        aside = hearing.planted()

    def listed(chosen: Tensor) -> tuple[SetAside, ...]:
        pairs = zip(places[chosen.cpu()].tolist(), hearing.labels[chosen].tolist(), strict=True)
        return tuple(SetAside(image=image, label=label) for image, label in sorted(pairs))

    overrun = poison.overrun(hearing.evidence, hearing.labels, hearing.strong)
    if too_many := listed(aside | overrun if aside.float().mean() > poison.MOST_SET_ASIDE else overrun):
        raise TriggeredImagesError(too_many)
    evidence, share, least = hearing.evidence[~aside], options.false_alarms, 0.0
    if share == "auto" and hearing.costs is not None:
        share, least = affordable_share(evidence, hearing.costs[~aside]), LEAST_THRESHOLD
    share = USUAL_FALSE_ALARMS if share == "auto" else share
    threshold, interval = conformal(evidence, share, least)
    return Calibration(
        threshold=threshold,
        false_alarms=share,
        interval=interval,
        images=len(evidence),
        rule_version=LATEST.version,
        set_aside=listed(aside),
        notes=tuple(notes),
        **witness,
    )


def _with_witness(
    begin: Begin,
    levels: Tensor,
    first: Tensor,
    truth: Tensor | None,
    encoders: list[Encoder],
    auto: bool,
    notes: list[str],
) -> tuple[Hearing, Tensor, dict[str, Any]] | None:
    """The hearing, the images set aside, and the calibration's fields; or None if `auto` does without."""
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

    # Images with one trigger vouch for each other, so the most suspect are heard by a witness that saw none of them.
    court, whole = Witnessed(begin, levels, first, truth), fit
    for _ in range(_TRIMS):
        trusted = poison.trusted(court.suspicion(fit), first)
        fit = fitted(examples, kept=trusted)
    hearing = court.hear(fit, trusted)
    # That witness has met no hard image and is too sure, so one that lacks only the accused has the last word.
    aside = ~trusted
    for _ in range(_APPEALS):
        if (accused := hearing.planted()).equal(aside):
            break
        aside, fit = accused, fitted(examples, kept=~accused) if accused.any() else whole
        hearing = court.hear(fit, ~aside)
    assert hearing.gates
    about = AboutWitness(
        encoders=tuple(encoder.spec.origin for encoder in encoders),
        agreement=round(fit.agreement, 3),
        labelled=0 if truth is None else int((truth >= 0).sum()),
        passed_on=round(hearing.passed_on, 3),
        gates=(hearing.gates.screens, hearing.gates.probes),
    )
    return hearing, aside, {"about_witness": about, "witness": Witness(encoders, fit.head(), fit.scales)}


def _sample(batches: Iterable[Tensor], options: Options) -> tuple[Tensor, Tensor, int]:
    """Shuffled images in bounded memory, their places among those given, and how many were given."""
    generator, given = random.Random(0), 0
    held: list[tuple[int, Tensor]] = []
    for given, image in enumerate((image for batch in batches for image in batch.cpu()), 1):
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
