"""Tell from a classifier's labels alone whether a witness can be expected to understand them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from statistics import fmean

LEAST_NOUNS = 0.6  # of the labels
_OF_THE_BODY = (
    "n052",
    "n053",
    "n054",
    "n055",
)  # WordNet's cells, tissues and organs, which only a specialist tells apart


def in_words(label: str) -> str:
    """`n02085620`, `001.Black_footed_Albatross` and `tench, Tinca tinca` as a caption would have them."""
    return _plain(_synsets("imagenet-22k").get(label, label))


def is_imagenet(labels: Sequence[str]) -> bool:
    """Whether they are its 1,000 classes in order. Lists differ in the wording of some."""
    if len(labels) != len(classes := _synsets("imagenet-1k").values()):
        return False
    return fmean(in_words(label) in _nouns(names) for label, names in zip(labels, classes, strict=True)) > 0.5


def nouns_among(labels: Sequence[str]) -> list[bool]:
    """Which labels name something that ImageNet-22k has photos of, unlike `glioma`, `defective`, `other` or `7`.

    Two that come to the same words, such as `apple, fresh` and `apple, rotten`, do not count.
    """
    pictured = (names for number, names in _synsets("imagenet-22k").items() if not number.startswith(_OF_THE_BODY))
    nouns = {noun for names in pictured for noun in _nouns(names) if len(noun) > 2}
    counts = Counter(captions := [*map(in_words, labels)])
    return [counts[c] == 1 and not nouns.isdisjoint({c, c.removesuffix("s"), c.removesuffix("es")}) for c in captions]


def _plain(label: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"^n?\d+[\W_]+", "", label).partition(",")[0])).casefold()


def _nouns(names: str) -> list[str]:
    return [*map(_plain, names.split(","))]


@cache
def _synsets(subset: str) -> dict[str, str]:
    """Each class's names, by its WordNet id."""
    from timm.data.imagenet_info import ImageNetInfo  # a second to import

    known = ImageNetInfo(subset)
    return dict(zip(known.label_names(), known.label_descriptions(), strict=True))  # type: ignore[no-untyped-call]
