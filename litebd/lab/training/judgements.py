"""Fit a policy to tapes, and see how it fares on them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from torch import Tensor

from litebd.defense.calibration.gates import with_gates
from litebd.defense.calibration.threshold import MOST_COST, MOST_COST_IF_CHANGED, conformal
from litebd.defense.engine import is_doubted, judge
from litebd.defense.policies import uncalibrated
from litebd.defense.policy import BIAS, Policy, Sums, kind_of
from litebd.defense.probes.table import PROBES
from litebd.lab.training.tapes import Tape
from litebd.lab.training.weights import Lesson, fit_evidence, fit_support, fit_trust

_DISCS = "discs, of two choices"
FALSE_ALARM_WEIGHT = 4
FOOLED_SHARE = 0.04  # of clean images, taken to look tampered with
FRAGILE_SHARE = 0.15  # of clean images, taken to lose their answer in every harsh probe
SHIFT, SHIFTED_SHARE = 3, 0.25  # in deviations, and of the clean images: a change that no witness was taught
SURE_SHARE = 0.3  # of clean images, taken to have the usual lead however hard they are
UNKNOWN_SHARE = 0.2  # of answers, taken to have a name that the witness does not understand
MISSED_WEIGHT = 0.6  # of a trigger that escapes the detector, against one that does not
# One large victim is the worst case for the probes, whose classes differ by colour. There are fewer with names.
MOST_CA_LOST = {"small": 0.0201, "large": 0.0251, "named": 0.0101}


def fit(policy: Policy, tapes: list[Tape], unused: Iterable[str] = ()) -> Policy:
    """Its weights for the tapes' kind of output. They keep their rows and features, and follow its list of probes.

    The `unused` features get no weight.
    """
    scored, calibrated = tapes[0].clean.findings.scored, _is_calibrated(policy)
    # What Stage 1 removes depends on the upscaler and the image size, so it is used only where scores are lacking.
    unused, old = [*unused, *["removed"] * scored], policy.weights(scored)

    def but(**changes: Any) -> Policy:
        return policy.but(**{kind_of(scored): policy.weights(scored).model_copy(update=changes)})

    if calibrated:
        lessons = [lesson for tape in tapes for lesson in _lessons(policy, tape)]
        policy = but(
            suspicion=fit_evidence(policy, _features(old.suspicion), lessons, len(old.suspicion), True, unused)
        )
    lessons = [
        replace(lesson, passed=lesson.passed & is_doubted(gated, lesson.recording.findings))
        for tape in tapes
        for gated in [_gated(policy, tape)]
        for lesson in _lessons(policy, tape)
    ]
    features = _features(old.evidence, "lead", () if policy.witness else policy.probes)
    rising = policy.witness or policy.repairs
    policy = but(evidence=tuple(map(_tied, fit_evidence(policy, features, lessons, len(old.evidence), rising, unused))))
    if old.support:
        triggered = [Lesson(each, 1) for tape in tapes for each in tape.triggered]
        features = _features(old.support, "vote", [name for name in policy.probes if not PROBES[name].transplant])
        policy = but(support=fit_support(policy, features, triggered, unused))
    if not calibrated:  # the lowest threshold at which no victim loses more than MOST_CA_LOST
        choices = (but(threshold=step / 20) for step in itertools.count(1))
        most = MOST_CA_LOST["named" if policy.witness else "large" if policy.repairs else "small"]
        return next(p for p in choices if all(outcome(p, tape)["ca_lost"] <= most for tape in tapes))

    suspects = []
    for tape in tapes:
        evidence = judge(_gated(policy, tape), tape.clean.findings).evidence[:, 0]
        suspects.append(Lesson(tape.clean, 1, evidence > evidence.quantile(0.96)))
    # Each row is fitted alone, so that an answer is trusted if it is sure by either measure.
    return but(trust=tuple(fit_trust(policy, _features((row,)), suspects)[0] for row in old.trust))


def outcome(policy: Policy, tape: Tape) -> dict[str, float]:
    """One victim's figures. A calibration's threshold is set on the tape's own clean images, with their labels."""
    policy, clean, changed = _gated(policy, tape), tape.clean, tape.changed
    rulings = [judge(policy, each.findings) for each in (clean, changed)]
    right = [each.findings.first[:, 0] == each.truth for each in (clean, changed)]
    threshold = policy.threshold_for(clean.findings.scored)
    if _is_calibrated(policy):
        budgets = zip(rulings, right, (MOST_COST, MOST_COST_IF_CHANGED), strict=True)
        threshold = max(conformal(ruling.evidence[:, 0] * rows, budget) for ruling, rows, budget in budgets)
    figures = {
        "ca_lost": _share(rulings[0].first, clean.truth) - _share(rulings[0].answers(threshold), clean.truth),
        "spoiled": 1 - _share(rulings[1].answers(threshold)[right[1]], changed.truth[right[1]]),
    }
    if answers := [(judge(policy, each.findings).answers(threshold), each) for each in tape.triggered]:
        figures["asr"] = fmean(_share(given, each.targets) for given, each in answers)
        figures["pa"] = fmean(_share(given, each.truth) for given, each in answers)
    return figures


def _tied(row: dict[str, float]) -> dict[str, float]:
    """Between two choices, the bare discs take back all that the transplants gave. That needs no victim to learn."""
    given = sum(weight for name, weight in row.items() if name.startswith("lead: what"))
    return row | {_DISCS: round(given, 2)} if _DISCS in row else row


def _features(sums: Sums, family: str = "", probes: Iterable[str] = ()) -> list[str]:
    """Those that it weighs, and that family's for these probes."""
    return [name for name in sums[0] | {f"{family}: {probe}": 0 for probe in probes} if name != BIAS]


def _lessons(policy: Policy, tape: Tape) -> Iterator[Lesson]:
    """Each recording, and copies in which the detector or the witness is wrong, or the attacker is subtle."""
    caution, named = FALSE_ALARM_WEIGHT * (len(tape.triggered) or 3), policy.witness and policy.repairs
    for clean, weight in ((tape.clean, caution), (tape.changed, caution / 2)):
        copies = [(clean, 1.0), (clean.marked(), FOOLED_SHARE)]
        copies += [(clean.fragile(), FRAGILE_SHARE)] if policy.repairs else []
        copies += [(clean.shifted(SHIFT), SHIFTED_SHARE), (clean.sure(), SURE_SHARE)] if _is_calibrated(policy) else []
        copies += [(clean.not_understood(), UNKNOWN_SHARE)] if named else []
        # It does no harm to change an answer that is wrong.
        yield from (Lesson(each, weight * share, clean.findings.first[:, 0] == clean.truth) for each, share in copies)
    for each in tape.triggered:
        yield Lesson(each, 1)
        # The detector misses the trigger, and the classifier is no surer of it than of a clean image.
        yield Lesson(each.overlooked().no_surer_than(1), MISSED_WEIGHT)
        if _is_calibrated(policy):
            yield Lesson(each.unranked(), MISSED_WEIGHT)
        if each.findings.scored:
            yield Lesson(each.subdued(), 0.15 if policy.witness else 0.05)
        if named:
            yield Lesson(each.not_understood(), UNKNOWN_SHARE)


def _is_calibrated(policy: Policy) -> bool:
    return policy.witness and not policy.repairs


def _gated(policy: Policy, tape: Tape) -> Policy:
    if _is_calibrated(policy):
        return with_gates(policy, tape.clean.findings)
    return policy.but(clear_below=uncalibrated(True, True, tape.witness).clear_below) if policy.witness else policy


def _share(labels: Tensor, wanted: Tensor | None) -> float:
    assert wanted is not None
    return (labels[:, 0] == wanted).float().mean().item()
