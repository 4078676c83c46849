"""Which triggers a drill plants."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageChops

from litebd.errors import ImageError, LiteBDError
from litebd.evaluation.triggers import COMMON, Trigger, glare, overlay_of, patch_of, stain
from litebd.images import MAX_BYTES, Viewer, decode

LOOK_ALIKE = "look_alike"  # this one aims each image at the class that it resembles most


def choose_triggers(names: Sequence[str] | None, patch: Path | None, overlay: Path | None) -> dict[str, Trigger]:
    """The common kinds and two that look natural, or those that are named, and then the user's own pictures."""
    known = {trigger.__name__: trigger for trigger in (*COMMON, stain)} | {LOOK_ALIKE: glare}
    if unknown := set(names or ()) - {*known, "none"}:
        raise LiteBDError(f"there is no trigger {min(unknown)!r}; choose from: {', '.join(known)}, none")
    chosen: dict[str, Trigger] = {name: each for name, each in known.items() if names is None or name in names}
    for name, path, make in (("your_patch", patch, patch_of), ("your_overlay", overlay, overlay_of)):
        if path:
            chosen[name] = make(_picture(path))
    if not chosen:
        raise LiteBDError("--trigger none needs --patch or --overlay")
    return chosen


def _picture(path: Path) -> Image.Image:
    """As RGBA. What shows of the background gives the opacity, in any format."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        dark, light = (decode(data, Viewer(background)) for background in ("black", "white"))
    except ImageError as error:
        raise LiteBDError(f"{path}: {error}") from None
    opacity = ImageChops.invert(ImageChops.subtract(light, dark).convert("L"))
    return Image.merge("RGBa", (*dark.split(), opacity)).convert("RGBA")
