"""Fit one of the rule's judgements to tapes, and see how it fares on them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean

from torch import Tensor

from litebd.defense.calibration.gates import choose_gates, with_wrong_answers
from litebd.defense.calibration.threshold import conformal
from litebd.defense.evidence.judgement import BIAS, Gates, Judgement, Sums, judge, to_probes, to_screens
from litebd.defense.versions import Rule
from litebd.lab.training.tapes import Tape
from litebd.lab.training.weights import Lesson, fit_evidence, fit_support, fit_trust

Weighted = list[tuple[Tape, float]]

ROWS = 3
FALSE_ALARM_WEIGHT = 4
FOOLED_SHARE = 0.04  # of clean images, taken to look tampered with
FRAGILE_SHARE = 0.15  # of clean images, taken to lose their answer in every harsh probe
SHIFT, SHIFTED_SHARE = 2.5, 0.25  # in deviations, and of the clean images
UNKNOWN_SHARE = 0.2  # of answers, taken to have a name that the witness does not understand
MISSED_WEIGHT = 0.6  # of a trigger that escapes the detector, against one that does not
# There are fewer large victims, and fewer still with names, so they leave more margin.
MOST_CA_LOST = {"small": 0.0201, "large": 0.0151, "named": 0.0101}


def fit(rule: Rule, tapes: Weighted, unused: Iterable[str] = ()) -> Judgement:
    """The one that suits what the tapes hold. The `unused` entries get no weight."""
    sample = tapes[0][0].recordings[0].findings
    witness, scored = sample.reading is not None, sample.scored
    entries, fitted = rule.entries(scored, witness), witness and not rule.repairs
    # What Stage 1 removes depends on the upscaler and the image size, so it is used only where scores are lacking.
    unused = [*unused, *["removed"] * scored]
    judgement = Judgement(Sums({}, []), threshold=1.0)
    if fitted:
        lessons = [lesson for tape, weight in tapes for lesson in _lessons(rule, tape, weight)]
        judgement = replace(judgement, screen=fit_evidence(entries["screen"], lessons, 2, True, unused))
    elif witness:
        judgement = replace(judgement, screen=Sums(entries["screen"], [{"doubt": 1, BIAS: 0}]))
    gated = [(tape, weight, _gates(judgement, tape)) for tape, weight in tapes]
    lessons = [
        replace(lesson, passed=to_screens(judgement, gates, found) & to_probes(judgement, gates, found))
        for tape, weight, gates in gated
        for lesson in _lessons(rule, tape, weight)
        for found in [lesson.recording.findings]
    ]
    rows, rising = 2 if witness else ROWS if scored else 1, witness or rule.repairs
    judgement = replace(judgement, evidence=fit_evidence(entries["evidence"], lessons, rows, rising, unused))
    if "support" in entries:
        triggered = [Lesson(each, weight) for tape, weight in tapes for each in tape.recordings[1:]]
        judgement = replace(judgement, support=fit_support(entries["support"], triggered, unused))
    if not fitted:  # the lowest threshold at which no victim loses more than MOST_CA_LOST
        choices = (replace(judgement, threshold=step / 20) for step in itertools.count(1))
        most = MOST_CA_LOST["named" if witness else "large" if rule.repairs else "small"]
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


def _lessons(rule: Rule, tape: Tape, weight: float) -> Iterator[Lesson]:
    """Each recording, and copies in which the detector or the witness is wrong, or the attacker is subtle."""
    clean, *triggered = tape.recordings
    caution = weight * FALSE_ALARM_WEIGHT * (len(triggered) or 3)  # signs and photos have one victim each
    fitted = clean.findings.reading is not None and not tape.names
    yield Lesson(clean, caution)
    yield Lesson(clean.marked(), caution * FOOLED_SHARE)
    if rule.repairs:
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


def _gates(judgement: Judgement, tape: Tape) -> Gates | None:
    """The triggered images stand in for a calibration's damaged copies."""
    if judgement.screen is None:
        return None
    if tape.names:
        return tape.names.gates
    planted = [with_wrong_answers(r.truth[:, None], r.findings.reading) for r in tape.recordings if r.findings.reading]
    return choose_gates(judgement, tape.recordings[0].findings, planted, small=not tape.large)


def _share(labels: Tensor, wanted: Tensor | None) -> float:
    assert wanted is not None
    return (labels[:, 0] == wanted).float().mean().item()
