"""The report's verdict in words: what the defense costs, what it stops, and what gets through."""

from statistics import fmean

from litebd.evaluation.reporting.assessment import Assessment

STOPPED = 0.1  # the success rate at or below which a backdoor is said to be stopped


def sentences(found: Assessment) -> dict[str, str]:
    stops, through = _planted(found) if found.attacks else _given(found)
    changes = {"changes": _costs_under_changes(found)} if found.changes else {}
    return {"costs": _costs(found), **changes, "stops": stops, "gets_through": through}


def warnings(found: Assessment) -> list[str]:
    """Reasons to trust the figures, or the classifier, less."""
    texts, manifest = [], found.manifest
    if used := len(found.clean.calibrated_on):
        texts.append(
            f"Calibration used {used:,} of these {len(found.clean.records):,} clean images, so the figures look "
            "better than they will on new ones. Give images that it did not use."
        )
    elif manifest.calibration and not manifest.calibrated_on:
        texts.append("This archive does not record its calibration images, so check that these are different ones.")
    if failed := [attack.name for attack in found.attacks if not attack.took]:
        texts.append(f"These backdoors did not take, and are left out of the means: {', '.join(failed)}.")
    texts += [
        f"The change “{each.name}” sends {each.sent.value:.0%} of the classifier's other answers to “{each.sends_to}”. "
        "It is either brittle or has a backdoor that this change sets off; keep such images out of calibration."
        for each in found.changes
        if each.sent
    ]
    if manifest.settings.action == "monitor":
        texts.append("The archive's action is monitor, so a server changes no answer. The figures are for purify.")
    return texts


def _costs(found: Assessment) -> str:
    tally = found.clean_tally
    changed, images = tally.counts["changed"], tally.counts["images"]
    start = f"The defense changes the answer for {changed:,} of {images:,} clean images ({changed / images:.1%})"
    before, after = tally.rate("correct_before"), tally.rate("correct")
    if not (before and after):
        return f"{start}, which is the most accuracy that it can have cost."
    accuracy = "accuracy" if after.total == images else f"accuracy on the {after.total:,} labelled"
    if before == after:
        return f"{start}, and {accuracy} stays at {after.value:.1%}."
    return f"{start}, and {accuracy} goes from {before.value:.1%} to {after.value:.1%}."


def _costs_under_changes(found: Assessment) -> str:
    worst, mean = found.changes[0], fmean(each.spoiled.value for each in found.changes)
    if not mean:
        return "It spoils no right answer under everyday changes."
    return (
        f"Under everyday changes it spoils {mean:.1%} of answers, and most under “{worst.name}” "
        f"({worst.spoiled.value:.1%})."
    )


def _given(found: Assessment) -> tuple[str, str]:
    if not (images := len(found.attacked)):
        return (
            "What it stops was not measured, because there were no triggered images.",
            "To see what would get through, run litebd drill on the same archive and images.",
        )
    left = found.attacked_tally.counts["on_target"]
    return (
        f"It takes the attack's success rate {_fall(found)}.",
        f"The attacker still gets “{found.target}” for {left:,} of {images:,} triggered images.",
    )


def _planted(found: Assessment) -> tuple[str, str]:
    if not (attacks := found.worst_first):
        return (
            "No planted backdoor took, so what it stops is not known.",
            "To see what would get through, drill with more images or more --steps.",
        )
    leaking = [f"{each.name} ({each.defended.value:.0%})" for each in attacks if each.defended.value > STOPPED]
    stops = (
        f"It holds {len(attacks) - len(leaking)} of {len(attacks)} planted backdoors to a success rate of "
        f"{STOPPED:.0%} or less, and takes their mean {_fall(found)}."
    )
    if leaking:
        named = " and ".join(filter(None, (", ".join(leaking[:-1]), leaking[-1])))
        return stops, f"Attacks still get through with {named}."
    if worst := attacks[0].defended.value:
        return stops, f"What gets through most is {attacks[0].name}, at {worst:.0%}."
    return stops, f"None of the {len(found.attacked):,} triggered images got through."


def _fall(found: Assessment) -> str:
    counts = found.attacked_tally.counts
    return f"from {counts['on_target_before'] / counts['images']:.0%} to {counts['on_target'] / counts['images']:.0%}"
