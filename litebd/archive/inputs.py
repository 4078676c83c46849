"""Read image files as an archive's classifier takes them."""

from pathlib import Path

from torch import Tensor

from litebd.archive.contents import Contents
from litebd.images import MAX_BYTES, mark_of


def read_input(contents: Contents, path: Path) -> Tensor:
    """(C, H, W) uint8. Raises ImageError or OSError."""
    earlier, contents.takes_inputs = contents.takes_inputs, is_model_input(path)
    try:
        with path.open("rb") as file:
            return contents.pixels(file.read(MAX_BYTES + 1))
    finally:
        contents.takes_inputs = earlier


def is_model_input(path: Path) -> bool:
    """Whether litebd saved it after preprocessing, so that it must not be cropped again."""
    return mark_of(path) in ("sample", "returned") or is_audited(path)


def is_audited(path: Path) -> bool:
    """Whether it is from an audit log. Those of releases before 0.3 have no mark."""
    return mark_of(path) == "audit" or path.parent.name in ("litebd-current", "litebd-previous")
