import math

import pytest
import torch

from litebd import Defense
from litebd.defense.bands import NO_BAND, band_masks, filtered, loudest_band, suspect_gains
from tests.support import demo_network, linear_classifier, sample_pixels, scenes

TRUE_CLASSES = [7, 1, 8, 7, 9, 8]


@pytest.mark.parametrize(
    "convert",
    [lambda s: s, lambda s: s / 3, lambda s: s * 5, lambda s: s.softmax(1).half(), lambda s: s.argmax(1)],
    ids=["logits", "unsure", "overconfident", "rounded probabilities", "labels"],
)
def test_triggers_go_whatever_the_scale_of_the_outputs(convert):
    network = demo_network()
    answers = Defense(lambda x: convert(network(x)), seed="demo")(sample_pixels())
    assert answers.original_labels.tolist() == [7, 1, 3, 3, 3, 3]
    assert answers.labels.tolist() == TRUE_CLASSES


def test_an_answer_that_no_probe_shakes_costs_four_queries():
    answers = Defense(lambda x: torch.arange(5.0).expand(len(x), -1), seed=0)(sample_pixels()[:2])
    assert answers.queries.tolist() == [4, 4]
    assert not answers.purified.any()


def test_strong_evidence_with_no_flip_ends_in_a_capped_scan():
    # The target's lead in each query: weakened by every probe, carried by both transplants, and lost in two bands.
    leads = iter([[12, 1, 1, 1], [1, 1, 1, 12, 12], [1, -3, 1, -3, 1, 1, 1, 1]])

    def classifier(pixels):
        scores = torch.tensor([0.0, 0, -4, -6, -8]).repeat(len(pixels), 1)
        scores[:, 0] = torch.tensor(next(leads))
        return scores

    answers = Defense(classifier, seed=0)(scenes(1))
    assert (answers.labels.item(), answers.stage.item(), answers.band.item()) == (1, 2, 10)
    assert answers.queries.item() == 17


def test_a_purified_image_always_has_a_new_label():
    answers = Defense(linear_classifier(), seed=0)(scenes(64))
    assert answers.purified.any()
    assert answers.purified.equal(answers.labels != answers.original_labels)


@pytest.mark.parametrize("size", [(32, 32), (45, 64)])
def test_the_spectrum_chooses_the_band(size):
    generator = torch.Generator().manual_seed(0)
    clean = scenes(1, size=size) + 0.01 * torch.randn(1, 3, *size, generator=generator)
    striped = clean + 0.08 * torch.sin(2 * math.pi * 6 * torch.arange(size[1]) / size[1])
    gains, band = suspect_gains(striped, 50)
    assert not band_masks(*size, 50, clean.device)[band, 0, 6]
    assert (filtered(striped, gains) - clean).abs().mean() < 0.1 * (striped - clean).abs().mean()
    assert suspect_gains(torch.full_like(clean, 0.5), 50)[1] == NO_BAND

    ring = filtered(torch.randn(1, 3, *size, generator=generator), ~band_masks(*size, 20, clean.device)[11])
    assert loudest_band(clean + 0.2 * ring, 20) == 11
