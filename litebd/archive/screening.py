"""Let the previous archive screen a new calibration's images, so that they cannot teach the witness a trigger."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import torch

from litebd.archive.contents import Contents
from litebd.archive.inputs import is_audited, read_input
from litebd.chance import excess
from litebd.defense.calibration import Calibration
from litebd.defense.defense import Defense
from litebd.errors import ImageError, LiteBDError
from litebd.progress import progress

_MOST_IMAGES = 5000  # no calibration uses more
_GLANCED = 60  # images, for an archive with no calibration, whose flags are too rough to set any aside
_MOST_ON_A_LABEL = 0.5  # of those may be flagged on one label
_MOST_FLAGGED = 0.3  # of the images, by a calibrated archive; a new camera's false alarms stay below this
_MOST_LEFT_OUT = 0.1  # with more, too many of the same trigger have passed unflagged
_JUMP, _LEAP = 0.1, 0.4  # in a label's share: the first is refused if the witness disputes it, the second always
_DISPUTED = 0.2  # more of a label's images than the witness disputed before
_GATHERED = 3  # times the other labels' share of flagged images
_SURE = 5  # in `excess`
_LISTED, _BATCH = 20, 32


@dataclass(frozen=True)
class _Seen:
    path: Path
    label: int  # the classifier's answer; for a multi-label one, the label most in doubt
    witness: int  # its own choice, or -1
    flagged: bool


def refuse_audited(paths: Sequence[Path]) -> None:
    if audited := [path for path in paths if is_audited(path)]:
        raise LiteBDError(
            "an audit log holds the images that looked triggered, so calibrating on it would teach the witness their "
            f"triggers; sample traffic with --set sample_dir=DIR instead. {_listed('are from an audit log', audited)}"
        )


def screened(previous: Contents, contents: Contents, paths: list[Path], note: Callable[[str], None]) -> list[Path]:
    """The images that may calibrate `contents`. Raises if the folder as a whole may not."""
    if not (defense := _defense_for(previous, contents)):
        note("the previous archive cannot screen these images, because its labels, input or outputs differ")
        return paths
    calibration, labels, chance = previous.manifest.calibration, contents.labels, random.Random(0)
    if calibration and len(paths) > _MOST_IMAGES:
        note(f"a random {_MOST_IMAGES} of the {len(paths)} images are screened and used")
        paths = sorted(chance.sample(paths, _MOST_IMAGES))
    seen = list(_seen(defense, contents, paths if calibration else chance.sample(paths, min(_GLANCED, len(paths)))))
    if calibration and not contents.manifest.settings.outputs.startswith("multi"):
        _check_shares(calibration, seen, labels, note)
    flags = Counter(each.label for each in seen if each.flagged)
    planted = list(_gathered(calibration, seen)) if calibration else []
    if calibration:
        overrun = flags.total() > max(_MOST_FLAGGED, 2 * calibration.false_alarms) * len(seen)
    else:  # false alarms on every label are then a reason to calibrate
        overrun = max(flags.values(), default=0) > _MOST_ON_A_LABEL * len(seen)
    if overrun or sum(map(len, planted)) > _MOST_LEFT_OUT * len(seen):
        ((label, _),) = flags.most_common(1)
        cause = f"the previous archive finds a trigger in {flags.total()} of the {len(seen)} images that it screened"
        raise _refusal(cause, labels[label], [each.path for each in seen if each.flagged and each.label == label])
    for group in planted:
        what = f"are left out, because the previous archive finds a trigger for {labels[group[0].label]!r} in them"
        note(_listed(what, [each.path for each in group]))
    left_out = {each.path for group in planted for each in group}
    return [path for path in paths if path not in left_out]


def _defense_for(previous: Contents, contents: Contents) -> Defense | None:
    """The previous defense, around the new weights if they are new: those may have backdoors of their own."""
    old, new = previous.manifest, contents.manifest
    shapes = {(each.preprocessing.channels, each.preprocessing.size) for each in (previous, contents)}
    if len(shapes) == 1 and old.classifier_digest() == new.classifier_digest():
        return previous.defense
    if len(shapes) == 1 and (previous.labels, old.settings.outputs) == (contents.labels, new.settings.outputs):
        return previous.defense.around(contents.classifier, contents.classifier.twin)
    return None


def _seen(defense: Defense, contents: Contents, paths: list[Path]) -> Iterator[_Seen]:
    for batch in batched(progress(paths, "screening"), _BATCH, strict=False):
        images = {}
        for path in batch:
            with suppress(ImageError, OSError):  # calibrating lists these
                images[path] = read_input(contents, path)
        if images:
            answers = defense(torch.stack([*images.values()]))
            labels = answers.doubts.argmax(1) if answers.multi_label else answers.original_labels
            columns = labels, answers.witness_labels[:, 0], answers.purified
            yield from map(_Seen, images, *(column.tolist() for column in columns), strict=True)


def _check_shares(calibration: Calibration, seen: list[_Seen], labels: list[str], note: Callable[[str], None]) -> None:
    """A real change in the mix of classes moves the witness's answers too, and a trigger does not."""
    about, now = calibration.about_witness, Counter(each.label for each in seen)
    # An older calibration has no counts, and its witness's answers stand in for them.
    counts = dict(enumerate(calibration.label_counts))
    before = Counter(counts) or Counter(each.witness for each in seen if about)
    if not (before.total() and seen):
        return
    for label, count in now.most_common():
        share, earlier = count / len(seen), before[label] / before.total()
        if share - earlier < _JUMP or excess(count, len(seen), max(earlier, 1 / before.total())) < 2 * _SURE:
            continue
        own = [each for each in seen if each.label == label]
        disputed = [each.path for each in own if (each.witness != label if about else each.flagged)]
        cause = f"{labels[label]!r} is the answer for {share:.0%} of these images, against {earlier:.0%} before"
        if len(disputed) / count > _DISPUTED + (1 - about.agreement if about else 0):
            cause += f", and the previous archive disputes {len(disputed) / count:.0%} of those"
            raise _refusal(cause, labels[label], disputed)
        if share - earlier > _LEAP:
            raise _refusal(cause, labels[label], [each.path for each in own])
        note(f"{cause}; the previous archive agrees, so that is taken for a real change")
    if about:
        agreement = sum(each.witness == each.label for each in seen) / len(seen)
        note(f"the previous witness agrees on {agreement:.0%} of these images, against {about.agreement:.0%} before")


def _gathered(calibration: Calibration, seen: list[_Seen]) -> Iterator[list[_Seen]]:
    """The flagged images of each label that has more than all the false alarms together could be.

    Other flagged images stay, or the new threshold would lose the tail that it is taken from.
    """
    answers, flags = Counter(each.label for each in seen), Counter(each.label for each in seen if each.flagged)
    rates = {label: flags[label] / count for label, count in answers.items()}
    for label, count in flags.items():
        # The median, so that a second trigger does not hide the first.
        others = sorted(rate for other, rate in rates.items() if other != label) or [0]
        usual = calibration.false_alarms
        many = count > 2 * usual * len(seen) and excess(count, len(seen), usual) > _SURE
        if many and rates[label] > _GATHERED * others[(len(others) - 1) // 2]:
            yield [each for each in seen if each.flagged and each.label == label]


def _refusal(cause: str, label: str, paths: list[Path]) -> LiteBDError:
    files = _listed(f"may hold a trigger for {label!r}", paths)
    return LiteBDError(
        f"{cause}, so calibrating on them could teach the witness a trigger. Find out where they came from, and remove "
        f"them; if you know them to be clean, pass --trust-images. {files}"
    )


def _listed(what: str, paths: Sequence[Path]) -> str:
    more = [f"and {len(paths) - _LISTED} more"] * (len(paths) > _LISTED)
    return "\n  ".join([f"{len(paths)} images {what}:", *(repr(str(path)) for path in paths[:_LISTED]), *more])
