"""Calibrate an archive on a folder of clean images."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from litebd.archive.contents import Contents
from litebd.archive.folders import class_index
from litebd.archive.inputs import read_input
from litebd.archive.manifest import CALIBRATION_FILE, Manifest
from litebd.defense.calibration.calibration import Calibration, SetAside, TriggeredImagesError
from litebd.defense.witness.encoders import Encoder
from litebd.errors import ImageError, LiteBDError
from litebd.files import sha256
from litebd.images import image_digest
from litebd.progress import progress

_BATCH = 32
_MOST_NAMED = 100  # labels; `litebd inspect` shows them all


def calibrated(
    contents: Contents,
    folder: Path,
    paths: dict[Path, str],
    encoders: list[Encoder] | None,
    note: Callable[[str], None],
) -> Manifest:
    """The contents' manifest, with a calibration made from these images, each given with its class's folder.

    A witness is written to `folder`.
    """
    used: dict[str, Path] = {}  # by digest
    truth: list[int] = []  # these two grow as the images are read
    images = _distinct_images(contents, paths, used, truth, note)
    batches = map(torch.stack, iter(lambda: list(islice(images, _BATCH)), []))
    try:
        calibration, manifest = contents.defense.calibrate(batches, truth, encoders), contents.manifest
    except TriggeredImagesError as error:
        listing = "\n".join(_listed(error.images, [*used.values()], contents.labels))
        raise LiteBDError(f"{error}. There are {listing}") from None
    for text in (
        *calibration.notes,
        *_counted(calibration, contents.labels),
        *(f"set aside {t}" for t in _listed(calibration.set_aside, [*used.values()], contents.labels)),
    ):
        note(text)
    witness = ",".join(
        Path(name).name if Path(name).expanduser().is_dir() else name for name in manifest.settings.witness.split(",")
    )
    manifest = manifest.model_copy(update={"settings": manifest.settings.model_copy(update={"witness": witness})})
    if calibration.witness:
        calibration.save(folder / CALIBRATION_FILE)
        manifest = manifest.with_witness(sha256(folder / CALIBRATION_FILE))
    return manifest.with_calibration(calibration, " ".join(used))


def _distinct_images(
    contents: Contents, paths: dict[Path, str], used: dict[str, Path], truth: list[int], note: Callable[[str], None]
) -> Iterator[Tensor]:
    """Copies of an image would count as independent evidence. A folder named after a class labels its images."""
    classes, copies = {}, 0
    for name in set(paths.values()) - {""}:
        with suppress(LiteBDError):
            classes[name] = class_index(name, contents.labels, "folder")
    for path in progress(paths, "reading"):
        try:
            image = read_input(contents, path)
        except (ImageError, OSError) as error:
            note(f"left out {str(path)!r}: {error}")
            continue
        if (digest := image_digest(image)) not in used:
            used[digest] = path
            truth.append(classes.get(paths[path], -1))
            yield image
        else:
            copies += 1
    if copies:
        note(f"left out {copies} exact {'copy' if copies == 1 else 'copies'} of other images")


def _counted(calibration: Calibration, labels: list[str]) -> Iterator[str]:
    """A classifier that gives labels only has no count for those after the last that it gave."""
    counts = dict(enumerate(calibration.label_counts))
    shown = sorted(range(len(labels)), key=lambda label: -counts.get(label, 0))[:_MOST_NAMED]
    more = f", and {len(labels) - len(shown)} labels with fewer" if len(labels) > len(shown) else ""
    yield f"images for each label: {', '.join(f'{labels[label]!r} {counts.get(label, 0)}' for label in shown)}{more}"
    if calibration.about_witness and (
        unheard := [*calibration.about_witness.unheard, *range(len(counts), len(labels))]
    ):
        names = ", ".join(repr(labels[label]) for label in unheard[:_MOST_NAMED])
        more = f" and {len(unheard) - _MOST_NAMED} more" if len(unheard) > _MOST_NAMED else ""
        yield f"judged without the witness, for lack of different examples: {names}{more}"


def _listed(images: tuple[SetAside, ...], paths: list[Path], labels: list[str]) -> Iterator[str]:
    groups = defaultdict(list)
    for each in images:
        groups[labels[each.label]].append(repr(str(paths[each.image])))
    for label, files in groups.items():
        yield "\n  ".join([f"{len(files)} that may hold a trigger for {label!r}:", *files])
