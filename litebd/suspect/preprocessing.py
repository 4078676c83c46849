"""How an image becomes the classifier's input."""

from typing import Literal, Self

from PIL import Image
from pydantic import PositiveFloat, PositiveInt, model_validator

from litebd.validation import MIN_INPUT_SIDE, Validated

Interpolation = Literal[
    "nearest",
    "lanczos",
    "bilinear",
    "bicubic",
    "box",
    "hamming",
    "torch-nearest",
    "torch-lanczos",
    "torch-bilinear",
    "torch-bicubic",
]
MAX_INPUT_SIDE = 2048


class Preprocessing(Validated):
    """Resize, then crop the centre to `size`. Sizes are (height, width).

    `resize` is the short side, or both sides; without it the image is stretched to `size`.
    With both sides, `fit` may keep the proportions, so that the image covers them or is contained in them.
    Whatever the crop takes from beyond the image is `padding`.
    `crop` is how an odd margin is split: torchvision rounds it and transformers floors it.
    `interpolation` is Pillow's, unless it starts with `torch-`: the two round differently.
    """

    size: tuple[int, int]
    channels: Literal[1, 3]
    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    interpolation: Interpolation = "bilinear"
    crop: Literal["round", "floor"] = "round"
    fit: Literal["stretch", "cover", "contain"] = "stretch"
    padding: tuple[int, ...] = (0,)
    bgr: bool = False  # the classifier reverses the channels, after `mean` and `std`

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(MIN_INPUT_SIDE <= side <= MAX_INPUT_SIDE for side in self.size):
            raise ValueError(f"each side of the input size must be from {MIN_INPUT_SIDE} to {MAX_INPUT_SIDE} pixels")
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(
                f"the model takes {self.channels} channel(s): give --mean and --std one value, or one a channel"
            )
        return self

    def __call__(self, image: Image.Image) -> Image.Image:
        """An RGB image at the input size, grey for one channel. Normalisation is left to the classifier."""
        if self.channels == 1:
            image = image.convert("L")
        (height, width), (full_height, full_width) = self.size, self._resized(image)
        top, left = self._margin(full_height - height), self._margin(full_width - width)
        kept = (max(left, 0), max(top, 0), min(left + width, full_width), min(top + height, full_height))
        name = self.interpolation.removeprefix("torch-")
        method = Image.Resampling[name.upper()]
        if full_height * full_width > 16 * height * width:
            # A sliver of an image would resize to gigabytes, so only the part that is kept is resized.
            x, y = image.width / full_width, image.height / full_height
            box = (kept[0] * x, kept[1] * y, min(kept[2] * x, image.width), min(kept[3] * y, image.height))
            image = image.resize((kept[2] - kept[0], kept[3] - kept[1]), method, box)
        elif name == self.interpolation:
            image = image.resize((full_width, full_height), method).crop(kept)
        else:
            from litebd.images import resized_by_torch  # reading an archive's settings must not wait for torch

            image = resized_by_torch(image, (full_height, full_width), name).crop(kept)
        if image.size == (width, height):
            return image
        padded = Image.new(image.mode, (width, height), (self.padding * 3)[: self.channels])
        padded.paste(image, (kept[0] - left, kept[1] - top))
        return padded

    def _margin(self, spare: int) -> int:
        return round(spare / 2) if self.crop == "round" and spare > 0 else int(spare / 2)

    def _resized(self, image: Image.Image) -> tuple[int, int]:
        if isinstance(self.resize, int):
            short = min(image.size)
            return self.resize * image.height // short, self.resize * image.width // short
        height, width = self.resize or self.size
        if self.fit == "stretch":
            return height, width
        ratio = (min if self.fit == "cover" else max)(image.height / height, image.width / width)
        return max(1, round(image.height / ratio)), max(1, round(image.width / ratio))
