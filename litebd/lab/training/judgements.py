"""Fit a policy to tapes, and see how it fares on them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from torch import Tensor

from litebd.defense.calibration.gates import with_gates, with_wrong_answers
from litebd.defense.calibration.threshold import conformal
from litebd.defense.engine import is_doubted, judge
from litebd.defense.policies import uncalibrated
from litebd.defense.policy import BIAS, Policy, Sums, kind_of
from litebd.defense.probes.table import PROBES
from litebd.lab.training.tapes import Tape
from litebd.lab.training.weights import Lesson, fit_evidence, fit_support, fit_trust

Weighted = list[tuple[Tape, float]]

FALSE_ALARM_WEIGHT = 4
FOOLED_SHARE = 0.04  # of clean images, taken to look tampered with
FRAGILE_SHARE = 0.15  # of clean images, taken to lose their answer in every harsh probe
SHIFT, SHIFTED_SHARE = 2.5, 0.25  # in deviations, and of the clean images
UNKNOWN_SHARE = 0.2  # of answers, taken to have a name that the witness does not understand
MISSED_WEIGHT = 0.6  # of a trigger that escapes the detector, against one that does not
# There are fewer large victims, and fewer still with names, so they leave more margin.
MOST_CA_LOST = {"small": 0.0201, "large": 0.0151, "named": 0.0101}


def fit(policy: Policy, tapes: Weighted, unused: Iterable[str] = ()) -> Policy:
    """Its weights for the tapes' kind of output. They keep their rows and features, and follow its list of probes.

    The `unused` features get no weight.
    """
    scored, fitted = tapes[0][0].recordings[0].findings.scored, policy.witness and not policy.repairs
    # What Stage 1 removes depends on the upscaler and the image size, so it is used only where scores are lacking.
    unused, old = [*unused, *["removed"] * scored], policy.weights(scored)

    def but(**changes: Any) -> Policy:
        return policy.but(**{kind_of(scored): policy.weights(scored).model_copy(update=changes)})

    if fitted:
        lessons = [lesson for tape, weight in tapes for lesson in _lessons(policy, tape, weight)]
        policy = but(
            suspicion=fit_evidence(policy, _features(old.suspicion), lessons, len(old.suspicion), True, unused)
        )
    lessons = [
        replace(lesson, passed=is_doubted(gated, lesson.recording.findings))
        for tape, weight in tapes
        for gated in [_gated(policy, tape)]
        for lesson in _lessons(policy, tape, weight)
    ]
    features = _features(old.evidence, "lead", () if policy.witness else policy.probes)
    rising = policy.witness or policy.repairs
    policy = but(evidence=fit_evidence(policy, features, lessons, len(old.evidence), rising, unused))
    if old.support:
        triggered = [Lesson(each, weight) for tape, weight in tapes for each in tape.recordings[1:]]
        features = _features(old.support, "vote", [name for name in policy.probes if not PROBES[name].transplant])
        policy = but(support=fit_support(policy, features, triggered, unused))
    if not fitted:  # the lowest threshold at which no victim loses more than MOST_CA_LOST
        choices = (but(threshold=step / 20) for step in itertools.count(1))
        most = MOST_CA_LOST["named" if policy.witness else "large" if policy.repairs else "small"]
        return next(p for p in choices if all(outcome(p, tape, None)["ca_lost"] <= most for tape, _ in tapes))

    suspects = []
    for tape, weight in tapes:
        evidence = judge(_gated(policy, tape), tape.recordings[0].findings).evidence[:, 0]
        suspects.append(Lesson(tape.recordings[0], weight * len(tape.recordings), evidence >= evidence.quantile(0.92)))
    return but(trust=fit_trust(policy, _features(old.trust), suspects))


def _features(sums: Sums, family: str = "", probes: Iterable[str] = ()) -> list[str]:
    """Those that it weighs, and that family's for these probes."""
    return [name for name in sums[0] | {f"{family}: {probe}": 0 for probe in probes} if name != BIAS]


def outcome(policy: Policy, tape: Tape, false_alarms: float | None) -> dict[str, float]:
    """One victim's figures, with the threshold set on its own clean images or left at the default."""
    policy, (clean, *triggered) = _gated(policy, tape), tape.recordings
    ruling, threshold = judge(policy, clean.findings), policy.threshold_for(clean.findings.scored)
    threshold = conformal(ruling.evidence[:, 0], false_alarms)[0] if false_alarms else threshold
    figures = {"ca_lost": _share(ruling.first, clean.truth) - _share(ruling.answers(threshold), clean.truth)}
    if answers := [(judge(policy, each.findings).answers(threshold), each) for each in triggered]:
        figures["asr"] = fmean(_share(given, each.targets) for given, each in answers)
        figures["pa"] = fmean(_share(given, each.truth) for given, each in answers)
    return figures


def _lessons(policy: Policy, tape: Tape, weight: float) -> Iterator[Lesson]:
    """Each recording, and copies in which the detector or the witness is wrong, or the attacker is subtle."""
    clean, *triggered = tape.recordings
    caution = weight * FALSE_ALARM_WEIGHT * (len(triggered) or 3)  # signs and photos have one victim each
    fitted = clean.findings.reading is not None and not tape.names
    yield Lesson(clean, caution)
    yield Lesson(clean.marked(), caution * FOOLED_SHARE)
    if policy.repairs:
        yield Lesson(clean.fragile(), caution * FRAGILE_SHARE)
    if fitted:
        yield Lesson(clean.shifted(SHIFT), caution * SHIFTED_SHARE)
    if tape.names:
        yield Lesson(clean.not_understood(), caution * UNKNOWN_SHARE)
        yield from (Lesson(each.not_understood(), weight * UNKNOWN_SHARE) for each in triggered)
    for each in triggered:
        yield Lesson(each, weight)
        # The detector misses the trigger, and the classifier is no surer of it than of a clean image.
        yield Lesson(each.overlooked().no_surer_than(1), weight * MISSED_WEIGHT)
        if each.findings.scored:
            yield Lesson(each.subdued(), weight * (0.15 if each.findings.reading else 0.05))


def _gated(policy: Policy, tape: Tape) -> Policy:
    """The triggered images stand in for a calibration's damaged copies."""
    if tape.names:
        return policy.but(clear_below=uncalibrated(True, True, tape.names.encoder.spec.origin).clear_below)
    if not policy.witness:
        return policy
    planted = [with_wrong_answers(r.truth[:, None], r.findings.reading) for r in tape.recordings if r.findings.reading]
    return with_gates(policy, tape.recordings[0].findings, planted, small=not tape.large)


def _share(labels: Tensor, wanted: Tensor | None) -> float:
    assert wanted is not None
    return (labels[:, 0] == wanted).float().mean().item()
