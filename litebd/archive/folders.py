"""Read each image's true class from the name of its folder."""

import difflib
import unicodedata
from contextlib import suppress
from pathlib import Path

from litebd.errors import LiteBDError
from litebd.images import find_images


def class_index(name: str, labels: list[str], what: str) -> int:
    """The class with this label, or else with this index, or else with a label that differs only in spelling."""
    matches = [index for index, label in enumerate(labels) if label == name]
    if not matches and name.isdecimal() and int(name) < len(labels):
        return int(name)
    matches = matches or [
        index for index, label in enumerate(labels) if _plain(name) in map(_plain, (label, label.split(",")[0]))
    ]
    if len(matches) > 1:
        raise LiteBDError(f"{what} {name!r} is the label of classes {matches}; use the class index instead")
    if not matches:
        nearest = difflib.get_close_matches(name, labels, 1, 0)[0]
        raise LiteBDError(
            f"{what} {name!r} is neither a label nor a class index from 0 to {len(labels) - 1}; "
            f"the nearest label is {nearest!r}"
        )
    return matches[0]


def label_set(name: str, labels: list[str], what: str) -> frozenset[int]:
    """The labels that are on, for a multi-label classifier: `cat`, `cat+dog` or `none`."""
    with suppress(LiteBDError):
        return frozenset({class_index(name, labels, what)})
    if name.casefold() == "none":
        return frozenset()
    return frozenset(class_index(part.strip(), labels, what) for part in name.split("+"))


def labelled_images(
    root: Path, labels: list[str], multi_label: bool = False
) -> tuple[list[Path], list[int | frozenset[int] | None]]:
    """Images directly in `root` have no known class."""
    if root.is_file():
        raise LiteBDError(f"{root} is a file; give a folder of images")
    paths = find_images([root])
    folders = class_folders(root, paths).values()
    read = label_set if multi_label else class_index
    classes = {folder: read(folder, labels, f"in {root}, folder") for folder in sorted(set(folders)) if folder}
    return paths, [classes.get(folder) for folder in folders]


def class_folders(root: Path, paths: list[Path]) -> dict[Path, str]:
    """The topmost folder of each image under `root`, which may name its class; "" where it has none."""
    return {path: "".join(path.relative_to(root).parts[:-1][:1]) for path in paths}


def _plain(name: str) -> str:
    # macOS decomposes accents in file names, and no folder's name can hold a slash.
    return "".join(" " if letter in "_/-" else letter for letter in unicodedata.normalize("NFC", name).casefold())
