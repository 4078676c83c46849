"""The ten transformations of the paper's Figure 1, each followed by its inverse where it has one.

The paper gives the first two, JPEG's quality and the rotation's angle. The other strengths are ours.
"""

import io
from collections.abc import Callable

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, RandomPerspective, v2
from torchvision.transforms.v2 import functional as T

from litebd.defense.probes.enhance import as_saved
from litebd.images import to_image, to_tensor

BILINEAR = InterpolationMode.BILINEAR
Edit = Callable[[Tensor], Tensor]


def _down_and_up(image: Tensor) -> Tensor:
    size = list(image.shape[-2:])
    restored: Tensor = T.resize(T.resize(image, [side // 2 for side in size], antialias=False), size)
    return restored


def _blur_and_sharpen(image: Tensor) -> Tensor:
    blurred: Tensor = T.gaussian_blur(image, [5, 5])
    return blurred.lerp(T.gaussian_blur(blurred, [5, 5]), -1)


def _noise_and_denoise(image: Tensor) -> Tensor:
    noisy = as_saved(image + 0.05 * torch.randn_like(image))
    return _like(image, cv2.fastNlMeansDenoisingColored(np.array(to_image(noisy)), None, 10, 10))


def _jpeg(image: Tensor) -> Tensor:
    to_image(image).save(saved := io.BytesIO(), "JPEG", quality=50)
    return _like(image, Image.open(saved))


def _rotate_and_back(image: Tensor) -> Tensor:
    restored: Tensor = T.rotate(T.rotate(image, 15, BILINEAR), -15, BILINEAR)
    return restored


def _crop_and_resize(image: Tensor) -> Tensor:
    size = list(image.shape[-2:])
    restored: Tensor = T.resize(T.center_crop(image, [round(0.8 * side) for side in size]), size)
    return restored


def _perspective_and_back(image: Tensor) -> Tensor:
    corners, moved = RandomPerspective.get_params(image.shape[-1], image.shape[-2], 0.2)
    restored: Tensor = T.perspective(T.perspective(image, corners, moved), moved, corners)
    return restored


def _median(image: Tensor) -> Tensor:
    return _like(image, cv2.medianBlur(np.array(to_image(image)), 3))


def _like(image: Tensor, levels: Image.Image | np.ndarray) -> Tensor:
    return to_tensor(levels).to(image.device) / 255


TRANSFORMATIONS: dict[str, tuple[str, Edit]] = {
    "down-up": ("Halve, and enlarge bilinearly", _down_and_up),
    "blur": ("Blur 5×5, and sharpen", _blur_and_sharpen),
    "noise": ("Noise of 0.05, and non-local means", _noise_and_denoise),
    "jpeg": ("JPEG at quality 50", _jpeg),
    "elastic": ("Elastic deformation, alpha 20, sigma 3", v2.ElasticTransform(20.0, 3.0)),
    "rotate": ("Rotate by 15°, and back", _rotate_and_back),
    "crop": ("Crop to 80%, and enlarge", _crop_and_resize),
    "perspective": ("Perspective of 0.2, and back", _perspective_and_back),
    "median": ("Median of 3×3", _median),
    "jitter": ("Colour jitter of 0.3, hue 0.1", v2.ColorJitter(0.3, 0.3, 0.3, 0.1)),
}


def one_by_one(edit: Edit, pixels: Tensor) -> Tensor:
    """So that a random edit draws anew for each image."""
    return torch.stack([edit(image) for image in pixels])
