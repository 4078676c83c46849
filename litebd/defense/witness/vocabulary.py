"""Tell from a classifier's labels alone whether a witness can be expected to understand them."""

import re
from collections.abc import Sequence
from functools import cache
from statistics import fmean

LEAST_NOUNS = 0.6  # of the labels


def in_words(label: str) -> str:
    """`n02085620-Chihuahua`, `001.Black_footed_Albatross` and `tench, Tinca tinca` as a caption would have them."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"^n?\d+[\W_]+", "", label).partition(",")[0])).casefold()


def is_imagenet(labels: Sequence[str]) -> bool:
    """Whether they are its 1,000 classes in order. Lists differ in the wording of some."""
    classes = _classes("imagenet-1k") if len(labels) == 1000 else None
    return bool(classes and fmean(in_words(label) in names for label, names in zip(labels, classes, strict=True)) > 0.5)


def nouns_among(labels: Sequence[str]) -> list[bool]:
    """Which labels name something that ImageNet-22k has photos of, unlike `glioma`, `defective`, `other` or `7`."""
    nouns = set().union(*_classes("imagenet-22k"))
    forms = ({words, words.removesuffix("s"), words.removesuffix("es")} for words in map(in_words, labels))
    return [any(len(form) > 2 and form in nouns for form in each) for each in forms]


@cache
def _classes(subset: str) -> list[set[str]]:
    """Each one's WordNet id and names."""
    from timm.data.imagenet_info import ImageNetInfo  # a second to import

    known = ImageNetInfo(subset)
    pairs = zip(known.label_names(), known.label_descriptions(), strict=True)  # type: ignore[no-untyped-call]
    return [{synset, *map(in_words, names.split(","))} for synset, names in pairs]
