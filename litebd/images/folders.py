"""Find the images in folders."""

from collections.abc import Iterable
from pathlib import Path

from litebd.errors import LiteBDError

# JPEG XL is listed so that a folder of them is reported, not skipped.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif", ".jxl"),
}


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images below the folders named, sorted and without hidden files."""
    found = []
    for path in paths:
        if not path.exists():
            raise LiteBDError(f"{path} does not exist")
        if not path.is_dir():
            found.append(path)
        elif images := _images_below(path):
            found += images
        else:
            raise LiteBDError(f"{path} holds no images")
    return found


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def _images_below(folder: Path) -> list[Path]:
    images = []
    for path in sorted(path for path in folder.iterdir() if not is_hidden(path)):
        if path.is_dir():
            images += _images_below(path)
        elif path.suffix.lower() in _SUFFIXES:
            images.append(path)
    return images
