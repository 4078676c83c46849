"""Random numbers that depend only on a secret seed and the image."""

import hashlib

import numpy as np
import torch
from torch import Tensor


def keyed_draws(levels: Tensor, seed: str) -> Tensor:
    """A number in [0, 1) for each of (N, C, H, W) uint8 images, on the CPU."""
    key = hashlib.blake2b(seed.encode()).digest()
    images = levels.cpu().contiguous().numpy()
    digests = b"".join(hashlib.blake2b(image.data, key=key, digest_size=2).digest() for image in images)
    return torch.from_numpy(np.frombuffer(digests, "<u2") / np.float32(2**16))
