"""`rule: paper` against Algorithm 1, transcribed line by line."""

import numpy as np
import pytest
import torch

from litebd import Defense
from litebd.defense.bands import band_masks, filtered
from litebd.defense.draws import keyed_draws
from tests.support import linear_classifier, scenes

SIZES = [(32, 32), (29, 29), (28, 41), (35, 30)]


def eight_bits(image):
    return np.rint(image.clip(0, 1) * 255) / 255


def without_band(image, band, bands):
    height, width = image.shape[1:]
    u, v = np.mgrid[:height, :width]
    distance = np.hypot(u - height // 2, v - width // 2) / np.hypot(height // 2, width // 2)
    mask = ~((band / bands - 1e-12 <= distance) & (distance <= (band + 1) / bands + 1e-12))
    return np.stack([np.fft.ifft2(np.fft.ifftshift(np.fft.fftshift(np.fft.fft2(c)) * mask)).real for c in image])


def unsharp(image):
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)], "reflect")
    return image + 0.5 * (image - np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).mean((3, 4)))


def algorithm_1(image, label_of, restored, bands):
    if label_of(restored) != label_of(image):
        return restored, 1, -1
    candidates = []
    for band in range(bands):
        candidate = eight_bits(without_band(restored, band, bands))
        if label_of(candidate) != label_of(image):
            candidates.append((band, candidate))
    if candidates:
        band, candidate = candidates[-1]
        return eight_bits(unsharp(candidate)), 2, band
    return image, 0, -1


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("bands", [4, 50])
def test_filters_follow_equations_3_to_7(size, bands):
    pixels = scenes(1, size=size)
    ours = filtered(pixels, band_masks(*size, bands, pixels.device)[:, None])
    expected = [without_band(pixels[0].double().numpy(), band, bands) for band in range(bands)]
    np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_rule_follows_algorithm_1(size):
    pixels, linear = scenes(40, size=size), linear_classifier(size=size, classes=2)

    def classifier(batch):  # blind to brightness, so that some images survive every band
        return linear(batch - batch.mean((2, 3), keepdim=True) + 0.5)

    def label_of(image):
        return classifier(torch.from_numpy(image)[None]).argmax().item()

    defense = Defense(classifier, rule="paper", seed=1, bands=20, scale=(0.4, 0.6))
    answers = defense(pixels)
    scales = 0.4 + 0.2 * keyed_draws((pixels * 255).round().byte(), "1")
    restored = eight_bits(defense.upscaler(pixels, scales).detach().double().numpy())
    for index, image in enumerate(pixels.double().numpy()):
        returned, stage, band = algorithm_1(image, label_of, restored[index], 20)
        assert (answers.stage[index], answers.band[index]) == (stage, band)
        np.testing.assert_allclose(answers.pixels[index], returned, atol=2.01 / 255)
        assert answers.labels[index] == label_of(answers.pixels[index].numpy())
    assert set(answers.stage.tolist()) == {0, 1, 2}
    assert answers.queries.max() <= 23
