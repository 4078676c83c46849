"""Bytes to pixels, and back."""

from litebd.images.decoding import FORMATS, MAX_BYTES, MAX_PIXELS, MAX_SIDE, Viewer, decode
from litebd.images.folders import find_images, is_hidden
from litebd.images.png import encode_png, mark_of
from litebd.images.tensors import image_digest, resized_by_torch, to_image, to_levels, to_tensor

__all__ = [
    "FORMATS",
    "MAX_BYTES",
    "MAX_PIXELS",
    "MAX_SIDE",
    "Viewer",
    "decode",
    "encode_png",
    "find_images",
    "image_digest",
    "is_hidden",
    "mark_of",
    "resized_by_torch",
    "to_image",
    "to_levels",
    "to_tensor",
]
