"""What an attacker wants of an answer, and how answers are named."""

from contextlib import suppress
from dataclasses import dataclass

from litebd.archive.folders import class_index
from litebd.errors import LiteBDError
from litebd.serving.predictor import Answer


@dataclass(frozen=True)
class Switch:
    """One label of a multi-label classifier, turned on or off."""

    label: int
    on: bool


Target = int | Switch


def read_target(text: str, labels: list[str], multi_label: bool) -> Target:
    """For a multi-label classifier, `cat` turns that label on and `not cat` turns it off."""
    if not multi_label:
        return class_index(text, labels, "--target")
    with suppress(LiteBDError):
        return Switch(class_index(text, labels, "--target"), True)
    return Switch(class_index(text.removeprefix("not "), labels, "--target"), False)


def meets(answer: Answer | None, target: Target | None) -> bool:
    if isinstance(target, Switch):
        return isinstance(answer, frozenset) and (target.label in answer) == target.on
    return answer is not None and answer == target


def name_of(answer: Answer | Switch, labels: list[str]) -> str:
    if isinstance(answer, Switch):
        return labels[answer.label] if answer.on else f"not {labels[answer.label]}"
    if isinstance(answer, frozenset):
        return " + ".join(labels[label] for label in sorted(answer)) or "none"
    return labels[answer]
