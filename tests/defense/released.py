"""Varied images and classifiers, on which `version-N.json` holds what release 0.2.1 answered."""

import torch

from tests.support import demo_network, linear_classifier, sample_pixels, scenes


def _demo_images():
    """The samples, moved, dimmed and mixed with scenes, so that their triggers range from sure to absent."""
    samples, generator = sample_pixels().repeat(20, 1, 1, 1), torch.Generator().manual_seed(0)
    mixed = torch.lerp(samples, scenes(120, 1, (28, 28)), 0.6 * torch.rand(120, 1, 1, 1, generator=generator))
    moved = torch.stack([image.roll(place // 6 % 3 - 1, -1) for place, image in enumerate(mixed)])
    return (moved * 255).round() / 255


def cases():
    """Each is a classifier, its images and the defense's options."""
    network, images = demo_network(), _demo_images()
    return {
        "scores": (network, images, {}),
        "labels": (network, images[:90], {"outputs": "labels"}),
        "probabilities": (lambda x: network(x).softmax(1), images[:30], {"enhance": "bilateral", "bands": 20}),
        "colour": (linear_classifier(3, (31, 45)), scenes(48, 3, (31, 45)), {}),
        "large": (linear_classifier(3, (72, 80), 40), scenes(16, 3, (72, 80)), {}),
    }


def summary(answers):
    columns = {name: getattr(answers, name) for name in ("labels", "stage", "band", "queries", "evidence")}
    columns["brightness"] = answers.pixels.mean((1, 2, 3)) * 10
    return {name: [round(value, 3) for value in column.tolist()] for name, column in columns.items()}
