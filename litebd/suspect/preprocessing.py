"""How an image becomes the classifier's input."""

from typing import Literal, Self

from PIL import Image
from pydantic import PositiveFloat, PositiveInt, model_validator

from litebd.validation import MIN_INPUT_SIDE, Validated

Interpolation = Literal[
    "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "torch-bilinear", "torch-bicubic"
]
MAX_INPUT_SIDE = 2048


class Preprocessing(Validated):
    """Resize, then crop the centre to `size`. Sizes are (height, width).

    `resize` is the short side, or both sides; without it the image is stretched to `size`.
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

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(MIN_INPUT_SIDE <= side <= MAX_INPUT_SIDE for side in self.size):
            raise ValueError(f"each side of the input size must be from {MIN_INPUT_SIDE} to {MAX_INPUT_SIDE} pixels")
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(
                f"the model takes {self.channels} channel(s): give --mean and --std one value, or one a channel"
            )
        least = (self.resize,) * 2 if isinstance(self.resize, int) else self.resize or self.size
        if least[0] < self.size[0] or least[1] < self.size[1]:
            raise ValueError("--resize must be at least the input size, which is cropped from it")
        return self

    def __call__(self, image: Image.Image) -> Image.Image:
        """An RGB image at the input size, grey for one channel. Normalisation is left to the classifier."""
        if self.channels == 1:
            image = image.convert("L")
        (height, width), (full_height, full_width) = self.size, self._resized(image)
        offset = round if self.crop == "round" else int
        top, left = offset((full_height - height) / 2), offset((full_width - width) / 2)
        name = self.interpolation.removeprefix("torch-")
        method = Image.Resampling[name.upper()]
        if full_height * full_width <= 16 * height * width:
            kept = (left, top, left + width, top + height)
            if name == self.interpolation:
                return image.resize((full_width, full_height), method).crop(kept)
            from litebd.images import resized_by_torch  # reading an archive's settings must not wait for torch

            return resized_by_torch(image, (full_height, full_width), name).crop(kept)
        # A sliver of an image would resize to gigabytes, so only the part that is kept is resized.
        x, y = image.width / full_width, image.height / full_height
        box = (left * x, top * y, min((left + width) * x, image.width), min((top + height) * y, image.height))
        return image.resize((width, height), method, box)

    def _resized(self, image: Image.Image) -> tuple[int, int]:
        if not isinstance(self.resize, int):
            return self.resize or self.size
        short = min(image.size)
        return self.resize * image.height // short, self.resize * image.width // short
